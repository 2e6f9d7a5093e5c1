#include "cli/inspect/status_formats.hpp"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <baton/status.hpp>
#include <baton/support/fail.hpp>
#include <functional>
#include <limits>

#include "cli/json.hpp"

namespace baton::cli {

namespace {

double seconds(std::chrono::microseconds time) {
  return std::chrono::duration<double>{time}.count();
}

std::string spell(const NamedCounts& counts) {
  std::string text;
  for (const auto& [name, count] : counts) {
    text += fmt::format("  {} {}", name, count);
  }
  return text;
}

void print_memory(std::string_view label, const MemoryStatus& memory) {
  using support::readable_bytes;
  fmt::print("  {:9} {} in use, {} allocated, {} allowed, {} retired\n", label,
             readable_bytes(memory.in_use), readable_bytes(memory.allocated),
             readable_bytes(memory.allowed), readable_bytes(memory.retired));
}

/// "0-63, 70", cut short if there are many runs.
std::string spell_slots(const std::vector<std::size_t>& slots) {
  constexpr std::size_t most_runs = 4;
  std::vector<std::string> runs;
  std::size_t first = 0;
  for (std::size_t end = 0; first < slots.size() && runs.size() < most_runs; first = end) {
    while (++end < slots.size() && slots[end] == slots[end - 1] + 1) {
    }
    runs.push_back(end - first == 1 ? fmt::format("{}", slots[first])
                                    : fmt::format("{}-{}", slots[first], slots[end - 1]));
  }
  return fmt::format("{}{}", fmt::join(runs, ", "), first < slots.size() ? ", ..." : "");
}

void print_peer(std::string_view role, const PeerStatus& peer) {
  fmt::print("  {:9} pid {:<8} {:9} {} jobs", role, peer.pid, to_string(peer.state), peer.jobs);
  if (!peer.held_slots.empty()) {
    fmt::print(", holds {} of the slots ({}) for up to {:.3f} s", peer.held_slots.size(),
               spell_slots(peer.held_slots), seconds(peer.oldest_lease));
  }
  fmt::print("\n");
}

Json to_json(const PeerStatus& peer) {
  return {{"pid", peer.pid},
          {"jobs", peer.jobs},
          {"state", to_string(peer.state)},
          {"seat", peer.seat},
          {"role", to_string(peer.role)},
          {peer.role == Role::subscriber ? "subscription" : "stage", peer.stage},
          {"mps", peer.mps},
          {"held_slots", peer.held_slots},
          {"oldest_lease_seconds", seconds(peer.oldest_lease)}};
}

Json to_json(const SubscriptionStatus& subscription) {
  return {{"index", subscription.index},
          {"group", subscription.group},
          {"delivery", to_string(subscription.delivery)},
          {"queued", subscription.queued},
          {"missed", subscription.missed}};
}

Json to_json(const NamedCounts& counts, Json object = Json::object()) {
  for (const auto& [name, count] : counts) {
    object[std::string{name}] = count;
  }
  return object;
}

Json to_json(const Observation& observation) {
  const ChannelStatus& channel = observation.channel;
  const auto list = [](const auto& items) {
    Json array = Json::array();
    for (const auto& item : items) {
      array.push_back(to_json(item));
    }
    return array;
  };
  return {{"name", channel.name},
          {"backend", to_string(channel.backend)},
          {"gpu", channel.gpu_uuid.empty() ? Json() : Json(channel.gpu_uuid)},
          {"socket", channel.socket.empty() ? Json() : Json(channel.socket)},
          {"mps", channel.owner.mps},
          {"dispatch", to_string(channel.dispatch)},
          {"owner_pid", channel.owner.pid},
          {"owner_alive", channel.owner_alive},
          {"age_seconds", seconds(channel.age)},
          {"slot_bytes", channel.slot_bytes},
          {"slots", to_json(named_counts(channel.slots), {{"total", channel.slots.total}})},
          {"memory", to_json(named_counts(channel.memory))},
          {"host_memory", to_json(named_counts(channel.host_memory))},
          {"jobs", to_json(named_counts(channel.jobs))},
          {"jobs_per_second", observation.jobs_per_second},
          {"p50_us", channel.p50_us},
          {"p99_us", channel.p99_us},
          {"consumers_lost", channel.consumers_lost},
          {"owner", to_json(channel.owner)},
          {"stages", channel.stages},
          {"broadcast", channel.broadcast},
          {"consumers", list(channel.consumers)},
          {"clients", list(channel.clients)},
          {"subscriptions", list(channel.subscriptions)}};
}

/// Collects samples by metric, as the format wants each metric's lines together. Label values are
/// channel names, numbers and fixed words, none of which needs escaping.
class Metrics {
 public:
  template <class Value>
  void add(std::string_view name, std::string_view help, const std::string& labels, Value value) {
    family(name, help, name.ends_with("_total") ? "counter" : "gauge") +=
        fmt::format("baton_{}{{{}}} {}\n", name, labels, value);
  }

