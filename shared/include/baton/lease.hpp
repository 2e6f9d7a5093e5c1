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

/// A batch as one tensor of shape [N, ...].
struct Stacked {
  void* data = nullptr;
  TensorInfo tensor;
  bool gathered =
      false;  ///< A copy, as the slots do not adjoin; completing the batch writes it back.
};

/// The same for samples, which can only be read.
struct StackedSamples {
  StackedSamples(const Stacked& rows) : data{rows.data}, tensor{rows.tensor} {}

  const void* data;
  TensorInfo tensor;
};

namespace detail {

enum class LeaseKind : std::uint8_t { unsent, job, sample, kept, result, lost_result };

template <class Implementation>
class Endpoint;

/// The copy behind a gathered batch.
struct Gathered {
  std::shared_ptr<std::byte> memory;
  std::size_t row_bytes = 0;
};

/// What every lease is made of: slots held by a peer, and the streams that work on them.
class RawLease {
 public:
  RawLease() = default;
  RawLease(std::shared_ptr<Peer> peer, LeaseKind kind, std::span<const std::uint32_t> slots,
           Stream stream);
  RawLease(RawLease&& other) noexcept = default;
  RawLease& operator=(RawLease&& other) noexcept;
  ~RawLease() { drop(); }

  [[nodiscard]] Peer* peer() const noexcept { return peer_.get(); }
  [[nodiscard]] LeaseKind kind() const noexcept { return kind_; }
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
  std::vector<std::uint32_t> slots_;
  std::vector<Stream> streams_;
  Gathered gathered_;
};

}  // namespace detail

/// Keeps slots that have been handed on from being acquired again, until it is dropped and the work
/// then on its streams has finished. Those who lease the slots meanwhile may still change them.
class Kept {
 public:
  explicit Kept(detail::RawLease lease) : lease_{std::move(lease)} {}

  void add_stream(Stream stream) { lease_.add_stream(stream); }

 private:
  detail::RawLease lease_;
};

/// The move-only right to touch one slot. Dropping it gives the slot back once the work queued on
/// its streams has finished; a dropped job ends as failed. Its streams must outlive it. It may
/// move between threads, and it keeps the pool mapped.
template <class View>
class Lease : public View {
 public:
  explicit Lease(detail::RawLease lease) : View{lease.address(0)}, lease_{std::move(lease)} {}
  Lease(Lease&& other) noexcept : View{other}, lease_{other.surrender()} {}
  Lease& operator=(Lease&& other) noexcept {
    const View view = other;
    lease_ = other.surrender();
    View::operator=(view);
    return *this;
  }
  ~Lease() = default;

  /// Makes the lease's fence cover this stream too.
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

/// A lease on several slots, oldest first. Handing it on costs one fence.
template <class View>
class Batch {
  static constexpr bool read_only = std::is_same_v<View, SampleView>;

 public:
  using Table = std::conditional_t<read_only, SampleTable, SlotTable>;
  using Run = std::conditional_t<read_only, StackedSamples, Stacked>;

  class Iterator {
   public:
    Iterator(const Batch* batch, std::size_t position) : batch_{batch}, position_{position} {}
    View operator*() const { return (*batch_)[position_]; }
    Iterator& operator++() {
      ++position_;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    const Batch* batch_;
    std::size_t position_;
  };

  explicit Batch(detail::RawLease lease) : lease_{std::move(lease)} {}
  explicit Batch(Lease<View>&& one) : lease_{one.surrender()} {}

  [[nodiscard]] std::size_t size() const noexcept { return lease_.slots().size(); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  View operator[](std::size_t position) const { return View{lease_.address(position)}; }
  [[nodiscard]] Iterator begin() const { return {this, 0}; }
  [[nodiscard]] Iterator end() const { return {this, size()}; }

  /// A batch of results is either all lost or has no lost job in it.
  [[nodiscard]] bool lost() const noexcept {
    return lease_.kind() == detail::LeaseKind::lost_result;
  }
  /// The slots' addresses, for one kernel launch. Throws if the batch is lost.
  [[nodiscard]] Table table() const { return lease_.table(0, size()); }
  [[nodiscard]] Table table(std::size_t first, std::size_t count) const {
    return lease_.table(first, count);
  }

  /// The slots in order, as [N, ...] views of neighbours that are described alike.
  [[nodiscard]] std::vector<Run> runs() const {
    const auto all = lease_.runs();
    return {all.begin(), all.end()};
  }
  /// Keeps the pool mapped, even after the batch is handed on.
  [[nodiscard]] std::shared_ptr<const void> mapping() const { return lease_.shared_peer(); }

  /// Call before handing the batch on, to go on reading its slots afterwards.
  [[nodiscard]] Kept keep() const { return Kept{lease_.keep()}; }

  /// Moves the slots from `position` on into a batch of their own.
  Batch split_off(std::size_t position) { return Batch{lease_.split_off(position)}; }
  /// Makes the batch's fence cover this stream too.
  void add_stream(Stream stream) { lease_.add_stream(stream); }

 private:
  friend Consumer;
  friend Producer;
  friend SharedLease;

  detail::RawLease lease_;
};

using Slot = Lease<WriteView>;
using Job = Lease<JobView>;
using Sample = Lease<SampleView>;
using Result = Lease<ResultView>;
using SlotBatch = Batch<WriteView>;
using JobBatch = Batch<JobView>;
using SampleBatch = Batch<SampleView>;
using ResultBatch = Batch<ResultView>;

/// A tensor that the owner wrote once and everyone reads. It keeps the pool mapped.
class Constant {
 public:
  Constant(std::shared_ptr<const void> memory, const TensorInfo& tensor)
      : memory_{std::move(memory)}, tensor_{tensor} {}

  template <class T = void>
  [[nodiscard]] const T* data() const noexcept {
    return static_cast<const T*>(memory_.get());
  }
  [[nodiscard]] const TensorInfo& tensor() const noexcept { return tensor_; }

 private:
  std::shared_ptr<const void> memory_;
  TensorInfo tensor_;
};

}  // namespace baton
