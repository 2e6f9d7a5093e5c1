#include "tests/unit/protocol/explorer.hpp"

#include <algorithm>

#include "shared/util/step.hpp"

namespace baton::test {

std::string Explorer::explore() {
  current = this;
  for (untried_.assign(1, {}); !untried_.empty();) {
    path_ = std::move(untried_.back());
    untried_.pop_back();
    if (const char* violation = run()) {
      std::string report = std::string{violation} + "; steps of Victim, Rival and Producer: ";
      for (const World::Actor actor : path_.schedule) {
        report += "VRP"[actor];
      }
      return report;
    }
  }
  return {};
}

void Explorer::start_fiber() {
  current->world_.value().act(current->running_);
  current->fibers_.at(current->running_).finished = true;
}

void Explorer::at_step(const char* step) {
  const World::Actor self = current->running_;
  Fiber& fiber = current->fibers_.at(self);
  fiber.next_step = step;
  // A switch costs a system call, so the choice is made here and not in a scheduling fiber.
  current->running_ = current->choose();
  if (current->running_ != self) {
    swapcontext(&fiber.context, &current->fibers_.at(current->running_).context);
  }
  current->world_.value().before_step(self);
}

const char* Explorer::run() {
  World& world = world_.emplace(scenario_);
  for (Fiber& fiber : fibers_) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    fiber.context.uc_link = &scheduler_;
    makecontext(&fiber.context, start_fiber, 0);
    fiber.finished = false;
    fiber.next_step = "start";
  }
  depth_ = 0;
  branching_ = true;
  detail::step_hook = at_step;
  while (!std::ranges::all_of(fibers_, &Fiber::finished)) {
    running_ = choose();
    swapcontext(&scheduler_, &fibers_.at(running_).context);
  }
  detail::step_hook = nullptr;
  if (branching_) {
    end_states_.insert(world.fingerprint());
    world.settle();
  }
  return world.violation();
}

World::Actor Explorer::choose() {
  if (depth_++ < path_.schedule.size()) {
    return path_.schedule[depth_ - 1];
  }
  // By default the running actor goes on, which is no preemption.
  const bool can_go_on = depth_ > 1 && !fibers_.at(running_).finished;
  const auto first = std::ranges::find(fibers_, false, &Fiber::finished) - fibers_.begin();
  const World::Actor chosen = can_go_on ? running_ : static_cast<World::Actor>(first);
  branching_ = branching_ && visit();
  if (!branching_) {
    path_.schedule.push_back(chosen);
    return chosen;
  }
  const unsigned preemptions = path_.preemptions + (can_go_on && search_.preemptions ? 1 : 0);
  for (const World::Actor other : {World::victim, World::rival, World::producer}) {
    if (other != chosen && !fibers_.at(other).finished &&
        preemptions <= search_.preemptions.value_or(0)) {
      Path& branch = untried_.emplace_back(path_);
      branch.preemptions = preemptions;
      extend(branch, other);
    }
  }
  extend(path_, chosen);
  return chosen;
}

bool Explorer::visit() {
  if (!search_.merges_states) {
    return true;
  }
  std::uint64_t state = world_.value().fingerprint();
  for (std::size_t actor = 0; actor < World::actors; ++actor) {
    mix(state, fibers_.at(actor).finished ? ~std::uint64_t{0} : path_.histories.at(actor));
  }
  // Under a bound, what can follow also depends on who runs and on how many preemptions are left.
  if (search_.preemptions && depth_ > 1) {
    mix(state, fibers_.at(running_).finished ? World::actors : std::size_t{running_});
  }
  const auto [entry, is_new] = seen_.try_emplace(state, path_.preemptions);
  const bool has_more_left = path_.preemptions < entry->second;
  entry->second = std::min(entry->second, path_.preemptions);
  return is_new || has_more_left;
}

void Explorer::extend(Path& path, World::Actor actor) const {
  path.schedule.push_back(actor);
  mix(path.histories.at(actor), world_.value().readable(actor, fibers_.at(actor).next_step));
}

}  // namespace baton::test
