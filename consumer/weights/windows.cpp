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
  return std::make_unique<Receiver>(std::move(peer), request);
}

Window::Chunk chunk_of(const RawLease& buffer) {
  Peer& peer = *buffer.peer();
  const Extents extents{peer.layout(), buffer.slots().front()};
  const Place place = extents.piece(Part::data).place;
  if (!extents.has(Part::data) || place.offset != 0) {
    fail(ErrorCode::incompatible, "channel \"", peer.segment().name(),
         "\" has a buffer that no publisher of weights wrote");
  }
  Imports& imports = peer.mapping().imports();
  const Device::Extent whole = imports.find_chunk(place.chunk);
  // This checks that the buffer lies inside it.
  static_cast<void>(Imports::find_in(whole, extents.piece(Part::data)));
  return {whole.data, [&imports, place] { return imports.descriptor_of(place.chunk); },
          whole.bytes};
}

std::unique_ptr<Window> open_window(int device, std::size_t bytes) {
  return device < 0 ? open_host_window(bytes) : open_gpu_window(device, bytes);
}

}  // namespace baton::detail
