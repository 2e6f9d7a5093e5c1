#include "shared/protocol/lane_reader.hpp"

#include <algorithm>
#include <bitset>

#include "shared/util/step.hpp"

namespace baton::detail {

bool LaneReader::look(std::size_t wanted) {
  skip_taken();
  if (ready() < wanted) {
    step("look");
    if (const std::uint64_t changes = states_.lane(lane_).changes.load();
        changes != changes_seen_) {
      changes_seen_ = changes;
      scan();
    }
    promote_passed();
    skip_taken();
  }
  return ready() != 0;
}

Slots LaneReader::claim(std::size_t most, SlotWord held) {
  claimed_.clear();
  for (; claimed_.size() < most && next_ready_ < ready_.size(); ++next_ready_) {
    const Entry& entry = ready_[next_ready_];
    if (states_.claim(entry.slot, entry.word, held)) {
      claimed_.push_back(entry.slot);
    }
  }
  states_.unlist(lane_, claimed_);
  return claimed_;
}

void LaneReader::forget() {
  ready_.clear();
  next_ready_ = 0;
  changes_seen_ = 0;
}

void LaneReader::scan() {
  ready_.clear();
  next_ready_ = 0;
  pending_.clear();
  const std::uint64_t published = states_.lane(lane_).published.load();
  states_.for_each_listed(lane_, [&](std::uint32_t slot) {
    step("scan");
    const SlotWord word = states_.word(slot);
    const std::uint64_t ticket = states_.ticket(slot);
    if (word.lane() == lane_ && ticket < published) {
      pending_.push_back({ticket, word, slot});
    }
  });
  if (!std::ranges::is_sorted(pending_, {}, &Entry::ticket)) {
    std::ranges::sort(pending_, {}, &Entry::ticket);
  }
  groups_.clear();
  for (const Entry& entry : pending_) {
    if (groups_.empty() || groups_.back().word != entry.word) {
      groups_.push_back({0, entry.word, false});
    }
    ++groups_.back().size;
  }
}

void LaneReader::promote_passed() {
  // Query the newest fence first. In the other order, a stream's earlier fence could be seen
  // pending and its later one passed, and the later jobs would overtake.
  bool any = false;
  std::size_t end = pending_.size();
  for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
    const auto members = std::span{pending_}.subspan(end -= group->size, group->size);
    group->passed = fence_passed_(group->word);
    // If the monitor has taken all of a group's slots away, its fence may never pass. Treat it as
    // passed, and `skip_taken` then drops the entries.
    if (!group->passed && std::ranges::none_of(members, [&](auto& entry) {
          return states_.word(entry.slot) == entry.word;
        })) {
      if (has_died_) {
        changes_seen_ = 0;  // Scan again: they may be back in the queue, marked as lost.
        return;
      }
      group->passed = true;
    }
    any = any || group->passed;
  }
  if (!any) {
    return;
  }
  if (has_died_) {
    hold_back_overtakers();
  }
  std::size_t read = 0;
  std::size_t kept = 0;
  for (const Group& group : groups_) {
    for (const std::size_t last = read + group.size; read < last; ++read) {
      if (group.passed) {
        ready_.push_back(pending_[read]);
      } else {
        pending_[kept++] = pending_[read];
      }
    }
  }
  pending_.resize(kept);
  std::erase_if(groups_, [](const Group& group) { return group.passed; });
}

void LaneReader::hold_back_overtakers() {
  std::bitset<monitor_index + 1>
      waiting;  // By the producer's peer index: an earlier job is pending.
  std::vector<PeerIndex> overtaken;
  std::size_t first = 0;
  for (Group& group : groups_) {
    const PeerIndex origin =
        states_.layout().marks[pending_[first].slot].origin.load() & monitor_index;
    first += group.size;
    if (!group.passed) {
      if (!waiting[origin] || group.word.peer == monitor_index) {
        overtaken.push_back(group.word.peer);
      }
      waiting.set(origin);
      continue;
    }
    if (!waiting[origin] && std::ranges::any_of(std::exchange(overtaken, {}), has_died_)) {
      waiting.set();
    }
    group.passed = !waiting[origin];
  }
}

void LaneReader::skip_taken() {
  while (next_ready_ < ready_.size() &&
         states_.word(ready_[next_ready_].slot) != ready_[next_ready_].word) {
    ++next_ready_;
  }
}

}  // namespace baton::detail
