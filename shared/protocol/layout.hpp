// The shared segment as a wire format: fixed widths, no pointers, no locks, valid when zeroed.
// Change `layout_version` with anything in this file. Geometry says where each part lies.
#pragma once

#include <array>
#include <atomic>
#include <baton/limits.hpp>
#include <baton/slot_view.hpp>
#include <baton/status.hpp>
#include <baton/support/align.hpp>
#include <baton/tensor.hpp>
#include <climits>
#include <cstdint>

#include "shared/os/event_count.hpp"
#include "shared/os/process.hpp"
#include "shared/protocol/chunk_word.hpp"
#include "shared/util/atomic_bits.hpp"
#include "shared/util/histogram.hpp"

namespace baton::detail {

inline constexpr std::array<char, 8> layout_magic{'B', 'A', 'T', 'O', 'N', 'S', 'H', 'M'};
inline constexpr std::uint32_t layout_version = 6;

using Counter = std::atomic<std::uint64_t>;
using SmallCounter = std::atomic<std::uint32_t>;
static_assert(Counter::is_always_lock_free && sizeof(void*) == 8);

using SubscriptionSet = AtomicBits<limits::subscriptions>;
using IpcHandle = std::array<unsigned char, 64>;
using GpuUuid = std::array<unsigned char, 16>;
using Name = std::array<char, limits::name_length>;

/// The owner's options, fixed for the life of the channel. Each process checks and keeps a copy.
struct ChannelConfig {
  std::uint64_t backend;
  std::uint64_t dispatch;
  std::uint64_t slots;
  std::uint64_t slot_bytes;  ///< 0 for a channel with no pool.
  std::array<std::uint64_t, sides> max_bytes;
  std::uint64_t stages;
  std::uint64_t max_peers;
  std::uint64_t max_producers;
  std::uint64_t expected_producers;
  std::uint64_t slots_per_producer;
  std::uint64_t max_queued;
  std::uint64_t user_bytes;
  std::uint64_t description_bytes;
  std::uint64_t constants;
  std::uint64_t constant_bytes;
  std::int64_t job_deadline_ns;
  std::int64_t job_expiry_ns;
  std::uint8_t results;
  std::uint8_t ordered;
  std::uint8_t broadcast;
  std::uint8_t retain;
  std::uint8_t drop_oldest;
  std::uint8_t has_clients;  ///< Whether any producer but the owner may attach.
};

/// What the owner writes once, before the channel has its name.
struct ChannelInfo {
  std::array<char, 8> magic;  // These two keep their place in every version.
  std::uint32_t version;
  ChannelConfig config;
  std::uint64_t created_ns;
  ProcessId owner;
  std::int32_t cuda_runtime;
  std::int32_t cuda_driver;
  GpuUuid gpu;
  IpcHandle pool;
  std::array<char, PATH_MAX> socket;
};

enum class Phase : std::uint32_t { open, draining, closed };
enum class SlotsWanted : std::uint32_t { no, yes, refused };

/// The start of a segment: the channel's description, and its channel-wide state and counters.
struct Header {
  ChannelInfo info;
  alignas(128) std::atomic<Phase> phase;
  SmallCounter consumers;  ///< Serving consumers and subscribers.
  SmallCounter producers;  ///< Attached producers.
  // How much of each table has been used. The segment has memory only for that much.
  SmallCounter peers_used;
  SmallCounter slots_used;
  SmallCounter subscriptions_used;
  SmallCounter chunks_used;
  SmallCounter retirements;    ///< Grows when a peer's events are retired.
  SmallCounter endings;        ///< Odd while every producer has finished.
  SmallCounter has_deadlines;  ///< Set once any job has had one.
  SmallCounter has_expiries;
  SmallCounter has_keeps;
  SmallCounter lifting;  ///< Set while the monitor has a slot between quarantine and its next lane.
  SubscriptionSet subscriptions;         ///< Those that have members.
  std::atomic<SlotsWanted> wants_slots;  ///< Asks the monitor to bring more slots into use.
  SmallCounter wants_socket;             ///< Asks it to listen, so that chunks can be passed.
  SmallCounter results_need_room;        ///< Set to keep producers to half of each budget.
  /// By side, one past the slot whose holder is served next while memory is short; otherwise 0.
  std::array<SmallCounter, sides> memory_turn;
  /// By side, until when someone is known to wait for memory.
  alignas(128) std::array<Counter, sides> memory_wanted_until_ns;
  Counter references_lent;  ///< See Reference.
  Counter references_redeemed;
  EventCount monitor_wakeup;  ///< Notified when a peer changes its own record's state.
  EventCount peers_changed;   ///< Notified when the monitor changes a peer's state.
  EventCount chunks_changed;  ///< Notified when peers must unmap chunks.
  alignas(128) Counter submitted;
  Counter admitted;              ///< Slots that `max_queued` has let in: see Quota.
  std::array<Counter, 4> ended;  ///< By Outcome.
  Counter retried;
  Counter overdue;
  Counter consumers_lost;
  Histogram latency;
};

/// The life of a peer record:
///   vacant -> requested -> admitted -> serving -> left, faulted, dead -> vacant
/// The peer's process sets requested, serving, left and faulted; the monitor sets the others.
enum class PeerPhase : std::uint32_t {
  vacant,
  requested,
  refused,
  admitted,
  serving,
  left,
  faulted,
  dead,
};

/// What a process asks for when it attaches.
struct PeerRequest {
  Role role;
  std::uint8_t latest;
  std::uint32_t max_held;
  std::uint64_t stage;
  Name group;
};

/// An event made of two counters. The recorder raises `recorded`, and a stream then brings
/// `finished` up to that.
struct WordPair {
  SmallCounter recorded;
  SmallCounter finished;
};

/// The shared state of one of a peer's events.
struct EventRecord {
  IpcHandle handle;
  Counter passed;  ///< Every fence on this event up to this stamp has passed.
  /// The event itself, except with cuda-ipc. Two streams' writes may overtake each other, so the
  /// stream that records first has one pair, and all others are joined to write the second.
  std::array<WordPair, 2> words;
};

/// One entry of the table of peers. Processes use it one after another.
struct alignas(128) PeerRecord {
  std::atomic<PeerPhase> state;
  SmallCounter incarnation;  ///< Grows when a departed process can no longer write to the pool.
  SmallCounter ring;         ///< Grows when its events are made or retired; odd while they exist.
  SmallCounter lane_index;   ///< Its stage, or its subscription.
  SmallCounter finished;     ///< 1 once a producer has called `finish`.
  SmallCounter gpu_tag;
  SmallCounter mps;
  ProcessId process;
  PeerRequest request;
  Counter pool_address;
  ErrorCode refusal_code;
  std::array<char, limits::message_bytes> message;  ///< Why it was refused, or how it faulted.
  Counter driver_lock;                              ///< The byte of its DriverLock; 0 for none.
  alignas(128) Counter stamp;
  Counter jobs;
  Counter held;  ///< Leased jobs, and completed ones whose fence has not passed.
  /// 0 unless the peer is a consumer that waits for its turn; then, when it last got work.
  Counter waiting;
  Counter overdue;
  Counter drains_until_ns;  ///< Until then it waits for its jobs to end, and collects no result.
  alignas(128) std::array<EventRecord, events_per_peer> events;
  /// By peer, the low byte of the `ring` that this process has open; 0 for none.
  std::array<std::atomic<std::uint8_t>, limits::peers + 1> imports;
  AtomicBits<most_chunks> chunks;  ///< Those that this process has mapped.
};

/// A name that `status` may read while the monitor replaces it.
struct SharedName {
  std::array<std::atomic<char>, limits::name_length> characters;

