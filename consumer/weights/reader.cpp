#include <baton/support/fail.hpp>
#include <baton/weights_reader.hpp>

#include "consumer/weights/follower.hpp"
#include "shared/backend/window.hpp"

namespace baton {

namespace detail {

/// A version, and the window that shows it.
struct MappedVersion {
  [[nodiscard]] SampleView view() const { return SampleView{lease.address(0)}; }

  RawLease lease;  ///< Ends after the window, which waits for the work that reads through it.
  std::unique_ptr<Window> window;
  int device = -1;
  std::uint64_t number = 0;
  std::size_t bytes = 0;
  std::vector<NamedTensor> tensors;
};

}  // namespace detail

using namespace detail;

namespace {

Window::Chunk chunk_of(const RawLease& version) {
  Peer& peer = *version.peer();
  const Extents extents{peer.layout(), version.slots().front()};
  const Place place = extents.piece(Part::data).place;
  if (!extents.has(Part::data) || place.offset != 0) {
    fail(ErrorCode::incompatible, "channel \"", peer.segment().name(),
         "\" has a buffer that no publisher of weights wrote");
  }
  Imports& imports = peer.mapping().imports();
  const Device::Extent whole = imports.find_chunk(place.chunk);
  // This checks that the version lies inside it.
  static_cast<void>(Imports::find_in(whole, extents.piece(Part::data)));
  return {whole.data, [&imports, place] { return imports.descriptor_of(place.chunk); },
          whole.bytes};
}

std::vector<NamedTensor> sorted_tensors(const RawLease& version) {
  std::vector<NamedTensor> tensors = SampleView{version.address(0)}.tensors();
  std::ranges::sort(tensors, {}, &NamedTensor::name);
  return tensors;
}

/// Shows the version in the window, and lets go of the one before.
void show(MappedVersion& mapped, RawLease& version, const Window::Chunk& chunk) {
  mapped.window->show(chunk);
  mapped.lease = std::move(version);
  mapped.number = mapped.view().tag();
  mapped.bytes = mapped.view().capacity();
}

}  // namespace

std::uint64_t WeightsVersion::number() const { return mapped_->number; }

int WeightsVersion::device() const { return mapped_->device; }

std::span<const NamedTensor> WeightsVersion::tensors() const { return mapped_->tensors; }

std::span<const std::byte> WeightsVersion::note() const { return mapped_->view().user_bytes(); }

std::size_t WeightsVersion::bytes() const { return mapped_->bytes; }

const std::byte* WeightsVersion::data() const { return mapped_->window->data(); }

const NamedTensor& WeightsVersion::tensor(std::string_view name) const {
  const auto found =
      std::ranges::lower_bound(mapped_->tensors, name, std::less{}, &NamedTensor::name);
  if (found == mapped_->tensors.end() || found->name != name) {
    fail(ErrorCode::invalid_argument, "the weights have no tensor named \"", printable(name), '"');
  }
  return *found;
}

WeightsReader::WeightsReader(std::string_view name, std::string socket)
    : follower_{make_process_bound<Follower>(name, std::move(socket))} {}

Follower& WeightsReader::follower() const {
  if (!follower_) {
    fail(ErrorCode::misuse, "the reader of weights was moved from");
  }
  return *follower_;
}

bool WeightsReader::wait(Timeout timeout) { return follower().wait(timeout); }

Maybe<WeightsVersion> WeightsReader::receive(Timeout timeout) {
  auto mapped = make_process_bound<MappedVersion>();
  const bool taken = follower().take(timeout, [&](RawLease& version) {
    const Window::Chunk chunk = chunk_of(version);
    mapped->device = version.peer()->mapping().gpu();
    mapped->tensors = sorted_tensors(version);
    mapped->window = mapped->device < 0 ? open_host_window(chunk.bytes)
                                        : open_gpu_window(mapped->device, chunk.bytes);
    show(*mapped, version, chunk);
  });
  if (!taken) {
    return Status::timed_out;
  }
  return WeightsVersion{std::move(mapped)};
}

bool WeightsReader::publisher_is_alive() const { return follower().publisher_is_alive(); }

}  // namespace baton
