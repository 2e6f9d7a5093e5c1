#include <baton/shared_lease.hpp>
#include <baton/support/fail.hpp>

#include "shared/peer/peer.hpp"

namespace baton {

using namespace detail;

SharedLease::Memory::Memory(RawLease lease) : peer_{lease.shared_peer()}, lease_{std::move(lease)} {
  require(peer_ != nullptr, "the lease was moved from or already handed on");
}

SharedLease::Memory::~Memory() {
  lease_.drop();
  kept_.drop();
  if (!viewed_slots_.empty()) {
    peer_->leases().viewed().remove(viewed_slots_);
  }
}

int SharedLease::Memory::device() const { return peer_->mapping().gpu(); }

void SharedLease::Memory::add_stream(Stream stream, std::shared_ptr<const void> owner) {
  for (RawLease* lease : {&lease_, &kept_}) {
    if (lease->peer() != nullptr) {
      lease->add_stream(stream);
    }
  }
  if (owner && !holds_owner_of(stream)) {
    stream_owners_.emplace_back(stream, std::move(owner));
  }
}

bool SharedLease::Memory::holds_owner_of(Stream stream) const {
  return std::ranges::any_of(stream_owners_,
                             [&](const auto& held) { return held.first == stream; });
}

bool SharedLease::Memory::keep(std::size_t most) {
  if (kept_.peer() == nullptr) {
    kept_ = lease_.keep();
    // Keep first and count afterwards, so that if processes race, the last one sees all keeps.
    if (most < limits::slots && count_kept(peer_->layout()) > most) {
      kept_.drop();
    }
  }
  return kept_.peer() != nullptr;
}

void SharedLease::Memory::count_as_viewed() {
  if (viewed_slots_.empty()) {
    viewed_slots_.assign(lease_.slots().begin(), lease_.slots().end());
    peer_->leases().viewed().add(viewed_slots_);
  }
}

SharedLease& SharedLease::operator=(SharedLease&& other) noexcept {
  if (this != &other) {
    release();
    memory_ = std::move(other.memory_);
  }
  return *this;
}

std::shared_ptr<SharedLease::Memory> SharedLease::view() const {
  static_cast<void>(memory());
  return memory_;
}

SharedLease::Memory& SharedLease::memory() const {
  require(!has_ended(), "the lease has been handed on or released");
  return *memory_;
}

bool SharedLease::keep(std::size_t most) { return memory().keep(most); }

void SharedLease::release() noexcept {
  try {
    if (is_viewed()) {
      memory_->count_as_viewed();
      // Turn a producer's lease into a keep, or it would go on taking room under `max_queued` and
      // the budget.
      const LeaseKind kind = memory_->lease_.kind();
      if ((kind == LeaseKind::unsent || kind == LeaseKind::result) && memory_->keep()) {
        memory_->lease_.drop();
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // After a fault or a fork. The lease is dropped with its last view instead.
  }
  memory_.reset();
}

void SharedLease::require(bool condition, const char* otherwise) {
  if (!condition) {
    fail(ErrorCode::misuse, otherwise);
  }
}

}  // namespace baton