  void add_histogram(std::string_view name, std::string_view help, const std::string& labels,
                     std::span<const LatencyCount> latencies) {
    constexpr std::array bounds{1e-5, 2.5e-5, 5e-5,  1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3,
                                5e-3, 0.01,   0.025, 0.05, 0.1,    0.25, 0.5,  1.0,
                                2.5,  5.0,    10.0,  25.0, 50.0,   100.0};
    std::string& text = family(name, help, "histogram");
    std::uint64_t jobs = 0;
    double sum = 0;
    const auto add_bucket = [&](double bound, std::string_view spelt) {
      for (; !latencies.empty() && latencies.front().us / 1e6 <= bound;
           latencies = latencies.subspan(1)) {
        jobs += latencies.front().jobs;
        sum += static_cast<double>(latencies.front().jobs) * latencies.front().us / 1e6;
      }
      text += fmt::format("baton_{}_bucket{{{},le=\"{}\"}} {}\n", name, labels, spelt, jobs);
    };
    for (const double bound : bounds) {
      add_bucket(bound, fmt::format("{:g}", bound));
    }
    add_bucket(std::numeric_limits<double>::infinity(), "+Inf");
    text += fmt::format("baton_{0}_sum{{{1}}} {2}\nbaton_{0}_count{{{1}}} {3}\n", name, labels, sum,
                        jobs);
  }

  void print() const {
    for (const auto& [name, text] : by_name_) {
      fmt::print("{}", text);
    }
  }

 private:
  std::string& family(std::string_view name, std::string_view help, std::string_view type) {
    std::string& text = by_name_[name];
    if (text.empty()) {
      text = fmt::format("# HELP baton_{0} {1}\n# TYPE baton_{0} {2}\n", name, help, type);
    }
    return text;
  }

