#pragma once

#include <baton/lease.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace baton {

/// A lease whose memory can be lent to views that may outlive it, such as another library's arrays.
///
/// A view is a `std::shared_ptr`. While one lives, the lease's slots stay mapped and are not
/// acquired again, even after the lease has been submitted or completed, although their next holder
/// may change them. They are freed when the last view has gone and the work then on the lease's
/// streams has finished. If views hold so many slots that a wait could never succeed, it returns
/// `Status::exhausted`.
///
/// One thread at a time may use a lease and its views, but any thread may drop a view at any time.
/// Once the lease has ended, every call but `has_ended`, `is_viewed` and `release` throws `misuse`.
/// Only `submit` can block.
class SharedLease {
 public:
  /// The state that a lease and its views share. No call blocks.
  class Memory {
   public:
    /// For SharedLease's own use.
    explicit Memory(detail::RawLease lease);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    /// Gives back the slots that it still holds, once the work on their streams has finished.
    ~Memory();

    /// Returns the GPU to work on, or -1 for host memory.
    [[nodiscard]] int device() const;
    /// Keeps the slots until this stream's work has finished too. The stream must outlive all
    /// views. If an object keeps it alive, pass that as `owner`, and it is held for that long.
    void add_stream(Stream stream, std::shared_ptr<const void> owner = nullptr);
    /// Returns whether the stream was added with an owner.
    [[nodiscard]] bool holds_owner_of(Stream stream) const;

   private:
    friend SharedLease;

    bool keep(std::size_t most = limits::slots);
    void count_as_viewed();

    std::shared_ptr<detail::Peer> peer_;
    std::vector<std::pair<Stream, std::shared_ptr<const void>>> stream_owners_;
    std::vector<std::uint32_t> viewed_slots_;
    detail::RawLease lease_;
    detail::RawLease kept_;
  };

  /// Takes over a batch. Throws `misuse` if that has been handed on.
  template <class View>
  explicit SharedLease(Batch<View>&& batch)
      : memory_{std::make_shared<Memory>(std::move(batch.lease_))} {}
  /// Takes over a lease on one slot. Throws `misuse` if that has been handed on.
  template <class View>
  explicit SharedLease(Lease<View>&& lease) : SharedLease{Batch<View>{std::move(lease)}} {}
  /// Takes over the other lease, which then counts as ended.
  SharedLease(SharedLease&&) noexcept = default;
  /// Releases this lease, and takes over the other.
  SharedLease& operator=(SharedLease&& other) noexcept;
  /// Calls `release`.
  ~SharedLease() { release(); }

  /// Returns a new view, which holds the slots for as long as it or a copy of it lives.
  [[nodiscard]] std::shared_ptr<Memory> view() const;
  /// Returns the shared state without making a view.
  [[nodiscard]] Memory& memory() const;
  /// Returns whether any view of it lives. It is false once the lease has ended.
  [[nodiscard]] bool is_viewed() const noexcept { return memory_.use_count() > 1; }
  /// Returns whether it has been handed on, released or moved from.
  [[nodiscard]] bool has_ended() const noexcept { return !memory_; }
  /// Returns the number of its slots.
  [[nodiscard]] std::size_t size() const { return memory().lease_.slots().size(); }

  /// Returns whether its slots can be seen as a `View`. For example, `is<JobView>()` is true for
  /// jobs, and `is<WriteView>()` for slots and results.
  template <class View>
  [[nodiscard]] bool is() const {
    using enum detail::LeaseKind;
    const detail::LeaseKind kind = memory().lease_.kind();
    return (std::is_base_of_v<View, WriteView> && kind == unsent) ||
           (std::is_base_of_v<View, JobView> && kind == job) ||
           (std::is_base_of_v<View, SampleView> && kind == sample) ||
           (std::is_base_of_v<View, ResultView> && (kind == result || kind == lost_result));
  }
  /// Returns one of its slots. Throws `misuse` unless `is<View>()` and there is such a slot.
  template <class View = ReadView>
  [[nodiscard]] View slot(std::size_t position) const {
    require(is<View>(), "the lease is of another kind");
    return View{memory().lease_.address(position)};
  }
  /// Returns the slots as `Batch::runs` does. The memory of samples must not be written.
  [[nodiscard]] std::vector<Stacked> runs() const { return memory().lease_.runs(); }
  /// Returns the jobs as one tensor, as `Consumer::stack` does. Throws `misuse` unless it holds
  /// jobs.
  Stacked stack(Consumer& consumer);

  /// Reserves the slots now for views that may outlive the lease, unless more than `most` of the
  /// channel's slots would then be kept. Returns whether it did.
  bool keep(std::size_t most);

  /// Submits the slots as `Producer::submit` does, and ends the lease. Throws `misuse` unless it
  /// holds slots or results.
  void submit(Producer& producer);
  /// Completes the jobs as `Consumer::complete` does, and ends the lease. Throws `misuse` unless it
  /// holds jobs.
  void complete(Consumer& consumer);
  /// Queues the jobs again as `Consumer::requeue` does, and ends the lease. Throws `misuse` unless
  /// it holds jobs.
  void requeue(Consumer& consumer);
  /// Ends the lease without handing it on. When its last view has gone, the slots are given back as
  /// by destroying a Lease.
  void release() noexcept;

 private:
  static void require(bool condition, const char* otherwise);
  /// Keeps the slots if they are viewed, calls `hand_on(raw lease)`, and ends.
  template <class HandOn>
  void end_by(HandOn hand_on) {
    if (is_viewed() && memory_->keep()) {
      memory_->count_as_viewed();
    }
    hand_on(memory_->lease_);
    memory_.reset();
  }

  std::shared_ptr<Memory> memory_;
};

}  // namespace baton
