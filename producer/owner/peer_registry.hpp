#pragma once

#include <optional>
#include <vector>

#include "producer/jobs/result_queue.hpp"
#include "producer/owner/attach_server.hpp"
#include "producer/owner/subscriptions.hpp"

namespace baton::detail {

/// The owner's view of its peers' seats. It admits processes, asks the kernel whether they live,
/// and frees a seat once its process can no longer write to the pool. Not thread-safe.
class Roster {
 public:
  Roster(Seat& owner, bool owner_produces, Door& door, Repairs& repairs,
         Subscriptions& subscriptions);

  void review(Instant now);
  /// Whether another process may still have the pool open.
  [[nodiscard]] bool has_importers() const;

 private:
  struct Tenant {
    ProcessId process;
    SeatRequest request;
    Door::Watch watch;
    std::size_t place = 0;
    bool ended = false;  ///< Its slots have been taken over.
    std::optional<Instant> let_go_at = std::nullopt;
  };

  void admit(std::uint8_t seat);
  /// Returns the stage or subscription for the request. Throws the reason if it is refused.
  std::size_t grant(const SeatRequest& request);
  void check(std::uint8_t seat, Instant now, bool test_lock);
  /// Whether a process whose lock is free has only called exec, and is not part-way through
  /// exiting.
  [[nodiscard]] bool lives_on(std::uint8_t seat) const;
  /// Whether a child of its process, however early it was forked, has the driver's descriptors.
  bool driver_is_held(std::uint8_t seat);
  void end(std::uint8_t seat, SeatState state);
  /// Clears away a departed client's jobs, and says whether none is left that could come back.
  bool clear_results(std::uint8_t seat, Instant now);
  void vacate(std::uint8_t seat);
  [[nodiscard]] Lane& queue_of(const Tenant& tenant) const;
  [[nodiscard]] std::uint32_t count_producers() const;
  void publish_counts();
  void publish_ending();

  Seat& owner_;
  bool owner_produces_;
  const Layout& layout_;
  Door& door_;
  Repairs& repairs_;
  Subscriptions& subscriptions_;
  std::vector<std::optional<Tenant>> tenants_;
  std::size_t producers_gone_ = 0;
  bool one_gone_had_finished_ = false;
  Ticker lock_test_{std::chrono::milliseconds{40}};
};

}  // namespace baton::detail
