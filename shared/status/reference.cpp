#include <baton/reference.hpp>
#include <baton/support/fail.hpp>

#include "shared/peer/attach/connection.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

using namespace detail;

struct Reference::Parts {
  std::shared_ptr<Segment> segment;
  Descriptor lock;
};

Reference::Reference(std::string_view name) {
  if (auto segment = find_segment(name)) {
    Descriptor lock = segment->file().reopen();
    if (!lock_shared(lock.get(), LockByte::reference)) {
      fail_errno("cannot lock ", segment_path(name));
    }
    parts_ = std::make_shared<Parts>(Parts{std::move(segment), std::move(lock)});
  }
}

int Reference::descriptor() const { return parts_ ? parts_->lock.get() : -1; }

void Reference::lend() const {
  if (parts_) {
    ++parts_->segment->header().references_lent;
  }
}

void Reference::redeem() const {
  if (parts_) {
    // Never count more redeemed than lent, or a loan that is redeemed twice would cancel a later
    // one.
    Header& header = parts_->segment->header();
    std::uint64_t redeemed = header.references_redeemed.load();
    while (redeemed < header.references_lent.load() &&
           !header.references_redeemed.compare_exchange_weak(redeemed, redeemed + 1)) {
    }
  }
}

bool Reference::is_open() const { return parts_ && parts_->segment->is_open(); }

SlotCounts Reference::slots() const {
  return parts_ ? count_slots(parts_->segment->layout()) : SlotCounts{};
}

}  // namespace baton
