#pragma once

#include <algorithm>

#include "shared/backend/backend.hpp"

namespace baton::detail {

/// An event that is only words in the segment, so that asking about it needs no CUDA.
class WordEvent : public Event {
 public:
  explicit WordEvent(EventRecord& record) : words{record.words} {}

  [[nodiscard]] bool passed() const final {
    return std::ranges::all_of(words, [](const WordPair& pair) {
      const std::uint32_t recorded = pair.recorded.load();
      return static_cast<std::int32_t>(pair.finished.load() - recorded) >= 0;
    });
  }

  /// For the owner: marks as finished whatever the peer record's previous process left pending.
  static void reset(EventRecord& record) {
    for (WordPair& pair : record.words) {
      pair.finished.store(pair.recorded.load());
    }
  }

  std::span<WordPair> words;
  unsigned long long first_stream =
      0;  ///< On a GPU, the id of the stream that writes the first pair.
};

/// Gives a kind of Device its calls for making and opening such events.
template <class Base, class Made = WordEvent>
class WordEvents : public Base {
 public:
  using Base::Base;

  std::shared_ptr<Event> create_event(EventRecord& record) final {
    WordEvent::reset(record);
    return open_event(record, {});
  }

  std::shared_ptr<Event> open_event(EventRecord& record, const IpcHandle& /*handle*/) final {
    return std::make_shared<Made>(record);
  }
};

}  // namespace baton::detail
