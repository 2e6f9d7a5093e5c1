#pragma once

#include <baton/tensor.hpp>
#include <baton/wait.hpp>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

namespace detail {
class Peer;

struct SlotAddress {
  Peer* peer = nullptr;
  std::uint32_t slot = 0;
  bool lost = false;
};
}  // namespace detail

enum class Outcome : std::uint8_t {
  done,
  failed,     ///< The consumer said so, or dropped the job.
  lost,       ///< The consumer died or faulted. The result has no memory.
  cancelled,  ///< Dropped, expired or withdrawn while it was queued, or the channel closed.
};

[[nodiscard]] std::string_view to_string(Outcome outcome);

struct NamedTensor {
  std::string name;
  TensorInfo tensor;
  std::size_t offset = 0;  ///< From the slot's `data()`; `add_tensor` uses multiples of 256 bytes.
};

/// One slot of a lease. A view owns nothing: it is good until its lease is handed on or dropped.
class ReadView {
 public:
  explicit ReadView(detail::SlotAddress address = {}) : address_{address} {}

  /// Aligned to 256 bytes; device memory unless the back end is `host`. Throws for a lost job.
  template <class T = void>
  [[nodiscard]] const T* data() const {
    return static_cast<const T*>(static_cast<void*>(memory()));
  }
  template <class T = void>
  [[nodiscard]] const T* data(std::string_view name) const {
    return static_cast<const T*>(static_cast<void*>(memory() + tensor(name).offset));
  }
  [[nodiscard]] std::size_t capacity() const;
  [[nodiscard]] std::size_t index() const { return address().slot; }
  [[nodiscard]] std::uint64_t tag() const;
  /// How many jobs were submitted to the channel before this one.
  [[nodiscard]] std::uint64_t sequence() const;
  [[nodiscard]] std::span<const std::byte> user_bytes() const;
  /// What the last consumer that set one replied.
  [[nodiscard]] std::span<const std::byte> reply() const;

  /// The slot as one tensor: `capacity()` elements of `uint8` until it is described.
  [[nodiscard]] TensorInfo tensor() const;
  /// The slot's named tensors, in the order in which they were added.
  [[nodiscard]] std::vector<NamedTensor> tensors() const;
  /// Searches the named tensors, and throws if none has this name.
  [[nodiscard]] NamedTensor tensor(std::string_view name) const;

 protected:
  [[nodiscard]] const detail::SlotAddress& address() const;
  [[nodiscard]] std::byte* memory() const;

 private:
  detail::SlotAddress address_;
};

/// A broadcast buffer in a subscriber's hands.
class SampleView : public ReadView {
 public:
  using ReadView::ReadView;

  /// The buffers that this subscription skipped or had dropped since the one before.
  [[nodiscard]] std::uint64_t missed() const;
};

/// A slot whose holder may change it.
class SlotView : public ReadView {
 public:
  using ReadView::ReadView;

  template <class T = void>
  [[nodiscard]] T* data() const {
    return const_cast<T*>(ReadView::data<T>());
  }
  template <class T = void>
  [[nodiscard]] T* data(std::string_view name) const {
    return const_cast<T*>(ReadView::data<T>(name));
  }

  /// Describes the start of the slot as one tensor. Throws if it does not fit, or if the slot is
  /// newly acquired and it would overlap a named tensor.
  void describe(const TensorInfo& tensor) const;
  /// Places a named tensor after the described one and those named so far, and returns its memory.
  /// Throws if it does not fit.
  void* add_tensor(std::string_view name, const TensorInfo& tensor) const;  // NOLINT(*-nodiscard)
  /// Gives a name to a tensor at `offset`, which may share memory with others.
  void name_tensor(std::string_view name, const TensorInfo& tensor, std::size_t offset) const;
  /// Forgets the named tensors.
  void clear_tensors() const;
};

/// A slot that the producer fills.
class WriteView : public SlotView {
 public:
  using SlotView::SlotView;

  void set_tag(std::uint64_t tag) const;
  void set_user_bytes(std::span<const std::byte> bytes) const;
  /// The job counts as overdue if it is unfinished this long after `submit`.
  void set_deadline(Timeout deadline) const;
  /// The job is cancelled if it is still queued this long after `submit`.
  void set_expiry(Timeout expiry) const;
  /// Declares the job safe to run again on whatever a dead consumer left in the slot. It is queued
  /// again up to `retries` times before it ends as lost.
  void set_repeatable(std::size_t retries) const;
};

/// A job in a consumer's hands.
class JobView : public SlotView {
 public:
  using SlotView::SlotView;

  /// Bytes for the next stage and the producer, as many as the channel's `user_bytes`.
  void set_reply(std::span<const std::byte> bytes) const;
  /// Makes the job end as failed when it is completed, skipping any later stage.
  void fail(std::string_view message) const;
};

/// A job that has ended. Unless it was lost, it can be refilled and submitted as it is.
class ResultView : public WriteView {
 public:
  using WriteView::WriteView;

  [[nodiscard]] Outcome outcome() const;
  /// Why the job failed or was lost; otherwise empty.
  [[nodiscard]] std::string message() const;
  /// The process that had the job last, or 0 if none did.
  [[nodiscard]] int consumer_pid() const;
};

}  // namespace baton
