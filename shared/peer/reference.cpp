#include <baton/reference.hpp>
#include <baton/support/fail.hpp>

#include "shared/protocol/segment.hpp"

namespace baton {

using namespace detail;

struct Reference::Parts {
  std::shared_ptr<Segment> segment;
  Descriptor lock;
};

Reference::Reference(std::string_view name) {
  if (auto file = SegmentFile::open(name)) {
    Descriptor lock = file->reopen();
    if (!lock_shared(lock.get(), LockByte::reference)) {
      fail_errno("cannot lock ", segment_path(name));
    }
    parts_ = std::make_shared<Parts>(Parts{Segment::adopt(std::move(*file)), std::move(lock)});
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

bool is_referenced(std::string_view name) {
  auto file = SegmentFile::open(name);
  if (!file) {
    return false;
  }
  const auto segment = Segment::adopt(std::move(*file));
  // Read in this order, so that a reference in transit is never missed: the sender lends before it
  // unlocks, and the receiver locks before it redeems.
  const std::uint64_t redeemed = segment->header().references_redeemed.load();
  return segment->file().is_locked(LockByte::reference) ||
         segment->header().references_lent.load() > redeemed;
}

}  // namespace baton