  void store(const Name& name);
  [[nodiscard]] std::string load() const;
};

/// The shared state of one subscription of a broadcast.
struct alignas(128) SubscriptionRecord {
  SharedName group;
  SmallCounter latest;
  Counter missed;
  Counter missed_reported;
  Counter taken_up_to;  ///< One past the highest sequence that a member has received.
};

/// A tensor's description, as the segment stores it.
struct TensorRecord {
  std::uint8_t described;
  std::uint8_t dtype;
  std::uint8_t rank;
  std::array<std::int64_t, 2 * limits::rank> extents;  ///< The shape, then the strides.

  void store(const TensorInfo& tensor);
  /// Throws unless the record is a tensor of at most `capacity` bytes.
  [[nodiscard]] TensorInfo load(std::size_t capacity) const;
};

/// The name, place and shape of one constant in the pool.
struct ConstantRecord {
  Name name;
  std::uint64_t offset;  ///< From the first constant.
  TensorRecord tensor;
};

/// The counters and wake-ups of one lane: the slots that rest in one state, for one address.
struct Lane {
  alignas(128) Counter next_ticket;
  Counter published;  ///< Readers ignore later tickets, so they never see half a hand-over.
  Counter changes;    ///< Grows with each hand-over, so that readers know to scan again.
  EventCount wakeup;
  EventCount idle_wakeup;               ///< For consumers that are not needed now.
  alignas(128) SmallCounter last_peer;  ///< The consumer that ran last, or 0.
  SmallCounter standby_peer;
  SmallCounter consumers;
};

/// The fields of a slot that change with every job, packed so that a batch touches few cache lines.
struct SlotMarks {
  std::atomic<std::int32_t> consumer_pid;
  std::atomic<PeerIndex> origin;  ///< The peer that submitted it.
  std::atomic<Outcome> outcome;
  std::atomic<std::uint8_t> extents;  ///< Which of its SlotExtents are in use: see extents.hpp.
};

/// The subscriptions that have a broadcast buffer.
struct SlotReaders {
  SubscriptionSet all;
  SubscriptionSet late;  ///< Those that got it because it was retained.
};

/// The things of a slot that can lie in a chunk. The last three do so only if they are long.
enum class Part : std::uint8_t { data, host_data, user_bytes, reply, descriptions };

/// The pieces of chunks that a slot names, as packed Places. Only the slot's holder writes them.
struct alignas(64) SlotExtents {
  struct Extent {
    Counter place;
    Counter bytes;
  };

