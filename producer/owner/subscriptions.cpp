#include "producer/owner/subscriptions.hpp"

#include <algorithm>
#include <baton/support/fail.hpp>
#include <numeric>

#include "shared/peer/routing/broadcast.hpp"

namespace baton::detail {

std::size_t Subscriptions::find_place(const PeerRequest& request) const {
  const std::string name = load_text(request.group);
  for (std::size_t index = 0; index < groups_.size() && !name.empty(); ++index) {
    const SubscriptionRecord& record = layout_.subscriptions[index];
    if (groups_[index].members != 0 && record.group.load() == name) {
      if ((record.latest.load() != 0) != (request.latest != 0)) {
        fail(ErrorCode::invalid_argument, "the members of group \"", name,
             "\" must choose the same delivery");
      }
      return index;
    }
  }
  const auto* unused = std::ranges::find(groups_, 0U, &Group::members);
  if (unused == groups_.end()) {
    fail(ErrorCode::channel_full, "it has ", groups_.size(),
         " subscriptions already; share one by naming a group");
  }
  return static_cast<std::size_t>(unused - groups_.begin());
}

std::size_t Subscriptions::join(const PeerRequest& request) {
  const std::size_t index = find_place(request);
  Group& group = groups_[index];
  // A `latest` group reserves the slots that its members may hold, and one more for the newest
  // buffer to wait in. The retained buffer, if there is one, serves as that.
  const std::size_t waiting = group.members == 0 && layout_.config().retain == 0 ? 1 : 0;
  const std::size_t needed = request.latest != 0 ? request.max_held + waiting : 0;
  const std::size_t reserved =
      std::transform_reduce(groups_.begin(), groups_.end(), needed, std::plus{},
                            [](const Group& other) { return other.reserved; });
  if (const std::size_t least = reserved + (layout_.config().retain != 0 ? 2 : 1);
      needed != 0 && least > layout_.most_slots()) {
    fail(ErrorCode::channel_full,
         "so that `latest` subscribers never slow the producer, the channel needs ", least,
         " slots, and has ", layout_.most_slots(), "; raise slots, or lower max_held");
  }
  if (group.members == 0) {
    owner_.segment().use_subscriptions(index + 1);
    start(index, request);
  }
  ++group.members;
  group.reserved += needed;
  return index;
}

void Subscriptions::start(std::size_t index, const PeerRequest& request) {
  drop_queued(index, Clock::now());
  SubscriptionRecord& record = layout_.subscriptions[index];
  record.group.store(request.group);
  record.latest.store(request.latest);
  for (Counter* counter : {&record.missed, &record.missed_reported, &record.taken_up_to}) {
    counter->store(0);
  }
  // Set the bit, then read the sequence. A publisher takes its sequence and then reads the bits, so
  // every buffer from `sequence` on reaches this group.
  layout_.header.subscriptions.add(index);
  const std::uint64_t sequence = layout_.header.submitted.load();
  const auto before = memberless_.extract(load_text(request.group));
  Group& group = groups_[index];
  group = {.history = before ? before.mapped() : History{sequence}, .first_sequence = sequence};
  const History past = group.history;
  const std::uint64_t owed = sequence - past.first_sequence + past.extra;
  record.missed.fetch_add(owed - std::min(owed, past.read));
  record.missed_reported.store(past.missed_reported);
  deliver_retained(index);
}

void Subscriptions::leave(std::size_t index, const PeerRequest& request, std::uint64_t read) {
  // Far more group names than a service needs. It bounds the memory if a program makes up a new
  // name each time.
  constexpr std::size_t most_remembered = 4096;
  Group& group = groups_.at(index);
  group.reserved -= request.latest != 0 ? request.max_held : 0;
  group.history.read += read;
  if (--group.members != 0) {
    return;
  }
  if (const std::string name = load_text(request.group); !name.empty()) {
    if (memberless_.size() == most_remembered) {
      memberless_.erase(std::ranges::min_element(
          memberless_, {}, [](const auto& entry) { return entry.second.taken_up_to; }));
    }
    const SubscriptionRecord& record = layout_.subscriptions[index];
    group.history.missed_reported = record.missed_reported.load();
    group.history.taken_up_to = std::max(group.history.taken_up_to, record.taken_up_to.load());
    memberless_[name] = group.history;
  }
  group = {};
  layout_.header.subscriptions.remove(index);
}

void Subscriptions::poll(Instant now) {
  for (std::size_t index = 0; index < layout_.subscriptions_used(); ++index) {
    groups_[index].members == 0 ? drop_queued(index, now) : deliver_retained(index);
  }
}

void Subscriptions::drop_queued(std::size_t index, Instant now) {
  for (const auto& queued : SlotStates{layout_, index}.resting({SlotState::queued})) {
    drop_delivery(owner_, index, queued, now, false);
  }
}

void Subscriptions::deliver_retained(std::size_t index) {
  Group& group = groups_[index];
  if (layout_.config().retain == 0 || group.owed_from >= group.first_sequence) {
    return;
  }
  // A buffer that was still being published when the group began may only show in a later round.
  const auto newest = newest_published(owner_, owner_.states().resting({SlotState::published}));
  if (newest && newest->ticket >= group.owed_from &&
      (newest->ticket >= group.first_sequence || repairs_.deliver_late(*newest, index))) {
    group.owed_from = newest->ticket + 1;
    if (newest->ticket < std::max(group.history.first_sequence, group.history.taken_up_to)) {
      ++group.history.extra;
    } else if (newest->ticket < group.first_sequence) {
      // It was published while the group had no member, and is not missed after all.
      layout_.subscriptions[index].missed.fetch_sub(1);
    }
  }
}

}  // namespace baton::detail
