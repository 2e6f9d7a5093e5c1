#pragma once

#include <baton/device.hpp>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace baton {

/// An address in the memory of a GPU or of the host.
struct Location {
  std::byte* data = nullptr;  ///< The address.
  int device = -1;            ///< The GPU's ordinal, or -1 for the host.
};

/// An array of any rank and layout, in this process's memory.
struct ArraySource {
  Location location;                  ///< Where its first element is.
  std::size_t item_bytes = 1;         ///< The size of one element.
  std::vector<std::int64_t> shape;    ///< The length of each dimension.
  std::vector<std::int64_t> strides;  ///< In bytes. Negative only without `keeps_layout`.
  /// The stream on which to copy it, after the work that writes it. Without one, its writes must
  /// have finished, and `Packing::write` blocks until it has been copied.
  std::optional<Stream> stream;
  /// Whether it keeps the order of its axes and its broadcast axes, and still shares memory with
  /// the arrays that it overlaps. Otherwise it becomes a row-major array of its own.
  bool keeps_layout = false;
};

/// Lays arrays out end to end in one piece of memory, leaving out the gaps in slices, and copies
/// them there. It holds only their addresses, so you must keep them alive. Only `write` can block.
class Packing {
 public:
  /// The packed memory of one array, or of several that overlap.
  struct Block {
    std::size_t offset = 0;  ///< Where it starts, in bytes. It is a multiple of 256.
    std::size_t bytes = 0;   ///< Its size.
    std::size_t arrays = 0;  ///< How many arrays lie in it.
    /// Where the same bytes lie before packing, or null if gaps had to be left out.
    const std::byte* source = nullptr;
  };

  /// Where one array lies after packing.
  struct Array {
    std::size_t block = 0;              ///< Its index in `blocks()`.
    std::size_t offset = 0;             ///< Its distance from the start of its block, in bytes.
    std::vector<std::int64_t> strides;  ///< Its strides, in bytes.
  };

  /// Makes a layout of no arrays.
  Packing() = default;
  /// Works out the layout. It copies nothing yet.
  explicit Packing(std::vector<ArraySource> sources);

  /// Returns the size of the memory that `write` needs.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// Returns the arrays as they were given.
  [[nodiscard]] std::span<const ArraySource> sources() const { return sources_; }
  /// Returns where each array will lie, in the order of the sources.
  [[nodiscard]] std::span<const Array> arrays() const { return arrays_; }
  /// Returns the blocks that the arrays lie in.
  [[nodiscard]] std::span<const Block> blocks() const { return blocks_; }

  /// Copies the arrays to `target`. It blocks for each copy, except one that has a stream and stays
  /// on one GPU. It adds the streams of those copies to `busy`, even if it throws. Throws `misuse`
  /// for a stream that is being captured into a graph.
  void write(Location target, std::vector<Stream>& busy) const;

 private:
  struct Contents {
    std::vector<std::size_t> arrays;
    std::size_t padding = 0;  ///< Bytes before the first array, which align the others.
  };

  /// For a block whose gaps are closed, and a target on its own device.
  void write_arrays(const Contents& contents, Location target, std::optional<Stream> stream) const;

  std::vector<ArraySource> sources_;
  std::vector<Array> arrays_;
  std::vector<Block> blocks_;
  std::vector<Contents> contents_;  ///< By block.
  std::size_t bytes_ = 0;
};

/// A stream, and the GPU that it belongs to.
struct DeviceStream {
  int device;     ///< The GPU's ordinal.
  Stream stream;  ///< The stream.
};

/// Copies bytes between any two locations, after the work on `order` if that is given. With `order`
/// and both ends on one GPU, it queues the copy and returns true. Otherwise it blocks until the
/// copy has finished, and returns false.
bool copy_bytes(Location target, Location source, std::size_t bytes,
                std::optional<DeviceStream> order = {});

/// Copies rows of host memory end to end, and blocks until that is done. A large copy is split
/// among threads, which take at most one in `sharers` of the cores.
void stack_rows(std::byte* target, std::span<const std::byte* const> rows, std::size_t row_bytes,
                std::size_t sharers = 1);

/// Throws `misuse` if the stream is being captured into a graph, so that no copy could run on it.
/// Does not block.
void require_running(int device, Stream stream);

}  // namespace baton
