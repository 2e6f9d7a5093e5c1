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

class Consumer;
class Producer;

namespace detail {
class Peer;

struct SlotAddress {
  Peer* peer = nullptr;
  std::uint32_t slot = 0;
  // Not a bool, as a struct with padding is slower to return, and every view begins that way.
  std::uint32_t lost = 0;
};
}  // namespace detail

/// How a job ended. Every job ends with exactly one outcome.
enum class Outcome : std::uint8_t {
  done,       ///< The last stage completed it, and its GPU work has finished.
  failed,     ///< A consumer called `fail`, or dropped the job.
  lost,       ///< Its consumer died or faulted. The result has no memory.
  cancelled,  ///< It was dropped, expired or withdrawn while queued, or the channel closed.
};

/// Returns the outcome's name, such as "done".
[[nodiscard]] std::string_view to_string(Outcome outcome);

/// One of several tensors in a slot.
struct NamedTensor {
  std::string name;        ///< Its name, which is unique in the slot.
  TensorInfo tensor;       ///< Its type, shape and strides.
  std::size_t offset = 0;  ///< Its distance from the slot's `data()`, in bytes.
};

/// Reads one slot of a lease. A view owns nothing, and is valid only until its lease is handed on
/// or destroyed.
///
/// No call of any view blocks. Calling one on a Lease that was handed on or moved throws `misuse`.
class ReadView {
 public:
  /// For the library's own use. Without an argument, it makes a view of no slot.
  explicit ReadView(detail::SlotAddress address = {}) : address_{address} {}

  /// Returns the slot's memory, which is aligned to 256 bytes, and is on the GPU unless the back
  /// end is `host`. Throws `misuse` for a lost job.
  template <class T = void>
  [[nodiscard]] const T* data() const {
    return static_cast<const T*>(static_cast<void*>(memory()));
  }
  /// Returns the memory of a named tensor. Throws `invalid_argument` if there is none of this name,
  /// and `misuse` for a lost job.
  template <class T = void>
  [[nodiscard]] const T* data(std::string_view name) const {
    return static_cast<const T*>(static_cast<void*>(memory() + tensor(name).offset));
  }
  /// Returns the size of the slot's memory in bytes: `slot_bytes` in a fixed pool, and otherwise
  /// the size that was asked for.
  [[nodiscard]] std::size_t capacity() const;
  /// Returns the slot's second piece of memory, which is always on the host, or null unless
  /// `reallocate_host` gave it one. Throws `misuse` for a lost job.
  template <class T = void>
  [[nodiscard]] const T* host_data() const {
    return static_cast<const T*>(static_cast<void*>(memory(true)));
  }
  /// Returns the size of that piece in bytes.
  [[nodiscard]] std::size_t host_capacity() const;
  /// Returns the slot's position among the channel's slots.
  [[nodiscard]] std::size_t index() const { return address().slot; }
  /// Returns the number that the producer gave to `WriteView::set_tag`.
  [[nodiscard]] std::uint64_t tag() const;
  /// Returns how many jobs were submitted to the channel before this one.
  [[nodiscard]] std::uint64_t sequence() const;
  /// Returns the metadata that the producer gave to `WriteView::set_user_bytes`.
  [[nodiscard]] std::span<const std::byte> user_bytes() const;
  /// Returns the bytes that a consumer last gave to `JobView::set_reply`.
  [[nodiscard]] std::span<const std::byte> reply() const;

  /// Returns the slot's description, which is `capacity()` elements of `uint8` until it is
  /// described.
  [[nodiscard]] TensorInfo tensor() const;
  /// Returns the slot's named tensors, in the order in which they were added.
  [[nodiscard]] std::vector<NamedTensor> tensors() const;
  /// Returns the named tensor. Throws `invalid_argument` if there is none of this name.
  [[nodiscard]] NamedTensor tensor(std::string_view name) const;

