#include "shared/backend/strided_copy.hpp"

#include <sched.h>

#include <algorithm>
#include <baton/packing.hpp>
#include <baton/support/fail.hpp>
#include <baton/support/scope_exit.hpp>
#include <cstring>
#include <thread>
#include <vector>

namespace baton::detail {

namespace {

using Axis = StridedCopy::Axis;

template <std::size_t Bytes>
void copy_items(std::byte* target, const std::byte* source, Axis axis) {
  for (std::int64_t at = 0; at < axis.extent; ++at) {
    std::memcpy(target + at * axis.target_stride, source + at * axis.source_stride, Bytes);
  }
}

void copy_axes(std::byte* target, const std::byte* source, std::span<const Axis> axes,
               std::int64_t run_bytes) {
  if (axes.empty()) {
    std::memcpy(target, source, static_cast<std::size_t>(run_bytes));
    return;
  }
  const Axis outer = axes.back();
  switch (axes.size() == 1 ? run_bytes : 0) {
    case 1:
      return copy_items<1>(target, source, outer);
    case 2:
      return copy_items<2>(target, source, outer);
    case 4:
      return copy_items<4>(target, source, outer);
    case 8:
      return copy_items<8>(target, source, outer);
    default:
      for (std::int64_t at = 0; at < outer.extent; ++at) {
        copy_axes(target + at * outer.target_stride, source + at * outer.source_stride,
                  axes.first(axes.size() - 1), run_bytes);
      }
  }
}

/// Copies one of `parts` slices of the outermost axis, or of the only run.
void copy_part(StridedCopy copy, std::int64_t part, std::int64_t parts) {
  const Axis cut = copy.rank == 0 ? Axis{copy.run_bytes, 1, 1} : copy.axes[copy.rank - 1];
  const std::int64_t first = cut.extent * part / parts;
  (copy.rank == 0 ? copy.run_bytes : copy.axes[copy.rank - 1].extent) =
      cut.extent * (part + 1) / parts - first;
  copy_axes(copy.target + first * cut.target_stride, copy.source + first * cut.source_stride,
            std::span{copy.axes}.first(copy.rank), copy.run_bytes);
}

std::int64_t threads_for(std::int64_t bytes, std::int64_t sharers) {
  // A thread pays for its start only with `least_bytes` to copy, and `most_threads` fill the bus.
  constexpr std::int64_t least_bytes = 2 << 20;
  constexpr std::int64_t most_threads = 8;
  cpu_set_t cores;
  if (bytes < 2 * least_bytes || sched_getaffinity(0, sizeof(cores), &cores) != 0) {
    return 1;
  }
  return std::min<std::int64_t>(
      {bytes / least_bytes, most_threads, std::max<std::int64_t>(CPU_COUNT(&cores) / sharers, 1)});
}

}  // namespace

StridedCopy plan_copy(std::byte* target, std::span<const std::int64_t> target_strides,
                      const std::byte* source, std::span<const std::int64_t> source_strides,
                      std::span<const std::int64_t> shape, std::size_t item_bytes) {
  std::vector<Axis> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && target_strides[axis] != 0) {
      axes.push_back({shape[axis], target_strides[axis], source_strides[axis]});
    }
  }
  if (axes.size() >= StridedCopy::most_axes) {
    fail(ErrorCode::invalid_argument, "an array with ", axes.size(),
         " dimensions of two or more elements is too large to copy");
  }
  std::ranges::sort(axes, {}, &Axis::target_stride);
  StridedCopy copy{target, source, static_cast<std::int64_t>(item_bytes), 0, {}};
  for (const Axis& axis : axes) {
    const Axis inner = copy.rank == 0 ? Axis{copy.run_bytes, 1, 1} : copy.axes[copy.rank - 1];
    if (axis.target_stride == inner.extent * inner.target_stride &&
        axis.source_stride == inner.extent * inner.source_stride) {
      (copy.rank == 0 ? copy.run_bytes : copy.axes[copy.rank - 1].extent) *= axis.extent;
    } else {
      copy.axes[copy.rank++] = axis;
    }
  }
  return copy;
}

void copy_in_parts(std::int64_t bytes, const CopyPart& copy, std::int64_t sharers) {
  const std::int64_t parts = threads_for(bytes, sharers);
  // Not std::jthread, whose ABI differs in the older g++ that may compile a program's CUDA files.
  std::vector<std::thread> threads;
  const ScopeExit join{[&] { std::ranges::for_each(threads, &std::thread::join); }};
  for (std::int64_t part = 1; part < parts; ++part) {
    try {
      threads.emplace_back([&copy, part, parts] { copy(part, parts); });
    } catch (const std::system_error&) {
      copy(part, parts);  // No more threads can be started, so copy it here.
    }
  }
  copy(0, parts);
}

void copy_on_host(const StridedCopy& copy) {
  std::int64_t bytes = copy.run_bytes;
  for (const Axis& axis : std::span{copy.axes}.first(copy.rank)) {
    bytes *= axis.extent;
  }
  copy_in_parts(bytes,
                [&copy](std::int64_t part, std::int64_t parts) { copy_part(copy, part, parts); });
}

}  // namespace baton::detail

void baton::stack_rows(std::byte* target, std::span<const std::byte* const> rows,
                       std::size_t row_bytes, std::size_t sharers) {
  const auto copy = [&](std::size_t part, std::size_t parts) {
    for (std::size_t row = rows.size() * part / parts; row < rows.size() * (part + 1) / parts;
         ++row) {
      std::memcpy(target + row * row_bytes, rows[row], row_bytes);
    }
  };
  detail::copy_in_parts(static_cast<std::int64_t>(rows.size() * row_bytes), copy,
                        static_cast<std::int64_t>(std::max<std::size_t>(sharers, 1)));
}
