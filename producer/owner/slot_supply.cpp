#include "producer/owner/slot_supply.hpp"

#include <baton/support/scope_exit.hpp>

#include "shared/protocol/extents.hpp"

namespace baton::detail {

namespace {

/// The most slots that one round removes, so that the monitor's other work is not held up.
constexpr std::size_t removal_step = 8192;

}  // namespace

void SlotSupply::poll(Instant now) {
  add_slots(now);
  const std::size_t slots = layout_.slots();
  // A broadcast keeps its slots, as its subscriptions' words for them need the owner's repairs.
  if (slots == layout_.geometry.first_slots() || layout_.config().broadcast != 0) {
    return;
  }
  const std::size_t free = std::min(slots, owner_.states().count_listed({SlotState::free}));
  busiest_ = std::max(busiest_, slots - free);
  if (period_.due(now)) {
    // Twice the need leaves a margin, and only a halving is worth the work.
    const std::size_t enough =
        std::max(layout_.geometry.first_slots(), 2 * std::exchange(busiest_, 0));
    enough_ = enough <= slots / 2 || enough == layout_.geometry.first_slots() ? enough : SIZE_MAX;
  }
  if (enough_ < slots && 2 * busiest_ <= enough_) {
    remove_slots(now);
  }
}

void SlotSupply::add_slots(Instant now) {
  auto& request = layout_.header.wants_slots;
  if (request.load() == SlotsWanted::refused && refusal_check_.due(now)) {
    request.store(SlotsWanted::no);
  }
  if (request.load() != SlotsWanted::yes) {
    return;
  }
  const Segment& segment = owner_.segment();
  const TableSizes used = layout_.sizes_used();
  TableSizes larger = used;
  // Twice as many at first, and later an eighth more. But never more than half of what is left of
  // /dev/shm, which others need too.
  const std::size_t room = available_shared_memory() / 2;
  std::size_t more = std::min(
      {used.slots, std::max<std::size_t>(used.slots / 8, 8192), layout_.most_slots() - used.slots});
  for (; larger.slots = used.slots + more,
         segment.bytes_for(larger) - segment.bytes_for(used) > room;) {
    more = more < 2048 ? 0 : more / 2;
  }
  request.store(SlotsWanted::refused);
  if (more != 0) {
    const SlotWord free = new_word(SlotState::free, now);
    segment.use_slots(larger.slots);
    owner_.states().free_from(static_cast<std::uint32_t>(used.slots), free);
    request.store(SlotsWanted::no);
    busiest_ = used.slots;
  }
  owner_.states().lane({SlotState::free}).wakeup.notify();
}

void SlotSupply::remove_slots(Instant now) {
  // A slot that is out of use is in no lane, so this quarantine ends only with `add_slots`.
  const SlotWord unused = new_word(SlotState::quarantined, now);
  std::uint32_t slots = layout_.slots();
  const std::size_t least = std::max(enough_, slots - std::min<std::size_t>(slots, removal_step));
  const ScopeExit end{[&] { owner_.segment().use_fewer_slots(slots); }};
  for (FenceMemo memo; slots > least && seize_if_free(slots - 1, unused, memo); --slots) {
    Extents{layout_, slots - 1}.clear();
  }
}

void SlotSupply::give_back_pool(Instant now) {
  if (!layout_.geometry.has_pool()) {
    return;
  }
  // They are held meanwhile, as a peer may have begun to acquire one just before the close.
  const SlotWord held = SlotStates::held_by(monitor_index, {SlotState::repairing}, now);
  const SlotWord free = new_word(SlotState::free, now);
  std::vector<std::uint32_t> run;
  FenceMemo memo;
  for (std::uint32_t slot = 0; slot <= layout_.slots(); ++slot) {
    if (slot < layout_.slots() && seize_if_free(slot, held, memo)) {
      run.push_back(slot);
    } else if (!run.empty()) {
      owner_.segment().discard_pool_slots(run.front(), run.size());
      owner_.states().hand_over(std::exchange(run, {}), free);
    }
  }
}

bool SlotSupply::seize_if_free(std::uint32_t slot, SlotWord held, FenceMemo& memo) {
  const SlotWord word = owner_.states().word(slot);
  return word.state == SlotState::free && memo.passed(owner_.fences(), word) &&
         owner_.states().seize(slot, word, held);
}

SlotWord SlotSupply::new_word(SlotState state, Instant now) {
  SlotWord word;
  owner_.leases().rearrange(now, [&](SlotWord, SlotWord passed) { word = passed.in({state}); });
  return word;
}

}  // namespace baton::detail