 protected:
  [[nodiscard]] const detail::SlotAddress& address() const;
  [[nodiscard]] std::byte* memory(bool on_host = false) const;

 private:
  friend Consumer;
  friend Producer;

  detail::SlotAddress address_;
};

/// Reads a broadcast buffer that a subscriber holds.
class SampleView : public ReadView {
 public:
  using ReadView::ReadView;

  /// Returns how many buffers this subscription skipped, or had dropped, since the previous one.
  [[nodiscard]] std::uint64_t missed() const;
};

/// Reads and changes one slot of a lease.
class SlotView : public ReadView {
 public:
  using ReadView::ReadView;

  /// Returns the slot's memory for writing. It throws as `ReadView::data` does.
  template <class T = void>
  [[nodiscard]] T* data() const {
    return const_cast<T*>(ReadView::data<T>());
  }
  /// Returns the slot's host memory for writing, as `ReadView::host_data` does.
  template <class T = void>
  [[nodiscard]] T* host_data() const {
    return const_cast<T*>(ReadView::host_data<T>());
  }
  /// Returns a named tensor's memory for writing. It throws as `ReadView::data` does.
  template <class T = void>
  [[nodiscard]] T* data(std::string_view name) const {
    return const_cast<T*>(ReadView::data<T>(name));
  }

  /// Describes the start of the slot as one tensor. Throws `invalid_argument` if it does not fit,
  /// or if the slot is newly acquired and it would overlap a named tensor.
  void describe(const TensorInfo& tensor) const;
  /// Places a named tensor after the described one and those named so far, at a multiple of 256
  /// bytes, and returns its memory. It throws as `name_tensor` does.
  void* add_tensor(std::string_view name, const TensorInfo& tensor) const;  // NOLINT(*-nodiscard)
  /// Gives a name to the tensor at `offset`, which may share memory with others. Throws
  /// `invalid_argument` if the name is taken, or if the tensor does not fit the slot.
  void name_tensor(std::string_view name, const TensorInfo& tensor, std::size_t offset) const;
  /// Removes the descriptions of the named tensors. The memory is not changed.
  void clear_tensors() const;
};

/// A slot that a producer is filling.
class WriteView : public SlotView {
 public:
  using SlotView::SlotView;

  /// Gives the job a number of your choice, which consumers and the result can read.
  void set_tag(std::uint64_t tag) const;
  /// Copies your own metadata into the job. More than the channel's `user_bytes` is allocated,
  /// without blocking. Throws `invalid_argument` if it exceeds the budget.
  void set_user_bytes(std::span<const std::byte> bytes) const;
  /// Reports the job as overdue if it is unfinished this long after `submit`.
  void set_deadline(Timeout deadline) const;
  /// Cancels the job if it is still queued this long after `submit`.
  void set_expiry(Timeout expiry) const;
  /// Queues the job again, up to `retries` times, if its consumer dies. The job must be safe to run
  /// on whatever that consumer left in the slot. Throws `invalid_argument` above `limits::retries`.
  void set_repeatable(std::size_t retries) const;
};

/// A job that a consumer holds.
class JobView : public SlotView {
 public:
  using SlotView::SlotView;

  /// Copies bytes into the job for later stages and the producer. It allocates and throws as
  /// `set_user_bytes` does.
  void set_reply(std::span<const std::byte> bytes) const;
  /// Makes the job end as failed when it is completed, skipping any later stage.
  void fail(std::string_view message) const;
};

/// A job that has ended. Unless it was lost, it can be refilled and submitted as it is.
class ResultView : public WriteView {
 public:
  using WriteView::WriteView;

  /// Returns how the job ended.
  [[nodiscard]] Outcome outcome() const;
  /// Returns why the job failed or was lost, or an empty string for any other outcome.
  [[nodiscard]] std::string message() const;
  /// Returns the pid of the consumer that had the job last, or 0 if none had it.
  [[nodiscard]] int consumer_pid() const;
};

}  // namespace baton
