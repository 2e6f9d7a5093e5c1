#pragma once

#include <map>
#include <mutex>

#include "shared/os/fork.hpp"
#include "shared/protocol/segment.hpp"

namespace baton::detail {

/// Where the descriptors of a channel's chunks are kept: with its owner, so that what was sent
/// outlives the sender. Thread-safe.
class Depot {
 public:
  virtual ~Depot() = default;

  /// Returns once the owner has a copy of the descriptor.
  virtual void deposit(std::size_t chunk, const Descriptor& memory) = 0;
  virtual Descriptor fetch(std::size_t chunk) = 0;
};

/// The depot itself, in the owner's process. A forked child inherits none of its descriptors.
class OwnDepot final : public Depot {
 public:
  void deposit(std::size_t chunk, const Descriptor& memory) override;
  Descriptor fetch(std::size_t chunk) override;
  /// Closes the descriptors of the chunks for which `goes(chunk)` is true.
  void drop_if(const std::function<bool(std::size_t)>& goes);

 private:
  std::mutex mutex_;
  std::map<std::size_t, std::unique_ptr<UninheritedDescriptor>> chunks_;
};

/// The depot as another process reaches it, through the socket at `path`. Its calls throw `closed`
/// once the channel has ended, and `timed_out` if the owner does not answer.
std::shared_ptr<Depot> make_remote_depot(std::shared_ptr<const Segment> segment, std::string path);

}  // namespace baton::detail
