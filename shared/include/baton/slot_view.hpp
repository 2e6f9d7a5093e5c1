#pragma once

#include <baton/tensor.hpp>
#include <baton/wait.hpp>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace baton {

namespace detail {
class Seat;

struct SlotAddress {
  Seat* seat = nullptr;
  std::uint32_t slot = 0;
  bool lost = false;
};
}  // namespace detail

enum class Outcome : std::uint8_t {
  done,
  failed,     ///< The consumer said so, or dropped the job.
  lost,       ///< The consumer died or faulted. The result has no memory.
  cancelled,  ///< The channel closed before any consumer took the job.
};

[[nodiscard]] std::string_view to_string(Outcome outcome);

/// One slot of a lease. A view owns nothing: it is good until its lease is handed on or dropped.
class SlotView {
 public:
  explicit SlotView(detail::SlotAddress address = {}) : address_{address} {}

  /// Aligned to 256 bytes; device memory unless the back end is `host`. Throws for a lost job.
  template <class T = void>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(memory());
  }
  [[nodiscard]] std::size_t capacity() const;
  [[nodiscard]] std::size_t index() const { return address().slot; }
  [[nodiscard]] std::uint64_t tag() const;
  [[nodiscard]] std::span<const std::byte> user_bytes() const;
  /// `capacity()` elements of `uint8` until the slot is described.
  [[nodiscard]] TensorInfo tensor() const;
  /// Throws if the tensor does not fit the slot.
  void describe(const TensorInfo& tensor) const;

 protected:
  [[nodiscard]] const detail::SlotAddress& address() const;

 private:
  [[nodiscard]] void* memory() const;

  detail::SlotAddress address_;
};

/// A slot that the producer fills.
class WriteView : public SlotView {
 public:
  using SlotView::SlotView;

  void set_tag(std::uint64_t tag) const;
  void set_user_bytes(std::span<const std::byte> bytes) const;
  /// The job counts as overdue if it is unfinished this long after `submit`.
  void set_deadline(Timeout deadline) const;
  /// Declares the job safe to run again on whatever a dead consumer left in the slot. It is queued
  /// again up to `retries` times before it ends as lost.
  void set_repeatable(std::size_t retries) const;
};

/// A job in a consumer's hands.
class JobView : public SlotView {
 public:
  using SlotView::SlotView;

  /// Makes the job end as failed when it is completed.
  void fail(std::string_view message) const;
};

/// A job that has ended. Unless it was lost, it can be refilled and submitted as it is.
class ResultView : public WriteView {
 public:
  using WriteView::WriteView;

  [[nodiscard]] Outcome outcome() const;
  /// Why the job failed or was lost; otherwise empty.
  [[nodiscard]] std::string message() const;
  /// The process that had the job, or 0 if it was cancelled.
  [[nodiscard]] int consumer_pid() const;
};

}  // namespace baton
