#include "shared/memory/imports.hpp"

#include <sys/mman.h>

#include <baton/support/fail.hpp>

#include "shared/backend/host/chunks.hpp"
#include "shared/memory/unmapper.hpp"
#include "shared/protocol/keeps.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

Imports::Imports(const Segment& segment, PeerIndex index, Device& device,
                 std::shared_ptr<Depot> depot, bool writable)
    : segment_{segment},
      layout_{segment.layout()},
      index_{index},
      device_{device},
      depot_{std::move(depot)},
      writable_{writable} {}

void Imports::start_unmapping(std::function<bool()> fences_have_passed) {
  fences_have_passed_ = std::move(fences_have_passed);
  if (collects()) {
    enrolled_ = true;
    enrol_with_unmapper(*this);
  }
}

bool Imports::collects() const {
  return index_ != owner_index && layout_.config().results != 0 &&
         layout_.peers[index_].request.role == Role::producer;
}

void Imports::stop_unmapping() { withdraw_from_unmapper(*this); }

void Imports::import(std::size_t chunk) {
  std::unique_lock importing{importing_};
  if (const std::lock_guard lock{mutex_}; holders_.contains(chunk)) {
    return;
  }
  step("chunk.fetch");
  if (map(chunk, depot_->fetch(chunk))) {
    importing.unlock();
    enrol_with_unmapper(*this);
  }
}

void Imports::create(std::size_t chunk) {
  const ChunkWord word = Chunks{layout_}.word(chunk);
  step("chunk.create");
  const Descriptor memory =
      word.side == Side::main ? device_.create_chunk(word.bytes) : create_host_chunk(word.bytes);
  step("chunk.deposit");
  depot_->deposit(chunk, memory);
  if (map(chunk, memory)) {
    enrol_with_unmapper(*this);
  }
}

bool Imports::map(std::size_t chunk, const Descriptor& memory) {
  const ChunkWord word = Chunks{layout_}.word(chunk);
  step("chunk.map");
  MappedChunk mapped = word.side == Side::main ? device_.map_chunk(memory, word.bytes, writable_)
                                               : map_host_chunk(memory, word.bytes, writable_);
  if (kept_) {
    kept_->deposit(chunk, memory);
  }
  const std::lock_guard lock{mutex_};
  layout_.peers[index_].chunks.add(chunk);
  holders_[chunk] = std::move(mapped.holder);
  Entry& entry = entries_[chunk];
  entry.shared = mapped.shared;
  entry.bytes = word.bytes;
  entry.on_host = !layout_.geometry.is_on_gpu(word.side);
  entry.data.store(mapped.data, std::memory_order_release);
  return !std::exchange(enrolled_, true);
}

void Imports::fail_as_damaged() {
  fail(ErrorCode::incompatible, "a slot's record in the segment is damaged");
}

template <class Visit>
void Imports::for_each_own_slot(bool results, Visit visit) const {
  const PeerRecord& record = layout_.peers[index_];
  const std::size_t subscription = record.lane_index.load();
  const SlotStates states = !writable_ && subscription < layout_.subscriptions_used()
                                ? SlotStates{layout_, subscription}
                                : SlotStates{layout_};
  for (std::uint32_t slot = 0; slot < layout_.slots(); ++slot) {
    const SlotWord word = states.word(slot);
    const bool comes_back = results && layout_.config().results != 0 &&
                            word.state != SlotState::free && word.state != SlotState::published &&
                            layout_.marks[slot].origin.load() == index_;
    if ((!is_resting(word.state) && word.peer == index_) || comes_back ||
        is_kept_by(layout_, slot, index_)) {
      visit(slot);
    }
  }
}

ChunkSet Imports::chunks_in_use(bool results) const {
  ChunkSet used;
  for_each_own_slot(results, [&](std::uint32_t slot) {
    Extents{layout_, slot}.for_each_place(
        [&](std::uint64_t place) { used.set(Place::unpack(place).chunk); });
  });
  return used;
}

bool Imports::unmap_unwanted(Instant now) {
  PeerRecord& record = layout_.peers[index_];
  // Its slots have been taken from it, but its kernels and its leases may still use them.
  if (record.state.load() == PeerPhase::faulted) {
    return true;
  }
  const Phase phase = layout_.header.phase.load();
  if (phase == Phase::draining && collects()) {
    // Its results can be collected after the close, when there will be nobody to ask for them.
    for (const SlotStates::Resting& result :
         SlotStates{layout_}.resting({SlotState::done, index_})) {
      const Extents extents{layout_, result.slot};
      extents.for_each_part([&](Part part) { require(extents.piece(part).place.chunk); });
    }
  }
  const bool owner_gone =
      index_ != owner_index && (ending_.load() || owner_check_.due(now)) && !segment_.owner_alive();
  if (phase == Phase::closed || owner_gone) {
    ending_.store(true);
  }
  std::map<std::size_t, std::shared_ptr<void>> going;
  std::unique_lock lock{mutex_};
  // In this order, as a slot that is handed on meanwhile leaves a fence behind.
  ChunkSet wanted = ending_.load() ? chunks_in_use(phase == Phase::closed) : ChunkSet{}.set();
  if (ending_.load() && !fences_have_passed_()) {
    wanted.set();
  }
  for (auto holder = holders_.begin(); holder != holders_.end();) {
    const auto entry = holder++;
    if (!wanted[entry->first] || Chunks{layout_}.word(entry->first).is_going()) {
      entries_[entry->first].data.store(nullptr);
      going.insert(holders_.extract(entry));
    }
  }
  const bool any_left = enrolled_ = !holders_.empty() || (collects() && !ending_.load());
  lock.unlock();
  for (auto& [chunk, holder] : going) {
    step("chunk.unmap");
    holder.reset();
    if (kept_) {
      kept_->drop_if([&](std::size_t each) { return each == chunk; });
    }
    record.chunks.remove(chunk);
    layout_.header.monitor_wakeup.notify();
  }
  return any_left;
}

void Imports::prepare_fork() {
  seen_by_child_ = chunks_in_use(false);
  for (std::size_t chunk = 0; chunk < layout_.chunks_used(); ++chunk) {
    if (seen_by_child_[chunk] && !layout_.geometry.is_on_gpu(Chunks{layout_}.word(chunk).side)) {
      Chunks{layout_}.taint(chunk);
    }
  }
}

void Imports::finish_fork_in_child() {
  for (std::size_t chunk = 0; chunk < layout_.chunks_used(); ++chunk) {
    Entry& entry = entries_[chunk];
    if (entry.data.load() != nullptr && entry.on_host && !seen_by_child_[chunk]) {
      munmap(entry.data.exchange(nullptr), entry.bytes);
    }
  }
}

}  // namespace baton::detail
