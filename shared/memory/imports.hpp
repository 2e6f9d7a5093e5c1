#pragma once

#include <baton/support/clock.hpp>
#include <bitset>
#include <map>
#include <mutex>
#include <optional>

#include "shared/backend/backend.hpp"
#include "shared/memory/depot.hpp"
#include "shared/protocol/chunks.hpp"
#include "shared/util/zeroed_array.hpp"

namespace baton::detail {

using ChunkSet = std::bitset<most_chunks>;

/// The chunks that one peer has mapped. It maps each when it first meets it, and the process's
/// unmapper thread unmaps those that are going. Its record lists them, and the monitor reuses no
/// entry that a peer still lists. Thread-safe.
class Imports {
 public:
  Imports(const Segment& segment, PeerIndex index, Device& device, std::shared_ptr<Depot> depot,
          bool writable);
  Imports(const Imports&) = delete;
  Imports& operator=(const Imports&) = delete;
  ~Imports() { stop_unmapping(); }

  /// Call this once, with a way to ask whether all of the peer's own fences have passed.
  void start_unmapping(std::function<bool()> fences_have_passed);
  /// Leaves all chunks mapped from now on, until this object is destroyed.
  void stop_unmapping();

  /// Maps a chunk that a slot of this peer names, unless it has. That may wait for the owner.
  void require(std::size_t chunk) {
    if (ending_.load() || entries_[chunk].data.load(std::memory_order_acquire) == nullptr) {
      import(chunk);
    }
  }
  /// Allocates the memory of a chunk that this peer has claimed, gives it to the owner, and maps
  /// it.
  void create(std::size_t chunk);
  /// Where a whole chunk lies in this process. It is mapped if need be.
  Device::Extent find_chunk(std::size_t chunk) {
    require(chunk);
    const Entry& entry = entries_[chunk];
    return {entry.data.load(std::memory_order_relaxed), entry.shared, entry.bytes};
  }
  /// Keeps each chunk's descriptor for as long as it is mapped. Call it before the first import.
  void keep_descriptors() { kept_.emplace(); }
  /// After that, the descriptor of a chunk that is mapped.
  [[nodiscard]] Descriptor descriptor_of(std::size_t chunk) { return kept_.value().fetch(chunk); }
  /// Keeps a chunk that is mapped at its address, even after this object has unmapped it.
  [[nodiscard]] std::shared_ptr<void> hold(std::size_t chunk) {
    const std::lock_guard lock{mutex_};
    return holders_.at(chunk);
  }
  /// Where a piece of that chunk lies. Throws `incompatible` if it is not inside it.
  static Device::Extent find_in(const Device::Extent& chunk, const Extents::Piece& piece) {
    const std::size_t offset = piece.place.offset;
    if (offset > chunk.bytes || piece.bytes > chunk.bytes - offset) {
      fail_as_damaged();
    }
    return {chunk.data + offset, chunk.shared + offset, piece.bytes};
  }
  Device::Extent find(const Extents::Piece& piece) {
    return find_in(find_chunk(piece.place.chunk), piece);
  }

  // The rest is for the unmapper.

  /// Unmaps the chunks that are going, or after the channel's end all that the peer no longer uses.
  /// Returns whether any is left. If none is, it enrols again with its next chunk.
  bool unmap_unwanted(Instant now);
  [[nodiscard]] EventCount& wakeup() const { return layout_.header.chunks_changed; }
  /// Keeps the memory that a child will see from being reused.
  void prepare_fork();
  /// Unmaps the rest of the host's chunks, which the child would otherwise keep allocated.
  void finish_fork_in_child();

 private:
  struct Entry {
    std::atomic<std::byte*> data;
    std::byte* shared;
    std::size_t bytes;
    bool on_host;
  };

  [[noreturn]] static void fail_as_damaged();
  /// Whether it is a client whose results the unmapper must map before the channel closes.
  [[nodiscard]] bool collects() const;
  void import(std::size_t chunk);
  /// Returns whether the unmapper has yet to be told of this object.
  [[nodiscard]] bool map(std::size_t chunk, const Descriptor& memory);
  /// Calls `visit(slot)` for each slot that this peer holds or keeps, and with `results` for those
  /// that wait for it to collect them.
  template <class Visit>
  void for_each_own_slot(bool results, Visit visit) const;
  [[nodiscard]] ChunkSet chunks_in_use(bool results) const;

  const Segment& segment_;
  const Layout& layout_;
  PeerIndex index_;
  Device& device_;
  std::shared_ptr<Depot> depot_;
  std::optional<OwnDepot> kept_;
  bool writable_;
  std::function<bool()> fences_have_passed_;
  ZeroedArray<Entry> entries_{most_chunks};
  std::atomic<bool> ending_{false};  ///< Set before chunks are unmapped that slots still name.
  Ticker owner_check_{std::chrono::milliseconds{100}};
  ChunkSet seen_by_child_;

  std::mutex importing_;  ///< Held while the owner is asked, so that a chunk is mapped once.
  std::mutex mutex_;      ///< Guards what follows, and changes to `entries_`.
  std::map<std::size_t, std::shared_ptr<void>> holders_;
  bool enrolled_ = false;
};

}  // namespace baton::detail