  std::map<std::string_view, std::string> by_name_;
};

std::string channel_label(std::string_view name) { return fmt::format("channel=\"{}\"", name); }

void add_up(Metrics& metrics, std::string_view name, bool up) {
  metrics.add("up", "Whether the channel exists and its owner lives.", channel_label(name),
              up ? 1 : 0);
}

void add_channel(Metrics& metrics, const ChannelStatus& channel) {
  const std::string own = channel_label(channel.name);
  const auto with = [&](std::string_view label, const auto& value) {
    return fmt::format("{},{}=\"{}\"", own, label, value);
  };
  add_up(metrics, channel.name, channel.owner_alive);
  metrics.add(
      "info", "The channel's back end.",
      fmt::format("{},mps=\"{}\"", with("backend", to_string(channel.backend)), channel.owner.mps),
      1);
  for (const auto& [state, count] : named_counts(channel.slots)) {
    metrics.add("slots", "Slots in each state.", with("state", state), count);
  }
  const auto add_memory = [&](std::string_view place, const MemoryStatus& memory) {
    for (const auto& [kind, bytes] : named_counts(memory)) {
      metrics.add("memory_bytes", "Memory that is in use, allocated, allowed or retired.",
                  fmt::format("{},kind=\"{}\"", with("place", place), kind), bytes);
    }
  };
  const bool on_gpu = channel.backend != Backend::host;
  if (on_gpu) {
    add_memory("gpu", channel.memory);
  }
  add_memory("host", on_gpu ? channel.host_memory : channel.memory);
  for (const auto& [event, count] : named_counts(channel.jobs)) {
    metrics.add("jobs_total", "Jobs to which this has happened.", with("event", event), count);
  }
  metrics.add_histogram("latency_seconds", "Time from submit to collect.", own, channel.latencies);
  metrics.add("latency_p50_seconds", "Median of that time since the channel was created.", own,
              channel.p50_us / 1e6);
  metrics.add("latency_p99_seconds", "99th percentile of that time since then.", own,
              channel.p99_us / 1e6);
  metrics.add("consumers_lost_total", "Consumers that died or faulted.", own,
              channel.consumers_lost);
  metrics.add("clients", "Producers other than the owner.", own, channel.clients.size());
  for (const SubscriptionStatus& group : channel.subscriptions) {
    metrics.add("missed_total", "Buffers that a subscription did not get.",
                with("subscription", group.index), group.missed);
  }
  for (const PeerStatus& peer : channel.consumers) {
    const std::string labels = fmt::format("{},pid=\"{}\"", with("seat", peer.seat), peer.pid);
    metrics.add("consumer_state", "1 for the state that the consumer is in.",
                fmt::format("{},state=\"{}\"", labels, to_string(peer.state)), 1);
    metrics.add("consumer_jobs_total", "Jobs that the consumer completed.", labels, peer.jobs);
    metrics.add("consumer_held_slots", "Slots that it has a lease on.", labels,
                peer.held_slots.size());
    metrics.add("consumer_oldest_lease_seconds", "The age of its oldest lease.", labels,
                seconds(peer.oldest_lease));
  }
}

}  // namespace

void print_status_text(std::span<const Observation> observations) {
  if (observations.empty()) {
    fmt::print("no channels\n");
  }
  for (const auto& [channel, rate] : observations) {
    const std::string gpu =
        channel.gpu_uuid.empty()
            ? ""
            : fmt::format(" on {}, MPS {}", channel.gpu_uuid, channel.owner.mps ? "on" : "off");
    fmt::print("{}: {}{}, {} dispatch, {}\n", channel.name, to_string(channel.backend), gpu,
               to_string(channel.dispatch),
               channel.owner_alive ? fmt::format("up {:.1f} s", seconds(channel.age))
                                   : "OWNER DEAD (a new owner or `baton clean` removes it)");
    if (!channel.socket.empty()) {
      fmt::print("  socket    {}\n", support::printable(channel.socket));
    }
    fmt::print("  slots     {} of {}:{}\n", channel.slots.total,
               channel.slot_bytes == 0 ? "any size" : support::readable_bytes(channel.slot_bytes),
               spell(named_counts(channel.slots)));
    print_memory("memory", channel.memory);
    if (channel.backend != Backend::host) {
      print_memory("on host", channel.host_memory);
    }
    fmt::print("  jobs    {}\n", spell(named_counts(channel.jobs)));
    fmt::print("  speed     {:.0f} jobs/s now; p50 {:.0f} us, p99 {:.0f} us; {} consumers lost\n",
               rate, channel.p50_us, channel.p99_us, channel.consumers_lost);
    print_peer("owner", channel.owner);
    for (const PeerStatus& consumer : channel.consumers) {
      const bool placed = channel.broadcast || channel.stages > 1;
      print_peer(placed
                     ? fmt::format("{} {}", channel.broadcast ? "reader" : "stage", consumer.stage)
                     : "consumer",
                 consumer);
    }
    for (const PeerStatus& client : channel.clients) {
      print_peer("producer", client);
    }
    for (const SubscriptionStatus& group : channel.subscriptions) {
      fmt::print("  subscription {} \"{}\": {}, {} queued, {} missed\n", group.index,
                 support::printable(group.group), to_string(group.delivery), group.queued,
                 group.missed);
    }
  }
}

void print_status_json(std::span<const Observation> observations, bool single) {
  Json all = Json::array();
  for (const Observation& observation : observations) {
    all.push_back(to_json(observation));
  }
  print_line(single ? all.at(0) : all);
}

void print_status_prometheus(std::span<const Observation> observations,
                             std::span<const std::string> unseen) {
  Metrics metrics;
  for (const std::string& name : unseen) {
    add_up(metrics, name, false);
  }
  for (const Observation& observation : observations) {
    add_channel(metrics, observation.channel);
  }
  metrics.print();
}

}  // namespace baton::cli
