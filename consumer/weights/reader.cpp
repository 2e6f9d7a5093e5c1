#include <baton/support/fail.hpp>
#include <baton/weights_reader.hpp>
#include <cstring>
#include <set>

#include "consumer/weights/differences.hpp"
#include "consumer/weights/follower.hpp"
#include "shared/peer/lease/named_tensors.hpp"

namespace baton {

namespace detail {

/// A version, and the window that shows it.
struct MappedVersion {
  [[nodiscard]] SampleView view() const { return SampleView{lease.address(0)}; }

  RawLease lease;  ///< Ends after the window, which waits for the work that reads through it.
  std::unique_ptr<Window> window;
  std::size_t window_bytes = 0;
  int device = -1;
  std::vector<NamedTensor> tensors;
};

}  // namespace detail

using namespace detail;

namespace {

std::vector<NamedTensor> sorted_tensors(const RawLease& version) {
  std::vector<NamedTensor> tensors = SampleView{version.address(0)}.tensors();
  std::ranges::sort(tensors, {}, &NamedTensor::name);
  return tensors;
}

/// Leaves out each name that `others` lack, if it is tied to one that they have. A checkpoint names
/// a tied tensor once, and a trainer twice.
std::vector<NamedTensor> without_aliases(std::vector<NamedTensor> tensors,
                                         std::span<const NamedTensor> others) {
  const auto is_common = [&](const NamedTensor& named) {
    return std::ranges::binary_search(others, named.name, {}, &NamedTensor::name);
  };
  std::set<std::size_t> common_places;
  for (const NamedTensor& named : tensors) {
    if (is_common(named) && named.tensor.bytes() != 0) {
      common_places.insert(named.offset);
    }
  }
  std::erase_if(tensors, [&](const NamedTensor& named) {
    return !is_common(named) && named.tensor.bytes() != 0 && common_places.contains(named.offset);
  });
  return tensors;
}

/// Throws `incompatible` unless the version can take the place of the mapped one. Returns its
/// tensors if their names differ.
std::optional<std::vector<NamedTensor>> require_same_places(const MappedVersion& mapped,
                                                            const RawLease& version,
                                                            std::size_t chunk_bytes) {
  const auto refuse = [&](const auto&... reason) {
    fail(ErrorCode::incompatible, "version ", SampleView{version.address(0)}.tag(), " of \"",
         version.peer()->segment().name(), "\" cannot take the place of the bound one, as ",
         reason...);
  };
  if (version.peer()->mapping().gpu() != mapped.device) {
    refuse("it is on another device; bind again");
  }
  if (chunk_bytes > mapped.window_bytes) {
    const std::string listed = list_differences(mapped.tensors, sorted_tensors(version));
    refuse("it has outgrown the addresses that were reserved; bind again", listed);
  }
  // Comparing the descriptions as bytes saves decoding thousands of them.
  const auto ours = descriptions_of(mapped.lease.address(0));
  const auto theirs = descriptions_of(version.address(0));
  if (ours.size() == theirs.size() && std::memcmp(ours.data(), theirs.data(), ours.size()) == 0) {
    return std::nullopt;
  }
  std::vector<NamedTensor> tensors = sorted_tensors(version);
  const auto before = without_aliases(mapped.tensors, tensors);
  const auto after = without_aliases(tensors, mapped.tensors);
  if (const std::string listed = list_differences(before, after); !listed.empty()) {
    refuse("it differs:", listed);
  }
  const auto place = [](const NamedTensor& named) { return std::tie(named.offset, named.tensor); };
  if (!std::ranges::equal(before, after, {}, place, place)) {
    refuse("its tensors are tied differently; bind again");
  }
  return tensors;
}

/// Shows the version in the window, and lets go of the one before.
void show(MappedVersion& mapped, RawLease& version, const WholeChunk& chunk) {
  chunk.show_in(*mapped.window);
  mapped.lease = std::move(version);
}

}  // namespace

std::uint64_t WeightsVersion::number() const { return mapped_->view().tag(); }

int WeightsVersion::device() const { return mapped_->device; }

std::span<const NamedTensor> WeightsVersion::tensors() const { return mapped_->tensors; }

std::span<const std::byte> WeightsVersion::note() const { return mapped_->view().user_bytes(); }

std::size_t WeightsVersion::bytes() const { return mapped_->view().capacity(); }

const std::byte* WeightsVersion::data() const { return mapped_->window->data(); }

const NamedTensor& WeightsVersion::tensor(std::string_view name) const {
  const auto found =
      std::ranges::lower_bound(mapped_->tensors, name, std::less{}, &NamedTensor::name);
  if (found == mapped_->tensors.end() || found->name != name) {
    fail(ErrorCode::invalid_argument, "the weights have no tensor named \"", printable(name), '"');
  }
  return *found;
}

void WeightsVersion::require_tensors(std::span<const NamedTensor> expected) const {
  if (const std::string listed = list_differences(expected, tensors()); !listed.empty()) {
    fail(ErrorCode::incompatible, "the weights \"", mapped_->lease.peer()->segment().name(),
         "\" do not fit the model:", listed);
  }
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
  if (!wait(timeout)) {
    return Status::timed_out;
  }
  RawLease& newest = follower().newest();
  const WholeChunk chunk{newest};
  auto mapped = make_process_bound<MappedVersion>();
  mapped->device = newest.peer()->mapping().gpu();
  mapped->tensors = sorted_tensors(newest);
  // The tensors stay as they are, but the bytes without a name that follow them may grow.
  mapped->window_bytes = 2 * chunk.bytes() + (std::size_t{64} << 20);
  mapped->window = open_window(mapped->device, mapped->window_bytes);
  show(*mapped, newest, chunk);
  return WeightsVersion{std::move(mapped)};
}

bool WeightsReader::refresh(WeightsVersion& version, Timeout timeout) {
  if (!wait(timeout)) {
    return false;
  }
  MappedVersion& mapped = *version.mapped_;
  RawLease& newest = follower().newest();
  const WholeChunk chunk{newest};
  auto renamed = require_same_places(mapped, newest, chunk.bytes());
  show(mapped, newest, chunk);
  if (renamed) {
    mapped.tensors = std::move(*renamed);
  }
  return true;
}

bool WeightsReader::publisher_is_alive() const { return follower().publisher_is_alive(); }

}  // namespace baton
