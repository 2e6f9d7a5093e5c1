#include "shared/memory/overlap.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

namespace baton::detail {

namespace {

using Views = std::vector<StridedView>;

struct Interval {
  std::int64_t first;
  std::int64_t end;
  std::size_t view;
};

struct Run {
  std::int64_t first;
  std::int64_t end;
  std::vector<std::size_t> views;
};

/// Joins the intervals that overlap.
std::vector<Run> join(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::first);
  std::vector<Run> runs;
  for (const Interval& interval : intervals) {
    if (runs.empty() || interval.first >= runs.back().end) {
      runs.push_back({interval.first, interval.end, {}});
    }
    runs.back().end = std::max(runs.back().end, interval.end);
    runs.back().views.push_back(interval.view);
  }
  return runs;
}

std::vector<Run> runs_in_memory(const Views& views) {
  std::vector<Interval> intervals;
  for (const StridedView& view : views) {
    intervals.push_back({view.start, view.start + view.span(), intervals.size()});
  }
  return join(std::move(intervals));
}

/// Treats memory as rows of `pitch` bytes, and returns the runs of columns that the views touch. A
/// run that wraps around the end of a row starts below zero.
std::vector<Run> runs_of_columns(const Views& views, std::int64_t pitch) {
  std::vector<Interval> intervals;
  for (const StridedView& view : views) {
    std::int64_t width = view.item;
    for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
      width += view.strides[axis] % pitch == 0 ? 0 : (view.shape[axis] - 1) * view.strides[axis];
    }
    intervals.push_back({view.start % pitch, view.start % pitch + width, intervals.size()});
  }
  std::vector<Run> runs = join(intervals);
  if (runs.back().end > pitch) {
    for (Interval& interval : intervals) {
      const std::int64_t back = interval.first >= runs.back().first ? pitch : 0;
      interval = {interval.first - back, interval.end - back, interval.view};
    }
    runs = join(intervals);
  }
  return runs;
}

/// Leaves out the columns that no view touches, and says whether there were any.
bool narrow_rows(Views& views, std::int64_t pitch, const Run& columns, std::int64_t alignment) {
  const std::int64_t origin = (columns.first + pitch) / alignment * alignment - pitch;
  const std::int64_t width = (columns.end - origin + alignment - 1) / alignment * alignment;
  if (width >= pitch) {
    return false;
  }
  for (StridedView& view : views) {
    const std::int64_t from_origin = view.start - origin + pitch;
    view.start = from_origin / pitch * width + from_origin % pitch;
    for (std::int64_t& stride : view.strides) {
      stride = stride % pitch == 0 ? stride / pitch * width : stride;
    }
  }
  return true;
}

/// Removes unused columns from the group's rows where it can. If the views lie in separate runs of
/// columns, it returns those runs, so that the group can be split.
std::optional<std::vector<Run>> split_or_narrow(ViewGroup& group) {
  const std::int64_t alignment = std::ranges::max(group.views, {}, &StridedView::item).item;
  const StridedView& widest = *std::ranges::max_element(group.views, {}, &StridedView::span);
  for (std::size_t axis = 0; axis < widest.shape.size();) {
    const std::int64_t pitch = widest.strides[axis];
    if (widest.shape[axis++] == 1 || pitch == 0 || pitch % alignment != 0) {
      continue;
    }
    std::vector<Run> columns = runs_of_columns(group.views, pitch);
    if (columns.size() > 1 && columns.back().end - columns.front().first <= pitch) {
      return columns;
    }
    if (columns.size() == 1 && narrow_rows(group.views, pitch, columns.front(), alignment)) {
      group.moved = true;
      axis = 0;
    }
  }
  return std::nullopt;
}

}  // namespace

std::int64_t StridedView::span() const {
  std::int64_t bytes = item;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    bytes += (shape[axis] - 1) * strides[axis];
  }
  return bytes;
}

bool close_gaps(StridedView& view) {
  std::int64_t elements_bytes = view.item;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] != 0 &&
        __builtin_mul_overflow(elements_bytes, view.shape[axis], &elements_bytes)) {
      return false;
    }
  }
  if (elements_bytes >= view.span()) {
    return false;
  }
  std::vector<std::size_t> axes(view.shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](std::size_t axis) { return view.strides[axis]; });
  std::vector<std::int64_t> dense(axes.size());
  std::int64_t bytes = view.item;
  for (const std::size_t axis : axes) {
    if (view.strides[axis] != 0) {
      dense[axis] = bytes;
      bytes *= view.shape[axis];
    }
  }
  view.strides = std::move(dense);
  return true;
}

std::vector<ViewGroup> group_views(std::vector<StridedView> views) {
  std::vector<ViewGroup> settled;
  std::vector<ViewGroup> open;
  if (!views.empty()) {
    open.push_back({std::move(views)});
  }
  while (!open.empty()) {
    ViewGroup group = std::move(open.back());
    open.pop_back();
    std::optional<std::vector<Run>> parts;
    if (group.views.size() == 1) {
      group.moved = close_gaps(group.views.front()) || group.moved;
    } else if (parts = runs_in_memory(group.views); parts->size() == 1) {
      parts = split_or_narrow(group);
    }
    if (!parts) {
      settled.push_back(std::move(group));
      continue;
    }
    for (const Run& part : *parts) {
      open.push_back({{}, group.moved});
      for (const std::size_t view : part.views) {
        open.back().views.push_back(std::move(group.views[view]));
      }
    }
  }
  return settled;
}

}  // namespace baton::detail
