#include "shared/protocol/geometry.hpp"

#include <baton/support/fail.hpp>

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

void check(const ChannelConfig& config) {
  require_between("backend", config.backend, 0, static_cast<std::size_t>(Backend::cuda_vmm));
  require_between("dispatch", config.dispatch, 0, static_cast<std::size_t>(Dispatch::even));
  require_between("slots", config.slots, 1,
                  config.slot_bytes == 0 ? limits::growing_slots : limits::slots);
  require_between("slot_bytes", config.slot_bytes, 0, limits::pool_bytes);
  for (const std::uint64_t bytes : config.max_bytes) {
    require_between("max_bytes", bytes, 0, limits::pool_bytes);
  }
  require(config.slot_bytes != 0 || config.backend != static_cast<std::uint64_t>(Backend::cuda_ipc),
          "cuda-ipc has a fixed pool; give slot_bytes, or choose the cuda-vmm back end");
  require_between("stages", config.stages, 1, limits::stages);
  require_between("max_peers", config.max_peers, 1, limits::peers);
  require_between("max_producers", config.max_producers, 1, limits::peers);
  require_between("slots_per_producer", config.slots_per_producer, 0, config.slots);
  require_between("user_bytes", config.user_bytes, 0, limits::user_bytes);
  require_between("description_bytes", config.description_bytes, 0, limits::description_bytes);
  require_between("the number of constants", config.constants, 0, limits::constants);
  require_between("the constants' size in bytes", config.constant_bytes, 0, limits::pool_bytes);
  require(config.broadcast == 0 || (config.stages == 1 && config.results == 0),
          "a broadcast has one stage and no results; subscribe, and feed a second channel");
  require(config.broadcast == 0 || config.max_queued == 0, "a broadcast has no max_queued");
  require(config.retain == 0 || config.broadcast != 0, "retain needs broadcast");
  require(config.ordered == 0 || config.broadcast == 0, "a broadcast cannot be ordered");
}

/// Calls `place(part, count)` for each part that follows the header.
template <class Place>
void for_each_part(const Geometry& sizes, Parts& parts, Place place) {
  const ChannelConfig& config = sizes.config;
  place(parts.peers, sizes.peers);
  place(parts.subscriptions, sizes.subscriptions);
  place(parts.constants, config.constants);
  place(parts.lanes, sizes.lanes);
  place(parts.hints, sizes.lanes * sizes.hint_words);
  place(parts.words, (1 + sizes.subscriptions) * config.slots);
  place(parts.tickets, (1 + sizes.subscriptions) * config.slots);
  place(parts.marks, config.slots);
  place(parts.keeps, sizes.peers * config.slots);
  place(parts.readers, config.slots);
  place(parts.extents, config.slots);
  place(parts.chunk_table, 1);
  place(parts.records, config.slots);
  place(parts.notes, config.slots * sizes.note_bytes);
  place(parts.descriptions, config.slots * config.description_bytes);
}

constexpr std::size_t part_alignment = 128;
constexpr std::size_t largest_page = 65'536;

std::size_t protection_unit(Backend backend) {
  return backend == Backend::cuda_ipc ? 1 : (backend == Backend::host ? largest_page : gpu_page);
}

}  // namespace

Geometry::Geometry(const ChannelConfig& given) : config{given} {
  check(config);
  slot_stride = round_up(config.slot_bytes, limits::slot_alignment);
  constants_offset = round_up(config.slots * slot_stride,
                              config.constant_bytes == 0 ? 1 : protection_unit(backend()));
  pool_bytes = constants_offset + config.constant_bytes;
  require_between("the pool's size in bytes", pool_bytes, 0, limits::pool_bytes);
  peers = config.max_peers + 1;
  collectors = config.results != 0 && config.has_clients != 0 ? peers : 1;
  subscriptions = config.broadcast != 0 ? limits::subscriptions : 0;
  lanes = lanes_for(peers, subscriptions);
  // Nobody could read a reply otherwise, so one that is set all the same goes into a chunk.
  note_bytes = config.user_bytes * (config.results != 0 || config.stages > 1 ? 2 : 1);
  // Whole cache lines, so that two lanes never share one.
  hint_words = round_up(config.slots, 512) / 64;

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

std::vector<std::span<const std::byte>> Layout::ranges_for(const TableSizes& sizes) const {
  std::vector<std::span<const std::byte>> ranges{std::as_bytes(std::span{&header, 1})};
  const auto add = [&](auto part) { ranges.push_back(std::as_bytes(part)); };
  const auto add_rows = [&](auto part, std::size_t rows, std::size_t length, std::size_t used) {
    if (used == length) {
      add(part.first(rows * length));
    }
    for (std::size_t row = 0; row < rows && used != length; ++row) {
      add(part.subspan(row * length, used));
    }
  };
  const std::size_t lanes_used = geometry.lanes_for(sizes.peers, sizes.subscriptions);
  add(peers.first(sizes.peers));
  add(subscriptions.first(sizes.subscriptions));
  add(constants);
  add(lanes.first(lanes_used));
  add_rows(hints, lanes_used, geometry.hint_words, round_up(sizes.slots, 512) / 64);
  add_rows(words, 1 + sizes.subscriptions, most_slots(), sizes.slots);
  add_rows(tickets, 1 + sizes.subscriptions, most_slots(), sizes.slots);
  add(marks.first(sizes.slots));
  add_rows(keeps, sizes.peers, most_slots(), sizes.slots);
  add(readers.first(sizes.slots));
  add(extents.first(sizes.slots));
  add(chunk_table);
  add(records.first(sizes.slots));
  add(notes.first(sizes.slots * geometry.note_bytes));
  add(descriptions.first(sizes.slots * config().description_bytes));
  return ranges;
}

}  // namespace baton::detail
