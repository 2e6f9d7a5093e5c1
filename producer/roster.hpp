#pragma once

#include <optional>
#include <vector>

#include "producer/repairs.hpp"
#include "shared/seat.hpp"

namespace baton::detail {

/// The owner's view of the consumers' seats. It admits processes, asks the kernel whether they
/// live, and frees a seat once its process can no longer write to the pool. Not thread-safe.
class Roster {
 public:
  Roster(Seat& owner, Repairs& repairs);

  void review(Instant now);
  /// Whether another process may still have the pool open.
  [[nodiscard]] bool has_importers() const;

 private:
  struct Tenant {
    ProcessId process;
    ExitWatch exit;
    bool ended = false;  ///< Its slots have been taken over.
    std::optional<Instant> let_go_at = std::nullopt;
  };

  void admit(std::uint8_t seat);
  void check(std::uint8_t seat, Instant now, bool test_lock);
  void end(std::uint8_t seat, SeatState state);
  void vacate(std::uint8_t seat);

  Seat& owner_;
  const Layout& layout_;
  Repairs& repairs_;
  std::vector<std::optional<Tenant>> tenants_;
  /// Processes that left their seat, and may yet die and leave the driver's files behind.
  std::vector<Tenant> departed_;
  Ticker lock_test_{std::chrono::milliseconds{40}};
};

}  // namespace baton::detail
