// The shared segment as a wire format: fixed widths, no pointers, no locks, valid when zeroed.
// Change `layout_version` with anything in this file.
//
//   Header | SeatRecord x seats | ConstantRecord x constants | Lane x lanes | hint bits x lanes
//          | slot word x slots | SlotMarks x slots | SlotRecord x slots | the pool of a host
//          channel
#pragma once

#include <array>
#include <atomic>
#include <baton/limits.hpp>
#include <baton/slot_view.hpp>
#include <baton/tensor.hpp>
#include <cstdint>

#include "shared/bell.hpp"
#include "shared/histogram.hpp"
#include "shared/process.hpp"
#include "shared/slot_word.hpp"

namespace baton::detail {

inline constexpr std::array<char, 8> layout_magic{'B', 'A', 'T', 'O', 'N', 'S', 'H', 'M'};
inline constexpr std::uint32_t layout_version = 1;
inline constexpr std::size_t slot_alignment = 256;

using Counter = std::atomic<std::uint64_t>;
static_assert(Counter::is_always_lock_free && sizeof(void*) == 8);

using IpcHandle = std::array<unsigned char, 64>;
using GpuUuid = std::array<unsigned char, 16>;

/// What never changes once the channel has its name.
struct Charter {
  std::array<char, 8> magic;  // These two keep their place in every version.
  std::uint32_t version;
  std::uint32_t backend;
  std::uint32_t dispatch;
  std::uint32_t slots;
  std::uint32_t seats;
  std::uint32_t constants;
  std::uint64_t slot_bytes;
  std::uint64_t constant_bytes;
  std::uint64_t created_ns;
  ProcessId owner;
  std::int32_t cuda_runtime;
  std::int32_t cuda_driver;
  GpuUuid gpu;
  IpcHandle pool;
};

struct Header {
  Charter charter;
  alignas(128) std::atomic<std::uint32_t> closed;
  std::atomic<std::uint32_t> consumers;   ///< Serving ones.
  std::atomic<std::uint32_t> seats_used;  ///< No seat from here on was ever admitted.
  Bell warden_bell;                       ///< A seat has changed state.
  Bell roster_bell;                       ///< The warden has.
  Bell producer_bell;                     ///< A slot is free, done or lost.
  alignas(128) Counter submitted;
  std::array<Counter, 4> ended;  ///< By Outcome.
  Counter retried;
  Counter overdue;
  Counter consumers_lost;
  Histogram latency;
};

///   vacant -> requested -> admitted -> serving -> left, faulted -> vacant
/// The seat's process sets requested, serving, left and faulted; the warden sets the others.
enum class SeatState : std::uint32_t {
  vacant,
  requested,
  refused,
  admitted,
  serving,
  left,
  faulted,
  dead,
};

struct EventRecord {
  IpcHandle handle;
  Counter passed;  ///< Every fence on this event up to this stamp has passed.
  std::atomic<std::uint32_t> host_pending;  ///< The event itself, on the host back end.
};

struct alignas(128) SeatRecord {
  std::atomic<SeatState> state;
  std::atomic<std::uint32_t> incarnation;  ///< Grows when the last process can no longer write.
  ProcessId process;
  Counter pool_address;
  std::atomic<std::uint32_t> mps;
  std::array<char, limits::message_bytes> refusal;
  alignas(128) Counter stamp;
  Counter jobs;
  Counter held;     ///< Leased jobs, and completed ones whose fence has not passed.
  Counter waiting;  ///< While it waits for work, when it last got some; otherwise 0.
  alignas(128) std::array<EventRecord, events_per_seat> events;
};

struct TensorRecord {
  std::uint8_t described;
  std::uint8_t dtype;
  std::uint8_t rank;
  std::array<std::int64_t, 2 * limits::rank> extents;  ///< The shape, then the strides.

  void store(const TensorInfo& tensor);
  /// Throws unless the record is a tensor of at most `capacity` bytes.
  [[nodiscard]] TensorInfo load(std::size_t capacity) const;
};

struct ConstantRecord {
  std::array<char, limits::name_length> name;
  std::uint64_t offset;  ///< From the end of the slots.
  TensorRecord tensor;
};

/// The slots that rest in one state.
struct Lane {
  alignas(128) Counter next_ticket;
  Counter published;  ///< Readers ignore later tickets, so they never see half a hand-over.
  Counter changes;
  Bell bell;                                          ///< For consumers that watch the lane.
  Bell reserve_bell;                                  ///< For those that are not needed now.
  alignas(128) std::atomic<std::uint32_t> last_seat;  ///< The consumer that ran last, or 0.
  std::atomic<std::uint32_t> standby_seat;
};

/// What changes with every job, packed so that a batch touches few cache lines.
struct SlotMarks {
  Counter ticket;
  std::atomic<std::int32_t> consumer_pid;
  std::atomic<Outcome> outcome;
};

/// The rest of a job. Only the slot's holder writes it.
struct alignas(64) SlotRecord {
  Counter tag;
  Counter submitted_ns;
  Counter deadline_ns;  ///< After `submitted_ns`; 0 for none.
  std::uint32_t culprit_incarnation;
  std::uint8_t culprit_seat;  ///< With the above, the process that lost the job.
  std::uint8_t retries_allowed;
  std::uint8_t retries_used;
  std::uint8_t user_size;
  alignas(64) TensorRecord tensor;
  std::array<std::byte, limits::user_bytes> user_bytes;
  std::array<char, limits::message_bytes> message;
};

static_assert(offsetof(Charter, version) == 8 && sizeof(Charter) == 168);
static_assert(sizeof(SeatRecord) == 1152 && sizeof(SlotMarks) == 16 && sizeof(SlotRecord) == 640);

/// Text in a fixed field: cut to fit, and ended by a zero if it is shorter.
void store_text(std::span<char> field, std::string_view text);
std::string load_text(std::span<const char> field);

/// Where everything is, derived from the charter.
struct Geometry {
  /// Throws `invalid_argument` if a count or size is past its limit.
  Geometry(std::size_t slot_count, std::size_t bytes_per_slot, std::size_t seat_count,
           std::size_t constant_count, std::size_t bytes_of_constants);
  explicit Geometry(const Charter& charter);

  std::size_t slots;
  std::size_t slot_bytes;
  std::size_t seats;
  std::size_t constants;
  std::size_t constant_bytes;
  std::size_t slot_stride = 0;
  std::size_t pool_bytes = 0;
  std::size_t hint_words = 0;  ///< In each lane.
  std::size_t seats_at = 0;
  std::size_t constants_at = 0;
  std::size_t lanes_at = 0;
  std::size_t hints_at = 0;
  std::size_t words_at = 0;
  std::size_t marks_at = 0;
  std::size_t records_at = 0;
  std::size_t control_bytes = 0;
};

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// The parts of a mapped segment.
struct Layout {
  Layout(void* base, const Geometry& shape);

  Geometry geometry;
  Header& header;
  std::span<SeatRecord> seats;
  std::span<ConstantRecord> constants;
  std::span<Lane> lanes;
  std::span<Counter> hints;
  std::span<Counter> words;
  std::span<SlotMarks> marks;
  std::span<SlotRecord> records;

  [[nodiscard]] std::size_t seats_used() const {
    return std::min<std::size_t>(header.seats_used.load(), seats.size());
  }
};

}  // namespace baton::detail
