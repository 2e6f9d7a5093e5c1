#include <malloc.h>

#include <baton/reference.hpp>
#include <baton/status.hpp>
#include <baton/support/exit_watch.hpp>

#include "python/binding/binding.hpp"

namespace baton::python {

namespace {

nb::object exception_named(const char* name) {
  return nb::module_::import_("baton.errors").attr(name);
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    constexpr std::array by_code{"InvalidArgument", "Misuse",  "NameInUse", "Incompatible",
                                 "ChannelFull",     "Timeout", "NoDevice",  "OutOfMemory",
                                 "CudaError",       "Error",   "Closed"};
    PyErr_Format(exception_named(by_code.at(static_cast<std::size_t>(error.code()))).ptr(), "%s",
                 error.what());
  }
}

nb::list gpus() {
  nb::list all;
  for (const GpuInfo& gpu : list_gpus()) {
    nb::dict facts;
    facts["ordinal"] = gpu.ordinal;
    facts["name"] = gpu.name;
    facts["uuid"] = gpu.uuid;
    facts["memory_bytes"] = gpu.memory_bytes;
    all.append(facts);
  }
  return all;
}

/// Has malloc keep what is freed for reuse. A worker frees all of a batch's samples at once, and
/// would otherwise take a page fault for every 4 KiB of the next ones.
void keep_freed_memory() {
  constexpr int largest_threshold = 32 << 20;
  mallopt(M_MMAP_THRESHOLD, largest_threshold);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

nb::list to_list(const std::vector<PeerStatus>& peers) {
  nb::list all;
  for (const PeerStatus& peer : peers) {
    nb::dict facts;
    facts["pid"] = peer.pid;
    facts["state"] = to_string(peer.state);
    facts["stage"] = peer.stage;
    facts["jobs"] = peer.jobs;
    facts["held_slots"] = peer.held_slots;
    all.append(facts);
  }
  return all;
}

nb::dict to_dict(const NamedCounts& counts, nb::dict all = {}) {
  for (const auto& [name, count] : counts) {
    all[nb::cast(name)] = count;
  }
  return all;
}

}  // namespace

nb::handle frameworks(const char* name) {
  return nb::object{nb::module_::import_("baton._frameworks").attr(name)}.release();
}

void raise(const char* exception, const std::string& message) {
  PyErr_Format(exception_named(exception).ptr(), "%s", message.c_str());
  throw nb::python_error{};
}

nb::dict to_dict(const SlotCounts& slots) {
  nb::dict all;
  all["total"] = slots.total;
  return to_dict(named_counts(slots), std::move(all));
}

nb::dict to_dict(const ChannelStatus& status) {
  nb::dict all;
  all["name"] = status.name;
  all["backend"] = to_string(status.backend);
  all["retain"] = status.retain;
  all["max_producers"] = status.max_producers;
  all["owner_pid"] = status.owner.pid;
  all["owner_alive"] = status.owner_alive;
  all["owner_state"] = to_string(status.owner.state);
  all["slot_bytes"] = status.slot_bytes;
  all["slots"] = to_dict(status.slots);
  all["memory"] = to_dict(named_counts(status.memory));
  all["host_memory"] = to_dict(named_counts(status.host_memory));
  all["jobs"] = to_dict(named_counts(status.jobs));
  all["p50_us"] = status.p50_us;
  all["p99_us"] = status.p99_us;
  all["consumers"] = to_list(status.consumers);
  all["clients"] = to_list(status.clients);
  return all;
}

}  // namespace baton::python

NB_MODULE(_core, module) {  // NOLINT: the macro's own code
  using namespace baton;
  using namespace baton::python;
  // Views and endpoints may rightly live until the interpreter ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("__version__") = BATON_VERSION;
  bind_tensor(module);
  bind_regions(module);
  bind_packing(module);
  bind_leases(module);
  bind_endpoints(module);
  bind_weights(module);
  module.def("gpus", gpus, R"(Returns a list of the GPUs that this process can see.

Each is a dict of its `ordinal`, `name`, `uuid` and `memory_bytes`. It creates no
CUDA context and waits for no process. Raises `NoDevice` if there is no GPU.)");
  module.def("remove_if_dead", remove_if_dead, nb::arg("name"));
  module.def("exit_with", support::exit_with, nb::arg("pid"));
  module.def("keep_freed_memory", keep_freed_memory);
  nb::class_<Reference>{module, "Reference", "Records that this process may still use a channel."}
      .def(nb::init<std::string_view>(), nb::call_guard<Unlocked>())
      .def("fileno", &Reference::descriptor)
      .def("is_open", &Reference::is_open)
      .def("slots", [](const Reference& self) { return python::to_dict(self.slots()); })
      .def("lend", &Reference::lend)
      .def("redeem", &Reference::redeem);

  module.def("channels", list_channels, R"(Returns the sorted names of the channels on this host.

They include channels whose owners have died. It does not block or start CUDA.)");
  module.def(
      "status",
      [](std::string_view name, const Path& socket) -> nb::object {
        const auto status = [&] {
          const Unlocked unlocked;
          return inspect(name, to_path(socket));
        }();
        return status ? nb::object{python::to_dict(*status)} : nb::none();
      },
      nb::arg("name"), nb::kw_only(), nb::arg("socket") = nb::none(),
      nb::sig("def status(name: str, *, socket: str | os.PathLike | None = None) -> dict | None"),
      R"(Returns a snapshot of a channel as a dict, or None if there is no such channel.

The keys are `name`, `backend`, `retain`, `max_producers`, `owner_pid`,
`owner_alive`, `owner_state`, `slot_bytes`, `slots` (counts by state), `jobs`
(totals), `p50_us` and `p99_us` (from submit to collect), and the lists
`consumers` and `clients`.
`memory`, and a GPU channel's `host_memory`, give the bytes that are `in_use`,
`allocated`, `allowed` and `retired`.

It does not attach or start CUDA. It blocks only with `socket`, to ask the owner
there, and then raises `Timeout` if the owner does not answer.)");
}
