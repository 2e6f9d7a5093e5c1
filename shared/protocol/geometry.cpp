#include "shared/protocol/geometry.hpp"

#include "shared/util/fail.hpp"

namespace baton::detail {

namespace {

void require_between(std::string_view what, std::size_t value, std::size_t least,
                     std::size_t most) {
  if (value < least || value > most) {
    fail(ErrorCode::invalid_argument, what, " must be from ", least, " to ", most, ", not ", value);
  }
}

void require(bool condition, std::string_view rule) {
  if (!condition) {
    fail(ErrorCode::invalid_argument, rule);
  }
}

void check(const Rules& rules) {
  require_between("backend", rules.backend, 0, static_cast<std::size_t>(Backend::cuda_vmm));
  require_between("dispatch", rules.dispatch, 0, static_cast<std::size_t>(Dispatch::even));
  require_between("slots", rules.slots, 1, limits::slots);
  require_between("slot_bytes", rules.slot_bytes, 1, limits::pool_bytes);
  require_between("stages", rules.stages, 1, limits::stages);
  require_between("max_peers", rules.max_peers, 1, limits::peers);
  require_between("max_producers", rules.max_producers, 1, limits::peers);
  require_between("slots_per_producer", rules.slots_per_producer, 0, rules.slots);
  require_between("user_bytes", rules.user_bytes, 0, limits::user_bytes);
  require_between("description_bytes", rules.description_bytes, 0, limits::description_bytes);
  require_between("the number of constants", rules.constants, 0, limits::constants);
  require_between("the constants' size in bytes", rules.constant_bytes, 0, limits::pool_bytes);
  require(rules.broadcast == 0 || (rules.stages == 1 && rules.results == 0),
          "a broadcast has one stage and no results; subscribe, and feed a second channel");
  require(rules.broadcast == 0 || rules.max_queued == 0, "a broadcast has no max_queued");
  require(rules.retain == 0 || rules.broadcast != 0, "retain needs broadcast");
  require(rules.ordered == 0 || rules.broadcast == 0, "a broadcast cannot be ordered");
}

/// Calls `place(part, count)` for each part that follows the header.
template <class Place>
void for_each_part(const Geometry& sizes, Parts& parts, Place place) {
  const Rules& rules = sizes.rules;
  place(parts.seats, sizes.seats);
  place(parts.subscriptions, sizes.subscriptions);
  place(parts.constants, rules.constants);
  place(parts.lanes, sizes.lanes);
  place(parts.hints, sizes.lanes * sizes.hint_words);
  place(parts.words, (1 + sizes.subscriptions) * rules.slots);
  place(parts.tickets, (1 + sizes.subscriptions) * rules.slots);
  place(parts.marks, rules.slots);
  place(parts.keeps, sizes.seats * rules.slots);
  place(parts.records, rules.slots);
  place(parts.notes, rules.slots * 2 * rules.user_bytes);
  place(parts.descriptions, rules.slots * rules.description_bytes);
}

constexpr std::size_t part_alignment = 128;
constexpr std::size_t largest_page = 65'536;

std::size_t protection_unit(Backend backend) {
  return backend == Backend::cuda_ipc ? 1 : (backend == Backend::host ? largest_page : gpu_page);
}

}  // namespace

Geometry::Geometry(const Rules& given) : rules{given} {
  check(rules);
  slot_stride = round_up(rules.slot_bytes, slot_alignment);
  constants_offset = round_up(rules.slots * slot_stride,
                              rules.constant_bytes == 0 ? 1 : protection_unit(backend()));
  pool_bytes = constants_offset + rules.constant_bytes;
  require_between("the pool's size in bytes", pool_bytes, 1, limits::pool_bytes);
  seats = rules.max_peers + 1;
  collectors = rules.results != 0 ? seats : 1;
  subscriptions = rules.broadcast != 0 ? limits::subscriptions : 0;
  lanes =
      static_cast<std::size_t>(SlotState::queued) + rules.stages + 2 * collectors + subscriptions;
  // Whole cache lines, so that two lanes never share one.
  hint_words = round_up(rules.slots, 512) / 64;

  std::size_t end = sizeof(Header);
  Parts kinds;
  for_each_part(*this, kinds, [&]<class T>(std::span<T>&, std::size_t count) {
    end = round_up(end, part_alignment) + count * sizeof(T);
  });
  control_bytes = round_up(end, largest_page);
}

Layout::Layout(void* base, const Geometry& sizes)
    : geometry{sizes}, header{*static_cast<Header*>(base)} {
  std::size_t end = sizeof(Header);
  for_each_part(sizes, *this, [&]<class T>(std::span<T>& part, std::size_t count) {
    end = round_up(end, part_alignment);
    part = {reinterpret_cast<T*>(static_cast<std::byte*>(base) + end), count};
    end += part.size_bytes();
  });
}

}  // namespace baton::detail
