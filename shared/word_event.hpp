#pragma once

#include "shared/backend.hpp"

namespace baton::detail {

/// An event that is two counts in the segment, so that asking needs no CUDA. The recorder raises
/// `recorded`, and its stream then brings `finished` up to that.
class WordEvent : public Event {
 public:
  explicit WordEvent(EventRecord& words) : record{words} {}

  [[nodiscard]] bool passed() const final {
    const std::uint32_t recorded = record.recorded.load();
    return static_cast<std::int32_t>(record.finished.load() - recorded) >= 0;
  }

  /// For the owner: forgets what the seat's last process left unfinished.
  static void reset(EventRecord& record) { record.finished.store(record.recorded.load()); }

  EventRecord& record;
};

}  // namespace baton::detail
