#pragma once

#include <cstddef>
#include <cstdint>

namespace baton::detail {

/// A slot either rests in a lane, where anyone entitled may claim it, or is held by one seat.
/// A claim is one compare-and-swap; only the holder moves the slot on, or the warden if it died.
///
///   from         to                   by          if that process dies there
///   free         writing              producer    the channel ends with its owner
///   writing      queued, free         producer
///   queued       working              consumer    the warden claims the slot
///   working      done                 consumer    the same, unless the fence has passed
///   done, lost   reading              producer
///   reading      queued, free         producer
///   reading      quarantined          producer    (the job was lost)
///   repairing    lost, retrying       warden      (from a dead seat's working or done)
///   repairing    done                 warden      (from queued: cancelled)
///   repairing    free, queued, lost   warden      (from quarantined or retrying, once safe)
enum class SlotState : std::uint8_t {
  free,
  queued,
  done,
  lost,         ///< Not yet reported; a dead consumer's kernel may still write to it.
  quarantined,  ///< Reported lost; freed when that kernel cannot run any more.
  retrying,     ///< The same, but queued again then.
  writing,
  working,
  reading,
  repairing,
};

inline constexpr std::size_t lane_count = static_cast<std::size_t>(SlotState::writing);

inline constexpr std::uint8_t owner_seat = 0;
inline constexpr std::uint8_t warden_seat = 255;
inline constexpr std::uint8_t events_per_seat = 8;
inline constexpr std::uint8_t no_event = 15;

/// The whole truth about a slot, in one atomic word.
///
///   63    60 59      56 55    48 47    44 43                0
///   | state | reserved |  seat  | event  |      stamp       |
///
/// In a resting slot (seat, event, stamp) is the fence that the slot waits for. A seat never
/// repeats a stamp, not even after a change of process, so a stale claim always fails.
/// In a held slot `seat` is the holder, and `stamp` the microsecond of its claim.
/// The reserved bits are for the stage of a pipeline.
struct SlotWord {
  static constexpr std::uint64_t stamp_mask = (std::uint64_t{1} << 44) - 1;

  SlotState state = SlotState::free;
  std::uint8_t seat = owner_seat;
  std::uint8_t event = no_event;
  std::uint64_t stamp = 0;

  [[nodiscard]] constexpr std::uint64_t pack() const {
    return std::uint64_t{static_cast<std::uint8_t>(state)} << 60 | std::uint64_t{seat} << 48 |
           std::uint64_t{event} << 44 | (stamp & stamp_mask);
  }

  static constexpr SlotWord unpack(std::uint64_t word) {
    return {static_cast<SlotState>(word >> 60), static_cast<std::uint8_t>(word >> 48),
            static_cast<std::uint8_t>(word >> 44 & 15), word & stamp_mask};
  }

  [[nodiscard]] constexpr SlotWord in(SlotState other) const { return {other, seat, event, stamp}; }

  bool operator==(const SlotWord&) const = default;
};

/// Whether `stamp` is `target` or later, across wrap-around.
constexpr bool reached(std::uint64_t stamp, std::uint64_t target) {
  return ((stamp - target) & SlotWord::stamp_mask) <= SlotWord::stamp_mask / 2;
}

}  // namespace baton::detail
