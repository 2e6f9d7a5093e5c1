// The names of enumerations and other values, as messages show them.
#include <array>
#include <baton/options.hpp>
#include <baton/slot_view.hpp>
#include <baton/status.hpp>
#include <baton/support/fail.hpp>
#include <cctype>
#include <iomanip>

namespace baton {

namespace {
template <class Enum, class... Names>
std::string_view spell(Enum value, Names... names) {
  return std::array<std::string_view, sizeof...(names)>{names...}.at(
      static_cast<std::size_t>(value));
}
}  // namespace

std::string_view to_string(Status status) {
  return spell(status, "ok", "timed out", "closed", "owner lost",
               "every slot holds a job or the budget is used up, and only this thread's own "
               "collect can make room",
               "every producer has finished", "a job is overdue",
               "a job was lost: its producer died before the GPU had finished writing it",
               "live views hold so many slots that no more can come", "interrupted",
               "attached to its next owner");
}

std::string_view to_string(Backend backend) {
  return spell(backend, "cuda-ipc", "host", "cuda-vmm", "automatic");
}

std::optional<Backend> backend_named(std::string_view name) {
  for (const Backend backend : backends) {
    if (to_string(backend) == name) {
      return backend;
    }
  }
  return std::nullopt;
}

std::string_view to_string(Dispatch dispatch) { return spell(dispatch, "adaptive", "even"); }

std::string_view to_string(Delivery delivery) { return spell(delivery, "every", "latest"); }

std::string_view to_string(Role role) { return spell(role, "producer", "consumer", "subscriber"); }

std::string_view to_string(Outcome outcome) {
  return spell(outcome, "done", "failed", "lost", "cancelled");
}

std::string_view to_string(PeerState state) {
  return spell(state, "starting", "idle", "working", "stopped", "faulted", "zombie", "dead",
               "left");
}

NamedCounts named_counts(const SlotCounts& slots) {
  return {{"free", slots.free},           {"writing", slots.writing},
          {"queued", slots.queued},       {"working", slots.working},
          {"done", slots.done},           {"reading", slots.reading},
          {"published", slots.published}, {"quarantined", slots.quarantined}};
}

NamedCounts named_counts(const JobCounts& jobs) {
  return {{"submitted", jobs.submitted}, {"done", jobs.done},           {"failed", jobs.failed},
          {"lost", jobs.lost},           {"cancelled", jobs.cancelled}, {"retried", jobs.retried},
          {"overdue", jobs.overdue}};
}

NamedCounts named_counts(const MemoryStatus& memory) {
  return {{"in_use", memory.in_use},
          {"allocated", memory.allocated},
          {"allowed", memory.allowed},
          {"retired", memory.retired}};
}

std::string support::printable(std::string_view text) {
  std::string spelt;
  for (const char character : text) {
    const int code = static_cast<unsigned char>(character);
    spelt += std::iscntrl(code) != 0
                 ? concat("\\x", std::hex, std::setw(2), std::setfill('0'), code)
                 : std::string{character};
  }
  return spelt;
}

std::string support::readable_bytes(std::size_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) {
    amount /= 1024;
  }
  return concat(std::fixed, std::setprecision(unit == 0 ? 0 : 1), amount, ' ', units.at(unit));
}

}  // namespace baton