  Counter staged;  ///< A piece that has been carved, and is about to become one of the parts.
  std::array<Extent, 5> parts;       ///< By Part.
  std::array<Counter, 13> replaced;  ///< Earlier memory that kernels or views may still use.
};

/// What the holder of a slot says while it waits for memory.
struct MemoryRequest {
  Counter since_ns;
  Counter until_ns;  ///< It lapses unless it is renewed, so a stopped peer holds up nobody.
  Counter bytes;
  std::atomic<Side> side;
  std::atomic<std::uint8_t> may_overdraw;  ///< Set by the monitor if no memory could come back.
};

/// The table of a channel's chunks.
struct ChunkTable {
  std::array<Counter, most_chunks> words;
  std::array<std::atomic<std::uint8_t>, most_chunks> carved;  ///< Since the monitor last looked.
};

/// The other fields of a slot's job. Only the slot's holder writes them.
struct alignas(64) SlotRecord {
  Counter tag;
  Counter sequence;
  Counter submitted_ns;
  Counter deadline_ns;  ///< After `submitted_ns`; 0 for none.
  Counter expiry_ns;
  std::uint32_t user_size;
  std::uint32_t reply_size;
  std::uint32_t description_size;
  std::uint32_t culprit_incarnation;
  PeerIndex culprit_peer;  ///< With the above, the process whose kernels may still write.
  std::uint8_t retry_stage;
  std::atomic<std::uint8_t> retries_allowed;
  std::atomic<std::uint8_t> retries_used;
  alignas(64) TensorRecord tensor;
  std::uint64_t tensors_end;  ///< Of the last named tensor.
  std::array<char, limits::message_bytes> message;
  MemoryRequest request;
};

static_assert(offsetof(ChannelInfo, version) == 8 && sizeof(ChannelInfo) == 4384);
static_assert(sizeof(SlotMarks) == 8 && sizeof(SlotRecord) == 512 && sizeof(SlotExtents) == 192);

/// Text in a fixed field: cut to fit, and ended by a zero if it is shorter.
void store_text(std::span<char> field, std::string_view text);
std::string load_text(std::span<const char> field);

/// Makes the counter at least `value`, and returns what it was.
template <class T>
T raise_to(std::atomic<T>& counter, std::type_identity_t<T> value) {
  T before = counter.load();
  while (before < value && !counter.compare_exchange_weak(before, value)) {
  }
  return before;
}

}  // namespace baton::detail
