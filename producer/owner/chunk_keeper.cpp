#include "producer/owner/chunk_keeper.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

constexpr Timeout idle_time = 2s;
/// A peer that takes longer to unmap a chunk is taken to be stopped, and must not hold up the
/// others.
constexpr Timeout unmapping_time = 1s;
/// Slots that are just being freed can look as if they were kept, but not for this long.
constexpr Timeout stuck_time = 15ms;

}  // namespace

ChunkKeeper::~ChunkKeeper() {
  depot_->drop_if([](std::size_t) { return true; });
}

void ChunkKeeper::poll(Instant now) {
  const bool due = idle_check_.due(now) || layout_.header.phase.load() == Phase::closed;
  const auto needs_serving = [&](Side side) {
    return (due && layout_.chunks_used() != 0) || is_wanted(side, now) ||
           layout_.header.memory_turn[static_cast<std::size_t>(side)].load() != 0;
  };
  if ((needs_serving(Side::main) || needs_serving(Side::host)) &&
      budget_.allows(layout_.slots() / 8, now)) {
    serve(Side::main, now);
    serve(Side::host, now);
  }
  finish_retiring(now);
}

bool ChunkKeeper::is_wanted(Side side, Instant now) const {
  return layout_.header.memory_wanted_until_ns[static_cast<std::size_t>(side)].load() >
         to_nanoseconds(now);
}

void ChunkKeeper::serve(Side side, Instant now) {
  const auto index = static_cast<std::size_t>(side);
  auto waiters =
      is_wanted(side, now) ? find_waiters(layout_, side, now) : std::vector<MemoryWaiter>{};
  // Two jobs may each hold what the other waits for, one on each side. The host's side gives way,
  // by not counting on the memory of those who wait for the GPU.
  if (side == Side::host && !waiters.empty() && is_wanted(Side::main, now)) {
    std::ranges::copy(find_waiters(layout_, Side::main, now), std::back_inserter(waiters));
  }
  const MemoryWaiter* const first = waiters.empty() ? nullptr : &waiters.front();
  SmallCounter& turn = layout_.header.memory_turn[index];
  if (first == nullptr && turn.load() == 0 && chunks_.totals(side) == Chunks::Totals{}) {
    return;
  }
  const MemorySurvey survey{owner_, side, waiters, now};
  const bool making_room = retire_chunks(side, survey, first, now);
  // Others keep off the memory that comes back, so that small items do not starve a large one.
  const std::uint32_t next =
      first != nullptr && (survey.flowing || !survey.moving) ? first->slot + 1 : 0;
  if (turn.exchange(next) != next) {
    stuck_since_[index].reset();
    wake_waiters();
  }
  if (first == nullptr || survey.moving || making_room) {
    stuck_since_[index].reset();
    return;
  }
  stuck_since_[index] = stuck_since_[index].value_or(now);
  if (now - *stuck_since_[index] >= stuck_time) {
    layout_.records[first->slot].request.may_overdraw.store(1);
    wake_waiters();
  }
}

bool ChunkKeeper::retire_chunks(Side side, const MemorySurvey& survey, const MemoryWaiter* first,
                                Instant now) {
  const bool closed = layout_.header.phase.load() == Phase::closed;
  bool making_room = false;
  bool spared_one = false;
  std::vector<std::size_t> empty;
  for (std::size_t chunk = 0; chunk < layout_.chunks_used(); ++chunk) {
    const ChunkWord word = chunks_.word(chunk);
    if (word.side != side || word.state == ChunkState::unused) {
      continue;
    }
    making_room = making_room || word.state == ChunkState::creating ||
                  (word.is_charged() && !survey.named[chunk]);
    if (word.state == ChunkState::open) {
      if (chunks_.was_carved(chunk) || survey.named[chunk] || !last_used_.contains(chunk)) {
        last_used_[chunk] = now;
      }
      if (survey.named[chunk] ||
          (first == nullptr && !closed && now - last_used_[chunk] < idle_time)) {
        continue;
      }
      // The waiter is about to carve from an empty chunk of its own that is large enough.
      if (first != nullptr && word.creator == first->word.peer && word.bytes >= first->bytes &&
          !std::exchange(spared_one, true)) {
        continue;
      }
      chunks_.move(chunk, word, ChunkState::sealed);
    }
    if (!survey.named[chunk] && word.state != ChunkState::creating && !word.is_going()) {
      empty.push_back(chunk);
    }
  }
  // Asked again now that they are sealed, as a piece may have been carved meanwhile.
  const ChunkSet named = empty.empty() ? ChunkSet{} : MemorySurvey{owner_, side, {}, now}.named;
  for (const std::size_t chunk : empty) {
    if (const ChunkWord word = chunks_.word(chunk); !named[chunk]) {
      chunks_.move(
          chunk, word,
          word.state == ChunkState::tainted ? ChunkState::abandoned : ChunkState::releasing);
    }
  }
  return making_room;
}

void ChunkKeeper::finish_retiring(Instant now) {
  depot_->drop_if([this](std::size_t chunk) {
    return chunks_.word(chunk).is_going() || chunks_.word(chunk).state == ChunkState::unused;
  });
  const auto peers = layout_.peers.first(layout_.peers_used());
  for (std::size_t chunk = 0; chunk < layout_.chunks_used(); ++chunk) {
    const ChunkWord word = chunks_.word(chunk);
    if (!word.is_going()) {
      continue;
    }
    last_used_.erase(chunk);
    const auto [since, is_new] = releasing_since_.try_emplace(chunk, now);
    if (is_new) {
      layout_.header.chunks_changed.notify();
    }
    bool mapped = false;
    bool mapped_by_the_living = false;
    for (const PeerRecord& peer : peers) {
      if (peer.chunks.contains(chunk)) {
        mapped = true;
        mapped_by_the_living = mapped_by_the_living || peer.state.load() < PeerPhase::left;
      }
    }
    if (!mapped) {
      releasing_since_.erase(chunk);
      chunks_.move(chunk, word, ChunkState::unused);
      wake_waiters();
    } else if (word.is_charged() &&
               (!mapped_by_the_living || now - since->second > unmapping_time)) {
      chunks_.move(chunk, word, ChunkState::abandoned);
      wake_waiters();
    }
  }
}

void ChunkKeeper::seal_chunks_of(PeerIndex peer) const {
  for (std::size_t chunk = 0; chunk < layout_.chunks_used(); ++chunk) {
    const ChunkWord word = chunks_.word(chunk);
    if (word.creator == peer &&
        (word.state == ChunkState::open || word.state == ChunkState::creating)) {
      chunks_.move(chunk, word, ChunkState::sealed);
    }
  }
}

bool ChunkKeeper::results_are_mapped() const {
  bool mapped = true;
  for (std::uint32_t slot = 0; slot < layout_.slots() && layout_.config().results != 0; ++slot) {
    const SlotWord word = owner_.states().word(slot);
    // A client maps a result's chunks only after it has claimed the slot.
    const PeerIndex collector = word.state == SlotState::reading ? word.peer : word.address;
    if ((word.state != SlotState::done && word.state != SlotState::reading) ||
        collector == owner_index || collector >= layout_.peers_used() ||
        layout_.marks[slot].outcome.load() == Outcome::lost) {
      continue;
    }
    const PeerRecord& client = layout_.peers[collector];
    const Extents extents{layout_, slot};
    extents.for_each_part([&](Part part) {
      mapped = mapped && (client.chunks.contains(extents.piece(part).place.chunk) ||
                          client.state.load() != PeerPhase::serving);
    });
  }
  return mapped;
}

}  // namespace baton::detail
