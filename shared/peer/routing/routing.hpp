#pragma once

#include <baton/slot_view.hpp>
#include <memory>

#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// How a channel's jobs reach its readers, as one peer sees it. In a work queue each job goes to
/// one consumer of each stage; in a broadcast it goes to every subscription. Thread-safe.
class Routing {
 public:
  /// The routing of the peer's channel.
  static std::unique_ptr<Routing> of(Peer& peer);
  virtual ~Routing() = default;

  /// Throws `invalid_argument` unless a reader in this role may attach.
  virtual void require_reader(Role role) const = 0;

  /// Hands a producer's slots to the readers, behind `fence`.
  virtual void send(Slots slots, SlotWord fence) = 0;
  /// Whether a reader that must see the slot's job has yet to finish it.
  [[nodiscard]] virtual bool is_unfinished(std::uint32_t slot) const = 0;
  /// The jobs that wait for a stage and could be cancelled, oldest first.
  [[nodiscard]] virtual std::vector<SlotStates::Resting> cancellable(std::uint8_t stage) const = 0;
  /// Takes a cancellable job from the readers that have not begun it. Returns whether there were
  /// any.
  virtual bool cancel(const SlotStates::Resting& job, Instant now) = 0;
  /// Whether this producer may cancel the slot's job to make room, and doing so would free the
  /// slot.
  [[nodiscard]] virtual bool may_drop(std::uint32_t slot) const = 0;

  /// Whether every slot only waits for some peer to stop keeping it.
  [[nodiscard]] virtual bool all_slots_are_kept() const { return false; }

  /// Hands on the slots that a reader is done with, behind `fence`.
  virtual void finish(Slots slots, SlotWord fence) = 0;
  /// Whether the reader's group has had this job or a newer one already, and must skip it.
  [[nodiscard]] virtual bool is_repeat(std::uint32_t /*slot*/) const { return false; }
  /// Notes that the reader skips a job that it has claimed.
  virtual void note_skipped(std::uint32_t /*slot*/) {}
  /// Notes that the reader's program gets these jobs, oldest first.
  virtual void note_received(Slots /*slots*/) {}
  /// How many jobs the reader missed before the one that it holds in this slot.
  [[nodiscard]] virtual std::uint64_t missed_before(std::uint32_t /*slot*/) const { return 0; }
};

/// Whether the job behind this word is queued, being worked on or being repaired.
bool is_under_way(Peer& peer, SlotWord word);

}  // namespace baton::detail
