#pragma once

#include <baton/device.hpp>
#include <baton/slot_table.hpp>
#include <baton/slot_view.hpp>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace baton {

class Consumer;
class Producer;
class SharedLease;

/// Several slots seen as one tensor of shape `[N, ...]`.
struct Stacked {
  void* data = nullptr;  ///< The first element.
  TensorInfo tensor;     ///< The type, shape and strides.
  /// Whether this is a copy, made because the slots are not adjacent. Completing the batch writes
  /// it back.
  bool gathered = false;
};

/// Several samples seen as one read-only tensor of shape `[N, ...]`.
struct StackedSamples {
  /// Makes a read-only view of the same memory.
  StackedSamples(const Stacked& rows) : data{rows.data}, tensor{rows.tensor} {}

  const void* data;   ///< The first element.
  TensorInfo tensor;  ///< The type, shape and strides.
};

namespace detail {

enum class LeaseKind : std::uint8_t { unsent, job, sample, kept, result, lost_result };

template <class Implementation>
class Endpoint;

/// The copy behind a gathered batch.
struct Gathered {
  std::shared_ptr<std::byte> memory;
  std::size_t row_bytes = 0;
  std::shared_ptr<const SlotTable> origins;  ///< A job may get other memory before it is completed.
};

/// What every lease is made of: slots held by a peer, and the streams that work on them.
class RawLease {
 public:
  RawLease() = default;
  RawLease(std::shared_ptr<Peer> peer, LeaseKind kind, std::span<const std::uint32_t> slots,
           Stream stream, std::chrono::steady_clock::time_point taken_at);
  RawLease(RawLease&& other) noexcept = default;
  RawLease& operator=(RawLease&& other) noexcept;
  ~RawLease() { drop(); }

  [[nodiscard]] Peer* peer() const noexcept { return peer_.get(); }
  [[nodiscard]] LeaseKind kind() const noexcept { return kind_; }
  [[nodiscard]] std::chrono::steady_clock::time_point taken_at() const noexcept {
    return taken_at_;
  }
  [[nodiscard]] std::span<const std::uint32_t> slots() const noexcept;
  [[nodiscard]] std::span<const Stream> streams() const noexcept;
  [[nodiscard]] SlotAddress address(std::size_t position) const;
  [[nodiscard]] SlotTable table(std::size_t first, std::size_t count) const;

  /// A second lease on the same slots and streams.
  [[nodiscard]] RawLease twin(LeaseKind kind) const;
  [[nodiscard]] const std::shared_ptr<Peer>& shared_peer() const noexcept { return peer_; }

  void add_stream(Stream stream);
  void replace_stream(Stream old_stream, Stream new_stream);
  /// A lease that keeps the slots from being acquired again.
  [[nodiscard]] RawLease keep() const;
  RawLease split_off(std::size_t position);
  RawLease split_off_if(const std::function<bool(std::uint32_t)>& goes);
  [[nodiscard]] std::vector<Stacked> runs() const;
  Stacked stack();
  [[nodiscard]] const Gathered& gathered() const noexcept { return gathered_; }
  void drop() noexcept;
  /// Forgets the slots, which the peer has handed on.
  void clear() noexcept {
    gathered_ = {};
    peer_.reset();
  }

 private:
  std::shared_ptr<Peer> peer_;
  LeaseKind kind_ = LeaseKind::unsent;
  // The vectors stay empty for one slot and one stream, so that a single lease allocates nothing.
  std::uint32_t slot_ = 0;
  Stream stream_ = nullptr;
  std::chrono::steady_clock::time_point taken_at_;
  std::vector<std::uint32_t> slots_;
  std::vector<Stream> streams_;
  Gathered gathered_;
};

}  // namespace detail

/// Keeps slots that have been submitted or completed from being acquired again, so that you can go
/// on reading them. They are freed when it is destroyed and the work then on its streams has
/// finished. The process that holds the slots next can still change them. No call blocks.
class Kept {
 public:
  /// For the library's own use. Call `Batch::keep` to get one.
  explicit Kept(detail::RawLease lease) : lease_{std::move(lease)} {}

  /// Keeps the slots until this stream's work has finished too.
  void add_stream(Stream stream) { lease_.add_stream(stream); }

 private:
  detail::RawLease lease_;
};

/// The move-only right to use one slot, whose calls it inherits from `View`.
///
/// Destroying it gives the slot back once the work on its streams has finished, and a job that is
/// destroyed ends as failed. Its streams must outlive it. It keeps the pool mapped, and may move
/// between threads, but only one may use it at a time. No call blocks, except that ending a lease
/// during a graph capture may wait for the GPU.
template <class View>
class Lease : public View {
 public:
  /// For the library's own use.
  explicit Lease(detail::RawLease lease) : View{lease.address(0)}, lease_{std::move(lease)} {}
  /// Takes over the other's slot. Using the other afterwards throws `misuse`.
  Lease(Lease&& other) noexcept : View{other}, lease_{other.surrender()} {}
  /// Gives this lease's slot back, and takes over the other's.
  Lease& operator=(Lease&& other) noexcept {
    const View view = other;
    lease_ = other.surrender();
    View::operator=(view);
    return *this;
  }
  /// Gives the slot back, unless it was submitted, completed or moved.
  ~Lease() = default;

  /// Makes the slot's next holder wait for this stream's work too.
  void add_stream(Stream stream) { lease_.add_stream(stream); }

