#include "consumer/weights/windows.hpp"

#include <baton/support/fail.hpp>

#include "shared/peer/attach/admission.hpp"

namespace baton::detail {

std::unique_ptr<Receiver> subscribe(std::string_view name, const std::string& socket,
                                    Timeout timeout, void (*require_kind)(const Segment&)) {
  // Not `latest`, which limits the versions that a reader holds. A publisher withdraws old ones.
  const PeerRequest request{Role::subscriber, 0, limits::slots, 0, {}};
  auto peer = attach_peer(name, {request, Placement(), false, socket}, timeout);
  if (!peer) {
    return nullptr;
  }
  require_kind(peer->segment());
  peer->mapping().imports().keep_descriptors();
  return std::make_unique<Receiver>(std::move(peer), request);
}

WholeChunk::WholeChunk(const RawLease& buffer)
    : imports_{buffer.peer()->mapping().imports()}, device_{buffer.peer()->mapping().gpu()} {
  const Extents extents{buffer.peer()->layout(), buffer.slots().front()};
  const Extents::Piece piece = extents.piece(Part::data);
  if (!extents.has(Part::data) || piece.place.offset != 0) {
    fail(ErrorCode::incompatible, "channel \"", buffer.peer()->segment().name(),
         "\" has a buffer that no publisher of weights wrote");
  }
  index_ = piece.place.chunk;
  mapped_ = imports_.find_chunk(index_);
  // This checks that the buffer lies inside it.
  static_cast<void>(Imports::find_in(mapped_, piece));
}

std::shared_ptr<const std::byte> WholeChunk::view() const {
  // A subscriber's own mapping on a GPU is read-only already, which saves the driver's calls.
  if (device_ >= 0) {
    return {keep_for_kernels(device_, imports_.hold(index_)), mapped_.data};
  }
  const std::shared_ptr<Window> window = open_host_window(bytes());
  show_in(*window);
  return {window, window->data()};
}

std::unique_ptr<Window> open_window(int device, std::size_t bytes) {
  return device < 0 ? open_host_window(bytes) : open_gpu_window(device, bytes);
}

}  // namespace baton::detail
