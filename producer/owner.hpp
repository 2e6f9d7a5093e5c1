#pragma once

#include <baton/producer.hpp>
#include <mutex>

#include "producer/founding.hpp"
#include "producer/warden.hpp"
#include "shared/patience.hpp"

namespace baton::detail {

/// What a Producer does, in terms of holds.
class Owner {
 public:
  Owner(std::string_view name, const ChannelOptions& options);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner();

  Maybe<Hold> acquire(Stream stream, std::size_t most, Timeout timeout);
  void submit(Hold& hold);
  Maybe<Hold> collect(Stream stream, std::size_t most, Timeout timeout);
  std::size_t close(Timeout drain_timeout);
  bool wait_for_consumers(std::size_t count, Timeout timeout);

  [[nodiscard]] Seat& seat() const { return *seat_; }
  [[nodiscard]] const Ledger& ledger() const { return *ledger_; }
  [[nodiscard]] Timeout drain_timeout() const { return drain_timeout_; }

 private:
  void reset_job(std::uint32_t slot) const;
  void drain(Timeout timeout);
  void note_collector();
  [[nodiscard]] bool must_collect_first(const Patience& patience);

  bool results_;
  bool notify_systemd_;
  Timeout job_deadline_;
  Timeout drain_timeout_;
  int exceptions_at_birth_ = std::uncaught_exceptions();
  std::shared_ptr<Seat> seat_;
  Header& header_;
  std::shared_ptr<Ledger> ledger_;
  Warden warden_;
  NameClaim name_;

  std::mutex free_mutex_;
  LaneReader free_;
  std::mutex close_mutex_;
  std::atomic<bool> closing_{false};
  std::mutex collector_mutex_;
  std::weak_ptr<const void> collector_;  ///< Lives as long as the thread that collected last.
};

}  // namespace baton::detail