 private:
  friend Consumer;
  friend Producer;
  template <class>
  friend class Batch;

  detail::RawLease surrender() noexcept {
    View::operator=(View{});
    return std::move(lease_);
  }

  detail::RawLease lease_;
};

/// One lease on several slots, oldest first, which share one fence when they are submitted or
/// completed. The rules of Lease apply, and no call blocks.
template <class View>
class Batch {
  static constexpr bool read_only = std::is_same_v<View, SampleView>;

 public:
  /// The type that `table` returns, which is read-only for samples.
  using Table = std::conditional_t<read_only, SampleTable, SlotTable>;
  /// The type that `runs` returns a vector of, which is read-only for samples.
  using Run = std::conditional_t<read_only, StackedSamples, Stacked>;

  /// Iterates over a batch's slots in a range-based `for` loop.
  class Iterator {
   public:
    /// Points at the slot at `position`.
    Iterator(const Batch* batch, std::size_t position) : batch_{batch}, position_{position} {}
    /// Returns a view of the current slot.
    View operator*() const { return (*batch_)[position_]; }
    /// Moves to the next slot.
    Iterator& operator++() {
      ++position_;
      return *this;
    }
    /// Returns whether both point at the same slot of the same batch.
    bool operator==(const Iterator&) const = default;

   private:
    const Batch* batch_;
    std::size_t position_;
  };

  /// For the library's own use.
  explicit Batch(detail::RawLease lease) : lease_{std::move(lease)} {}
  /// Turns a lease on one slot into a batch of one.
  explicit Batch(Lease<View>&& one) : lease_{one.surrender()} {}

  /// Returns the number of slots, which is 0 once the batch has been handed on.
  [[nodiscard]] std::size_t size() const noexcept { return lease_.slots().size(); }
  /// Returns whether the batch has no slots.
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  /// Returns a view of one slot. Throws `misuse` if there is no such position.
  View operator[](std::size_t position) const { return View{lease_.address(position)}; }
  /// Returns an iterator to the first slot.
  [[nodiscard]] Iterator begin() const { return {this, 0}; }
  /// Returns an iterator past the last slot.
  [[nodiscard]] Iterator end() const { return {this, size()}; }

  /// Returns whether these are the results of lost jobs. A batch never mixes those with others.
  [[nodiscard]] bool lost() const noexcept {
    return lease_.kind() == detail::LeaseKind::lost_result;
  }
  /// Returns the slots' addresses, to pass to a kernel. Throws `misuse` if the batch is lost.
  [[nodiscard]] Table table() const { return lease_.table(0, size()); }
  /// Returns the addresses of `count` slots from `first` on. Throws `misuse` if the batch is lost
  /// or has no such slots.
  [[nodiscard]] Table table(std::size_t first, std::size_t count) const {
    return lease_.table(first, count);
  }

  /// Returns the slots in order, as one `[N, ...]` view for each run of adjacent slots that are
  /// described alike. Throws `misuse` if the batch is lost.
  [[nodiscard]] std::vector<Run> runs() const {
    const auto all = lease_.runs();
    return {all.begin(), all.end()};
  }
  /// Returns a pointer that keeps the pool mapped, even after the batch has been handed on.
  [[nodiscard]] std::shared_ptr<const void> mapping() const { return lease_.shared_peer(); }

  /// Returns a Kept for the slots. Call it before you submit or complete the batch; afterwards it
  /// throws `misuse`.
  [[nodiscard]] Kept keep() const { return Kept{lease_.keep()}; }

  /// Moves the slots from `position` on into a new batch, and returns that. Throws `misuse` if that
  /// would divide a batch that `Consumer::stack` has copied together.
  Batch split_off(std::size_t position) { return Batch{lease_.split_off(position)}; }
  /// Makes the slots' next holders wait for this stream's work too.
  void add_stream(Stream stream) { lease_.add_stream(stream); }

 private:
  friend Consumer;
  friend Producer;
  friend SharedLease;

  detail::RawLease lease_;
};

using Slot = Lease<WriteView>;          ///< A slot that a producer is filling.
using Job = Lease<JobView>;             ///< A job that a consumer is working on.
using Sample = Lease<SampleView>;       ///< A broadcast buffer that a subscriber is reading.
using Result = Lease<ResultView>;       ///< A job that has ended, back with its producer.
using SlotBatch = Batch<WriteView>;     ///< Several slots to fill.
using JobBatch = Batch<JobView>;        ///< Several jobs.
using SampleBatch = Batch<SampleView>;  ///< Several broadcast buffers.
using ResultBatch = Batch<ResultView>;  ///< Several results.

/// A tensor that the owner wrote when it created the channel, and that any peer may read. It keeps
/// the pool mapped. No call blocks or throws.
class Constant {
 public:
  /// For the library's own use. Call `Producer::constant` or `Reader::constant` to get one.
  Constant(std::shared_ptr<const void> memory, const TensorInfo& tensor)
      : memory_{std::move(memory)}, tensor_{tensor} {}

  /// Returns the address of the first element, in the pool's memory.
  template <class T = void>
  [[nodiscard]] const T* data() const noexcept {
    return static_cast<const T*>(memory_.get());
  }
  /// Returns the type, shape and strides.
  [[nodiscard]] const TensorInfo& tensor() const noexcept { return tensor_; }

 private:
  std::shared_ptr<const void> memory_;
  TensorInfo tensor_;
};

}  // namespace baton
