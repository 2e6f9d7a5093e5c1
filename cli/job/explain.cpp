#include "cli/job/explain.hpp"

#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <baton/admin.hpp>
#include <baton/support/clock.hpp>
#include <baton/vector_add/elements.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <thread>

namespace baton::cli {

namespace {

using namespace support;
using namespace std::chrono_literals;

std::string abridged(const Inspector::HandlePrefix& handle) {
  return fmt::format("{:02x}...", fmt::join(handle, ""));
}

std::string first_element(vector_add::StreamContext& context, DType dtype, const void* memory) {
  return vector_add::with_element_type(dtype, [&]<class T>(T value) {
    context.copy(&value, memory, sizeof(value));
    if constexpr (std::is_same_v<T, vector_add::Half>) {
      return fmt::format("{}", vector_add::widen_on_host(value));
    } else {
      return fmt::format("{}", value);
    }
  });
}

void describe_channel(const Inspector& channel, const ChannelStatus& status, std::FILE* out) {
  const bool handles = status.backend == Backend::cuda_ipc;
  fmt::print(out, "Control   {}, {}: slot states{}\n", channel.path(),
             readable_bytes(channel.control_bytes()),
             handles ? " and handles, no data" : " and fences");
  const std::string exported = handles ? "cudaIpcMemHandle " + abridged(channel.pool_handle())
                                       : "descriptors, through " + printable(status.socket);
  fmt::print(out, "Pool      {} {}\n", readable_bytes(channel.pool_bytes()),
             status.backend != Backend::host
                 ? fmt::format("on {}, exported as {}", status.gpu_uuid, exported)
                 : "of host memory in the same file; this back end needs no CUDA handle or event");
  fmt::print(out, "Each process maps that one pool once, at an address of its own:\n");
  const auto describe_peer = [&](std::string_view role, const PeerStatus& peer) {
    fmt::print(out, "  {} {:<8} {:#x}{}\n", role, peer.pid, peer.pool_address,
               handles
                   ? fmt::format("  records {} IPC events, the first {}",
                                 Inspector::events_per_peer(), abridged(channel.event_handle(peer)))
                   : "");
  };
  describe_peer("producer", status.owner);
  for (const PeerStatus& consumer : status.consumers) {
    describe_peer("consumer", consumer);
  }
}

/// Watches a slot's word until its job is done. A state that lasts only a moment may be missed.
std::vector<std::string> follow(const Inspector& channel, std::size_t slot) {
  using State = Inspector::SlotMove::State;
  const Instant start = Clock::now();
  std::vector<std::string> story;
  for (Inspector::SlotMove last; last.state != State::done && Clock::now() - start < 1s;
       std::this_thread::yield()) {
    const auto move = channel.last_move(slot);
    if (move == std::exchange(last, move) || move.state == State::other || move.pid == 0) {
      continue;
    }
    const bool queued = move.state == State::queued && move.pid == getpid();
    const std::string fence = move.event ? fmt::format("behind its IPC event {}", *move.event)
                                         : "with no work left to wait for";
    story.push_back(fmt::format(
        "{:6} us  {}", (Clock::now() - start) / 1us,
        move.state == State::working
            ? fmt::format("consumer {} saw the fence pass, and claimed the slot", move.pid)
            : fmt::format("{} {} {} it, {}", queued ? "producer" : "consumer", move.pid,
                          queued ? "queued" : "completed", fence)));
  }
  return story;
}

}  // namespace

void explain_one_job(Producer& producer, vector_add::Workload& workload,
                     vector_add::StreamContext& context, std::FILE* out) {
  const ChannelStatus status = producer.status();
  const Inspector channel{status.name};
  describe_channel(channel, status, out);
  if (workload.job_count() == 0U) {
    return;
  }
  const DType dtype = workload.job_tensor().dtype();
  SlotBatch slots = *producer.acquire_batch(context.stream(), 1);
  const std::size_t slot = slots[0].index();
  const auto address = reinterpret_cast<std::uintptr_t>(slots[0].data());
  workload.fill(slots, 0);
  fmt::print(out, "One job:\n  producer {} filled slot {} at {:#x}; a[0] = {}\n", status.owner.pid,
             slot, address, first_element(context, dtype, slots[0].data()));
  // Reading a[0] drained the stream. Filled again, the job is submitted with work in flight.
  workload.fill(slots, 0);
  producer.submit(std::move(slots));
  for (const std::string& line : follow(channel, slot)) {
    fmt::print(out, "  {}\n", line);
  }
  Maybe<ResultBatch> results = Status::timed_out;
  while (!results && vector_add::stop_signal() == 0) {
    results = producer.collect_batch(context.stream(), 1, vector_add::stop_check_period);
  }
  if (!results) {
    return;
  }
  const ResultView result = (*results)[0];
  if (result.outcome() != Outcome::done) {
    fmt::print(out, "  the job was {}: \"{}\"\n\n", to_string(result.outcome()),
               printable(result.message()));
    return;
  }
  for (const PeerStatus& consumer : producer.status().consumers) {
    if (consumer.pid == result.consumer_pid()) {
      fmt::print(out, "  consumer {} added B in place, at its address {:#x}\n", consumer.pid,
                 consumer.pool_address + (address - status.owner.pool_address));
    }
  }
  fmt::print(out, "  producer {} collected it at {}; a[0] = {}\n", status.owner.pid, result.data(),
             first_element(context, dtype, result.data()));
  fmt::print(out, "Only the slot's state word passed between them. Nothing was copied.\n\n");
  workload.absorb(*results);
}

}  // namespace baton::cli
