#pragma once

#include "shared/backend.hpp"

namespace baton::detail {

/// The event of a host channel: a count, in shared memory, of the busy streams that it waits for.
class HostEvent final : public Event, public std::enable_shared_from_this<HostEvent> {
 public:
  explicit HostEvent(EventRecord& record) : pending{record.host_pending} {}
  [[nodiscard]] bool passed() const override { return pending.load() == 0; }

  SmallCounter& pending;
};

}  // namespace baton::detail
