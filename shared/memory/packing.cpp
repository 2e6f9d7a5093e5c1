#include <algorithm>
#include <baton/packing.hpp>
#include <baton/stash.hpp>
#include <baton/support/fail.hpp>
#include <map>
#include <tuple>

#include "shared/backend/strided_copy.hpp"
#include "shared/memory/overlap.hpp"
#include "shared/protocol/layout.hpp"

namespace baton {

using namespace detail;

namespace {

std::int64_t address_of(const ArraySource& source) {
  return reinterpret_cast<std::intptr_t>(source.location.data);
}

/// Gives the view row-major strides. Returns whether any element has moved.
bool make_row_major(StridedView& view) {
  bool moved = false;
  std::int64_t bytes = view.item;
  for (std::size_t axis = view.shape.size(); axis-- > 0;) {
    moved = (std::exchange(view.strides[axis], bytes) != bytes && view.shape[axis] > 1) || moved;
    if (__builtin_mul_overflow(bytes, view.shape[axis], &bytes)) {
      fail(ErrorCode::invalid_argument, "the array's size does not fit 64 bits");
    }
  }
  return moved;
}

bool is_empty(const ArraySource& source) { return std::ranges::count(source.shape, 0) != 0; }

/// Sorts the sources into groups that each get one block, in the order of their first arrays.
std::vector<ViewGroup> group(std::span<const ArraySource> sources) {
  std::vector<ViewGroup> groups;
  // Arrays can share a block only if they are on the same device. Those that start between two
  // elements, as in a mapped file, share only with arrays that are misaligned in the same way.
  std::map<std::tuple<int, std::int64_t, std::int64_t>, std::vector<StridedView>> may_overlap;
  for (std::size_t index = 0; index < sources.size(); ++index) {
    const ArraySource& source = sources[index];
    const auto item = static_cast<std::int64_t>(source.item_bytes);
    const std::int64_t skew = address_of(source) % item;
    StridedView view{index, address_of(source) - skew, item, source.shape, source.strides};
    if (!source.keeps_layout) {
      const bool moved = make_row_major(view);
      groups.push_back({{std::move(view)}, moved});
    } else if (is_empty(source)) {
      groups.push_back({{std::move(view)}});
    } else if (sources.size() == 1) {
      const bool moved = close_gaps(view);
      groups.emplace_back(ViewGroup{{}, moved}).views.push_back(std::move(view));
    } else {
      may_overlap[{source.location.device, skew, skew == 0 ? 0 : item}].push_back(std::move(view));
    }
  }
  for (auto& [kind, views] : may_overlap) {
    std::ranges::move(group_views(std::move(views)), std::back_inserter(groups));
  }
  for (ViewGroup& each : groups) {
    std::ranges::sort(each.views, {}, &StridedView::index);
  }
  std::ranges::sort(groups, {}, [](const ViewGroup& each) { return each.views.front().index; });
  return groups;
}

}  // namespace

Packing::Packing(std::vector<ArraySource> sources)
    : sources_{std::move(sources)}, arrays_(sources_.size()) {
  for (ViewGroup& each : group(sources_)) {
    std::int64_t first = INT64_MAX;
    std::int64_t end = 0;
    std::int64_t alignment = 1;
    for (const StridedView& view : each.views) {
      first = std::min(first, view.start);
      end = std::max(end, view.start + view.span());
      alignment = each.views.size() == 1 ? 1 : std::max(alignment, view.item);
    }
    Contents& contents = contents_.emplace_back();
    contents.padding = static_cast<std::size_t>(first % alignment);
    first -= first % alignment;
    const ArraySource& leader = sources_[each.views.front().index];
    Block block{.arrays = each.views.size()};
    if (!is_empty(leader)) {
      block.offset = round_up(bytes_, limits::slot_alignment);
      block.bytes = static_cast<std::size_t>(end - first);
      block.source =
          each.moved ? nullptr : leader.location.data + (first - each.views.front().start);
      bytes_ = block.offset + block.bytes;
    }
    for (StridedView& view : each.views) {
      contents.arrays.push_back(view.index);
      arrays_[view.index] = {blocks_.size(), static_cast<std::size_t>(view.start - first),
                             std::move(view.strides)};
    }
    blocks_.push_back(block);
  }
}

void Packing::write(Location target, std::vector<Stream>& busy) const {
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    const Block& block = blocks_[index];
    const Contents& contents = contents_[index];
    const ArraySource& leader = sources_[contents.arrays.front()];
    const int device = leader.location.device;
    if (block.bytes == 0) {
      continue;
    }
    std::optional<DeviceStream> order;
    if (device >= 0 && leader.stream) {
      order = {device, *leader.stream};
      require_running(device, order->stream);
      if (device == target.device && std::ranges::count(busy, order->stream) == 0) {
        busy.push_back(order->stream);
      }
    }
    const Location place{target.data + block.offset, target.device};
    if (block.source != nullptr) {
      copy_bytes({place.data + contents.padding, place.device},
                 {const_cast<std::byte*>(block.source) + contents.padding, device},
                 block.bytes - contents.padding, order);
    } else if (device == target.device) {
      write_arrays(contents, place, leader.stream);
    } else {
      // The gaps are closed on the array's own side, so that one dense copy crosses the bus.
      const Stash dense{block.bytes, device};
      write_arrays(contents, {dense.data(), device}, leader.stream);
      copy_bytes(place, {dense.data(), device}, block.bytes, order);
    }
  }
}

void Packing::write_arrays(const Contents& contents, Location target,
                           std::optional<Stream> stream) const {
  for (const std::size_t index : contents.arrays) {
    const ArraySource& array = sources_[index];
    const StridedCopy copy =
        plan_copy(target.data + arrays_[index].offset, arrays_[index].strides, array.location.data,
                  array.strides, array.shape, array.item_bytes);
    if (target.device < 0) {
      copy_on_host(copy);
    } else if (stream) {
      copy_on_gpu(copy, target.device, *stream);
    } else {
      copy_on_gpu(copy, target.device, side_stream(target.device));
      synchronize(target.device, side_stream(target.device));
    }
  }
}

bool copy_bytes(Location target, Location source, std::size_t bytes,
                std::optional<DeviceStream> order) {
  if (bytes == 0) {
    return false;
  }
  const int gpu = std::max(target.device, source.device);
  if (gpu < 0) {
    copy_on_host(plan_copy(target.data, {}, source.data, {}, {}, bytes));
    return false;
  }
  const auto [device, stream] = order ? *order : DeviceStream{gpu, side_stream(gpu)};
  copy_async(target.data, source.data, bytes, device, stream);
  if (order && target.device == source.device) {
    return true;
  }
  synchronize(device, stream);
  return false;
}

void require_running(int device, Stream stream) {
  if (is_capturing(device, stream)) {
    fail(ErrorCode::misuse,
         "the current stream is being captured into a graph, so no copy can run on it; make this "
         "call before or after the capture");
  }
}

}  // namespace baton
