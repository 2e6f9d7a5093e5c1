#pragma once

#include <baton/device.hpp>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace baton {

/// Memory on a GPU, or with -1 on the host.
struct Location {
  std::byte* data = nullptr;
  int device = -1;
};

/// An array of any rank and layout, in this process's memory.
struct ArraySource {
  Location location;
  std::size_t item_bytes = 1;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In bytes. Negative only without `keeps_layout`.
  /// The stream that its copy follows. Without one its writes have finished, and the copy is waited
  /// for.
  std::optional<Stream> stream;
  /// Keeps the order of its axes, its broadcast axes, and its ties to others that it overlaps.
  /// Otherwise it becomes a row-major array of its own.
  bool keeps_layout = false;
};

/// Lays arrays out end to end in one piece of memory, without the gaps of slices, and copies them
/// there. It holds their addresses, not their memory.
class Packing {
 public:
  /// Memory for one array, or for several that overlap.
  struct Block {
    std::size_t offset = 0;  ///< A multiple of 256.
    std::size_t bytes = 0;
    std::size_t arrays = 0;
    /// Where the same bytes lie already, unless gaps had to be closed.
    const std::byte* source = nullptr;
  };

  struct Array {
    std::size_t block = 0;
    std::size_t offset = 0;             ///< From the start of its block, in bytes.
    std::vector<std::int64_t> strides;  ///< In bytes.
  };

  explicit Packing(std::vector<ArraySource> sources);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::span<const ArraySource> sources() const { return sources_; }
  /// In the order of the sources.
  [[nodiscard]] std::span<const Array> arrays() const { return arrays_; }
  [[nodiscard]] std::span<const Block> blocks() const { return blocks_; }

  /// Copies the arrays, and adds to `busy` the streams on which that is still under way, even if it
  /// throws. Throws `misuse` for a stream that is being captured into a graph.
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

/// A stream of one GPU.
struct DeviceStream {
  int device;
  Stream stream;
};

/// Copies bytes between any two locations, after the work on `order` if that is given. With `order`
/// and both ends on one GPU it does not wait, and returns true; any other copy has finished.
bool copy_bytes(Location target, Location source, std::size_t bytes,
                std::optional<DeviceStream> order = {});

/// Throws `misuse` if the stream is being captured into a graph, so that no copy could run on it.
void require_running(int device, Stream stream);

}  // namespace baton
