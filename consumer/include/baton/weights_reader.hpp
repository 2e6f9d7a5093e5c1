#pragma once

#include <baton/slot_view.hpp>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace baton {

namespace detail {
class Follower;
struct MappedVersion;
}  // namespace detail

/// One version of a model's weights, mapped with no copy. Copies of this object share the mapping,
/// which stays valid whatever becomes of the publisher or the reader.
///
/// No write reaches another reader: on a GPU it faults, and on the host it copies the page.
/// Destroying the last copy blocks until all of this process's work on that GPU has finished. No
/// other call blocks.
class WeightsVersion {
 public:
  /// Returns its number, which counts from 1 in each channel that has had the name.
  [[nodiscard]] std::uint64_t number() const;
  /// Returns the GPU that has it, as this process numbers it, or -1 for the host.
  [[nodiscard]] int device() const;
  /// Returns its tensors, in the order of their names. They and the note are valid until a refresh.
  [[nodiscard]] std::span<const NamedTensor> tensors() const;
  /// Returns the note that it was published with.
  [[nodiscard]] std::span<const std::byte> note() const;
  /// Returns its size.
  [[nodiscard]] std::size_t bytes() const;
  /// Returns the address from which the tensors' offsets count.
  [[nodiscard]] const std::byte* data() const;
  /// Returns a tensor's memory. Throws `invalid_argument` if there is none of this name.
  template <class T = void>
  [[nodiscard]] const T* data(std::string_view name) const {
    return static_cast<const T*>(static_cast<const void*>(data() + tensor(name).offset));
  }
  /// Returns the named tensor. Throws `invalid_argument` if there is none of this name.
  [[nodiscard]] const NamedTensor& tensor(std::string_view name) const;
  /// Throws `incompatible`, with a list of the differences, unless its tensors have exactly these
  /// names, types and shapes.
  void require_tensors(std::span<const NamedTensor> expected) const;

 private:
  friend class WeightsReader;

  explicit WeightsVersion(std::shared_ptr<detail::MappedVersion> mapped)
      : mapped_{std::move(mapped)} {}

  std::shared_ptr<detail::MappedVersion> mapped_;
};

/// Reads the newest weights that a WeightsPublisher has published under a name. It follows the name
/// from one publisher to the next, however each of them ends. If a version ends with its owner
/// before the reader has taken it, the reader says so on the standard error stream.
///
/// One thread at a time may use it, but any may call `publisher_is_alive`. A call that looks for a
/// version throws `invalid_argument` if the name is another kind of channel, `channel_full` if the
/// weights have `limits::subscriptions` readers, and `misuse` in a forked child.
class WeightsReader {
 public:
  /// Makes a reader, which looks for the channel when it is first asked for a version. Only one
  /// with another user or another /dev/shm has to name the owner's `socket`. Does not block.
  explicit WeightsReader(std::string_view name, std::string socket = {});
  /// Takes over the other's place among the readers.
  WeightsReader(WeightsReader&&) noexcept = default;
  /// Gives up this reader's place, and takes over the other's.
  WeightsReader& operator=(WeightsReader&&) noexcept = default;
  /// Leaves the channel, once the versions that it gave have been destroyed too.
  ~WeightsReader() = default;

  /// Blocks until there is a version that this reader has not had, and returns whether there is.
  [[nodiscard]] bool wait(Timeout timeout = forever);
  /// Blocks as `wait` does, and returns the newest version at new addresses, or `timed_out`.
  Maybe<WeightsVersion> receive(Timeout timeout = forever);
  /// Blocks as `wait` does, and then puts the newest version at the addresses of `version`, which
  /// it replaces in all copies of that object. Returns whether it did. Pointers and CUDA graphs
  /// stay valid, and what was written on the host is dropped.
  ///
  /// It first waits for all of this process's work on the GPU, and no thread may queue more that
  /// reads the weights until it returns. Throws `incompatible`, and changes nothing, if the newest
  /// version has other tensors, ties or another device.
  bool refresh(WeightsVersion& version, Timeout timeout = Timeout::zero());
  /// Returns whether a live process is publishing under the name. It blocks only to ask a stopped
  /// owner through its socket, and then throws `timed_out`.
  [[nodiscard]] bool publisher_is_alive() const;

 private:
  [[nodiscard]] detail::Follower& follower() const;

  std::shared_ptr<detail::Follower> follower_;
};

}  // namespace baton
