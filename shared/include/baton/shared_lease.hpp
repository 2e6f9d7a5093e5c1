#pragma once

#include <baton/lease.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace baton {

/// A lease whose memory can be lent to views that may outlive it, such as another library's arrays.
///
/// A view is a `std::shared_ptr`. While one lives, the lease's slots stay mapped and are not
/// acquired again, even after the lease has been handed on; whoever holds them next may still
/// change them. They come free when the last view has gone and the work then on the lease's streams
/// has finished. A wait that such views make hopeless gives `Status::exhausted`.
///
/// One thread at a time may use a lease and its views, but any thread may drop a view at any time.
/// Once the lease has ended, every call but `has_ended`, `is_viewed` and `release` throws `misuse`.
class SharedLease {
 public:
  /// What a lease and its views share.
  class Memory {
   public:
    /// For SharedLease's own use.
    explicit Memory(detail::RawLease lease);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory();

    /// The GPU on which to work, or -1 for host memory.
    [[nodiscard]] int device() const;
    /// Makes the slots wait for this stream's work too. The stream must outlive all views, or else
    /// `owner`, which is held that long, must keep it alive. Does not block.
    void add_stream(Stream stream, std::shared_ptr<const void> owner = nullptr);
    /// Whether the stream was added with an owner.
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
  SharedLease(SharedLease&&) noexcept = default;
  /// Releases this lease, and takes over the other.
  SharedLease& operator=(SharedLease&& other) noexcept;
  ~SharedLease() { release(); }

  /// Makes a view. Does not block.
  [[nodiscard]] std::shared_ptr<Memory> view() const;
  /// What the lease shares with its views, without making one.
  [[nodiscard]] Memory& memory() const;
  /// Whether any view of it lives; false once it has ended.
  [[nodiscard]] bool is_viewed() const noexcept { return memory_.use_count() > 1; }
  /// Whether it has been handed on, released or moved from.
  [[nodiscard]] bool has_ended() const noexcept { return !memory_; }
  /// The number of its slots.
  [[nodiscard]] std::size_t size() const { return memory().lease_.slots().size(); }

  /// Whether its slots are seen through a `View`, or through a class that derives from that. For
  /// example, `is<JobView>()` is true for jobs, and `is<WriteView>()` for slots and results.
  template <class View>
  [[nodiscard]] bool is() const {
    using enum detail::LeaseKind;
    const detail::LeaseKind kind = memory().lease_.kind();
    return (std::is_base_of_v<View, WriteView> && kind == unsent) ||
           (std::is_base_of_v<View, JobView> && kind == job) ||
           (std::is_base_of_v<View, SampleView> && kind == sample) ||
           (std::is_base_of_v<View, ResultView> && (kind == result || kind == lost_result));
  }
  /// One of its slots. Throws `misuse` unless `is<View>()` and there is such a slot.
  template <class View = ReadView>
  [[nodiscard]] View slot(std::size_t position) const {
    require(is<View>(), "the lease is of another kind");
    return View{memory().lease_.address(position)};
  }
  /// As `Batch::runs`. The memory of samples must not be written.
  [[nodiscard]] std::vector<Stacked> runs() const { return memory().lease_.runs(); }
  /// As `Consumer::stack`. Throws `misuse` unless it holds jobs.
  Stacked stack(Consumer& consumer);

  /// Keeps the slots as a view would, unless more than `most` of the channel's slots would then be
  /// kept. Returns whether it does. Does not block.
  bool keep(std::size_t most);

  /// As `Producer::submit`. Throws `misuse` unless it holds slots or results.
  void submit(Producer& producer);
  /// As `Consumer::complete`. Throws `misuse` unless it holds jobs.
  void complete(Consumer& consumer);
  /// As `Consumer::requeue`. Throws `misuse` unless it holds jobs.
  void requeue(Consumer& consumer);
  /// Ends the lease without handing it on. It is dropped, as any lease is, with its last view.
  /// Does not block.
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
