#include "tests/unit/protocol/world.hpp"

#include <algorithm>

#include "shared/util/step.hpp"

namespace baton::test {

using namespace detail;

namespace {

struct Death {};

constexpr std::array<PeerIndex, World::actors> peer_of{1, 2, owner_index};
constexpr PeerIndex victim_index = peer_of[World::victim];
constexpr LaneId queued{SlotState::queued};
constexpr std::array all_lanes{LaneId{SlotState::free},     LaneId{SlotState::quarantined},
                               LaneId{SlotState::retrying}, queued,
                               LaneId{SlotState::done},     LaneId{SlotState::lost}};

Layout empty_channel(std::uint32_t slots) {
  struct alignas(128) Line {
    std::array<std::byte, 128> bytes;
  };
  static std::vector<Line> memory;
  ChannelConfig config{};
  config.slots = slots;
  config.slot_bytes = config.stages = config.max_producers = 1;
  config.max_peers = 2;
  const Geometry sizes{config};
  memory.resize(sizes.control_bytes / sizeof(Line));
  std::ranges::fill(std::as_writable_bytes(std::span{memory}), std::byte{});
  const Layout layout{memory.data(), sizes};
  layout.header.slots_used = slots;
  layout.header.peers_used = static_cast<std::uint32_t>(sizes.peers);
  return layout;
}

}  // namespace

World::World(const Scenario& scenario)
    : scenario_{scenario}, layout_{empty_channel(scenario.slots)} {
  // Highest slot first, so that only the tickets give the right order.
  std::vector<std::uint32_t> slots;
  for (std::uint32_t slot = scenario.slots; slot-- != 0;) {
    layout_.records[slot].retries_allowed = scenario.repeatable ? 1 : 0;
    slots.push_back(slot);
  }
  give(producer, slots, queued);
}

void World::act(Actor actor) {
  constexpr std::array roles{&World::run_victim, &World::run_rival, &World::run_producer};
  (this->*roles.at(actor))();
}

void World::run_victim() {
  try {
    LaneReader reader = reader_of(queued);
    consume(victim, reader, scenario_.slots);
  } catch (const Death&) {
    expect(scenario_.victims_steps < Scenario::steps_in_a_batch(scenario_.slots),
           "a batch has more steps than the test kills at");
  }
  run_monitor();
}

void World::run_monitor() {
  monitor_runs_ = true;
  step("the monitor notices");
  repairs_.take_over(victim_index, Role::consumer, "died");
  step("the victim's kernels end");
  for (Job& job : jobs_) {
    job.victim_may_write = false;
  }
  layout_.peers[victim_index].incarnation.fetch_add(1);
  repairs_.end_quarantines();
}

void World::run_rival() {
  LaneReader reader = reader_of(queued);
  for (std::uint32_t job = 0; job < scenario_.slots; ++job) {
    consume(rival, reader, 1);
  }
}

void World::run_producer() {
  for (const SlotState state : {SlotState::lost, SlotState::done}) {
    LaneReader reader = reader_of({state});
    const Slots slots = take(producer, reader, {state}, scenario_.slots);
    for (const std::uint32_t slot : slots) {
      ++jobs_.at(slot).outcomes;
      expect(state == SlotState::lost || !jobs_.at(slot).victim_may_write,
             "a result was read while a kernel wrote it");
    }
    give(producer, slots, {state == SlotState::lost ? SlotState::quarantined : SlotState::free});
  }
}

void World::consume(Actor actor, LaneReader& reader, std::size_t most) {
  const Slots slots = take(actor, reader, queued, most);
  for (const std::uint32_t slot : slots) {
    Job& job = jobs_.at(slot);
    expect(!job.victim_may_write, "a job was run while a kernel wrote it");
    job.victim_may_write = actor == victim && !scenario_.fence_passes;
  }
  give(actor, slots, {SlotState::done});
}

bool World::passed(SlotWord fence) const {
  return fence.event == no_event || scenario_.fence_passes;
}

LaneReader World::reader_of(LaneId lane) const {
  return {states_, lane, [this](SlotWord fence) { return passed(fence); }};
}

Slots World::take(Actor actor, LaneReader& reader, LaneId lane, std::size_t most) {
  looking_at_.at(actor) = lane;
  if (!reader.look(most)) {
    return {};
  }
  const SlotState held = actor == producer ? SlotState::reading : SlotState::working;
  const Slots slots = reader.claim(most, {held, 0, peer_of.at(actor)});
  for (const std::uint32_t slot : slots) {
    std::optional<Actor>& holder = jobs_.at(slot).holder;
    expect(!holder || (holder == victim && monitor_runs_), "a slot is held twice");
    holder = actor;
  }
  check_order(lane, slots);
  return slots;
}

void World::give(Actor actor, Slots slots, LaneId lane) {
  if (slots.empty()) {
    return;
  }
  // Only the victim leaves GPU work behind, so only its fence has an event.
  const SlotWord resting{lane.state, lane.address, peer_of.at(actor),
                         actor == victim ? std::uint8_t{0} : no_event, ++stamps_.at(actor)};
  for (std::size_t position = 0; position < slots.size(); ++position) {
    Job& job = jobs_.at(slots[position]);
    job.holder.reset();
    job.handed_as = resting;
    job.position = position;
  }
  states_.hand_over(slots, resting);
}

void World::before_step(Actor actor) {
  for (std::uint32_t slot = 0; slot < scenario_.slots; ++slot) {
    expect(states_.word(slot).state != SlotState::free || !jobs_.at(slot).victim_may_write,
           "a slot was freed while a kernel wrote it");
  }
  if (actor == victim && !monitor_runs_ && victims_steps_++ == scenario_.victims_steps) {
    throw Death{};
  }
}

void World::settle() {
  check_nothing_is_hidden();
  for (int round = 0; round < 2; ++round) {
    repairs_.end_quarantines();
    run_rival();
    run_producer();
  }
  for (std::uint32_t slot = 0; slot < scenario_.slots; ++slot) {
    expect(jobs_.at(slot).outcomes == 1, "a job has not exactly one outcome");
  }
  LaneReader reader = reader_of({SlotState::free});
  expect(take(producer, reader, {SlotState::free}, scenario_.slots).size() == scenario_.slots,
         "a slot is lost");
}

void World::expect(bool condition, const char* otherwise) {
  if (!condition && violation_ == nullptr) {
    violation_ = otherwise;
  }
}

void World::check_order(LaneId lane, Slots taken) {
  for (std::size_t index = 0; index < taken.size(); ++index) {
    const Job& job = jobs_.at(taken[index]);
    for (std::uint32_t slot = 0; slot < scenario_.slots; ++slot) {
      const Job& other = jobs_.at(slot);
      if (job.handed_as.lane() != lane || other.handed_as != job.handed_as ||
          other.position >= job.position) {
        continue;
      }
      expect(std::ranges::count(taken.subspan(index), slot) == 0,
             "a batch is not in the order of its hand-over");
      const SlotWord word = states_.word(slot);
      const bool left_behind = word == other.handed_as || (word.state == SlotState::working &&
                                                           word.peer == other.handed_as.peer);
      expect(!left_behind, "a job overtook an earlier one of its hand-over");
    }
  }
}

void World::check_nothing_is_hidden() {
  // Checked before the survivors go on, as their hand-overs could publish a hidden job by chance.
  for (const LaneId lane : all_lanes) {
    std::size_t resting = 0;
    for (std::uint32_t slot = 0; slot < scenario_.slots; ++slot) {
      resting += states_.word(slot).lane() == lane ? 1 : 0;
    }
    LaneReader reader = reader_of(lane);
    reader.look(resting);
    expect(reader.ready() == resting, "a slot rests in a lane, hidden from its readers for good");
  }
}

std::uint64_t World::hash_slots() const {
  std::uint64_t hash = 0;
  for (std::uint32_t slot = 0; slot < scenario_.slots; ++slot) {
    SlotWord word = states_.word(slot);
    // A held slot's stamp is the time of its claim, which no actor uses.
    word.stamp = is_resting(word.state) ? word.stamp : 0;
    mix(hash, word.pack());
    mix(hash, states_.ticket(slot));
  }
  return hash;
}

std::uint64_t World::hash_lane(LaneId lane) const {
  std::uint64_t hash = 0;
  mix(hash, states_.lane(lane).published);
  mix(hash, states_.lane(lane).changes);
  states_.for_each_listed(lane, [&](std::uint32_t slot) { mix(hash, slot); });
  return hash;
}

std::uint64_t World::hash_tickets_drawn() const {
  std::uint64_t hash = 0;
  for (const Lane& lane : layout_.lanes) {
    mix(hash, lane.next_ticket);
  }
  return hash;
}

std::uint64_t World::fingerprint() const {
  std::uint64_t hash = hash_slots();
  mix(hash, hash_tickets_drawn());
  for (const LaneId lane : all_lanes) {
    mix(hash, hash_lane(lane));
  }
  mix(hash, layout_.peers[victim_index].incarnation);
  for (std::uint32_t slot = 0; slot < scenario_.slots; ++slot) {
    const SlotRecord& record = layout_.records[slot];
    const Job& job = jobs_.at(slot);
    for (const std::uint64_t value : std::initializer_list<std::uint64_t>{
             record.culprit_peer, record.culprit_incarnation, record.retries_used,
             static_cast<std::uint64_t>(layout_.marks[slot].outcome.load()),
             job.holder ? *job.holder + 1U : 0U, job.victim_may_write, job.outcomes,
             job.handed_as.pack(), job.position}) {
      mix(hash, value);
    }
  }
  return hash;
}

std::uint64_t World::readable(Actor actor, std::string_view step) const {
  if (step == "start" || step == "hand_over.word" || step == "hand_over.hint" ||
      step == "hand_over.publish") {
    return 0;
  }
  if (step == "hand_over.ticket") {
    return hash_tickets_drawn();
  }
  const bool is_monitor = actor == victim && monitor_runs_;
  if (step == "unlist" && !is_monitor) {
    return 0;
  }
  // Any other step may go on to read every slot's word and ticket.
  std::uint64_t hash = hash_slots();
  if (is_monitor) {
    // It also reads slots' records and marks, but no other actor writes those.
    mix(hash, hash_lane({SlotState::quarantined}));
    mix(hash, hash_lane({SlotState::retrying}));
    mix(hash, states_.lane({SlotState::done}).next_ticket);
  } else if (step == "look") {
    mix(hash, hash_lane(looking_at_.at(actor)));
  }
  return hash;
}

}  // namespace baton::test
