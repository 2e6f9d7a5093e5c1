// Producer, Channel, Consumer and Subscriber.
#include <nanobind/stl/tuple.h>

#include <baton/channel.hpp>
#include <baton/subscriber.hpp>

#include "python/binding/endpoint.hpp"
#include "python/binding/endpoint_docs.hpp"

namespace baton::python {

namespace {

using namespace nb::literals;
using support::concat;

using PyProducer = Endpoint<Producer>;
using PyConsumer = Endpoint<Consumer>;

template <class Peer, class Options>
Endpoint<Peer> attach(const std::string& name, const Options& options, Seconds timeout) {
  auto peer = wait_unlocked(
      [&, limit = to_timeout(timeout)] { return Peer::attach(name, options, limit); });
  if (!peer) {
    raise("Timeout", concat("no owner of channel \"", name,
                            "\" answered in time; start it, or check the name"));
  }
  return {name, *std::move(peer), options.reconnect};
}

template <class Peer>
void create(Endpoint<Peer>* self, const std::string& name, const nb::kwargs& given) {
  const HeldOptions held = to_channel_options(given);
  auto peer = [&] {
    const Unlocked unlocked;
    return Peer{name, held.options};
  }();
  new (self) Endpoint<Peer>{name, std::move(peer)};
}

template <class Peer>
std::size_t drain_and_close(const Endpoint<Peer>& self, Seconds seconds) {
  const Timeout timeout = to_timeout(seconds);
  return wait_unlocked([&] { return seconds ? self.peer().close(timeout) : self.peer().close(); });
}

/// Defines the methods that Producer and Channel have in common.
template <class Peer>
void def_closing(nb::class_<Endpoint<Peer>>& type) {
  using Self = Endpoint<Peer>;
  type.def("__init__", create<Peer>, "name"_a, "options"_a,
           nb::sig("def __init__(self, name: str, **options) -> None"), doc::create)
      .def_ro("name", &Self::name, doc::name)
      .def(
          "status", [](const Self& self) { return to_dict(self.peer().status()); }, doc::status)
      .def("close", drain_and_close<Peer>, "drain_timeout"_a = nb::none(), doc::close)
      .def("_leave", &Self::leave)
      .def("__enter__", [](nb::handle self) { return self; })
      .def(
          "__exit__",
          [](Self& self, nb::handle, nb::handle exception, nb::handle) {
            const std::size_t cancelled =
                drain_and_close(self, exception.is_none() ? Seconds{} : 0);
            self.leave();
            if (cancelled != 0 && exception.is_none() &&
                PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                                 "channel \"%s\" closed with %zu jobs that no consumer took within "
                                 "drain_timeout",
                                 self.name.c_str(), cancelled) != 0) {
              throw nb::python_error{};
            }
          },
          "type"_a.none(), "exception"_a.none(), "traceback"_a.none());
}

/// Whether a loop goes on after this exception. A client's does not, as it may have lost jobs.
template <class Peer>
bool loops_past(const Endpoint<Peer>& self, nb::handle exception) {
  return !std::same_as<Peer, Producer> && self.follows &&
         std::ranges::any_of(
             std::array{"Ended", "OwnerLost", "Reconnected"}, [&](const char* kind) {
               return nb::isinstance(exception, nb::module_::import_("baton.errors").attr(kind));
             });
}

/// Defines the methods that Producer, Consumer and Subscriber have in common. Iterating calls the
/// method `next` until it raises Ended.
template <class Peer>
void def_taking(nb::class_<Endpoint<Peer>>& type, const char* next) {
  using Self = Endpoint<Peer>;
  type.def("constant", &Self::constant, "name"_a, doc::constant)
      .def_prop_ro(
          "device", [](const Self& self) { return self.peer().device(); }, doc::device)
      .def_prop_ro(
          "viewed", [](const Self& self) { return self.peer().viewed(); }, doc::viewed)
      .def(
          "flush", [](const Self& self) { wait_unlocked([&] { return self.peer().flush(); }); },
          doc::flush)
      .def("_is_flushed", [](const Self& self) { return self.peer().flush(0s); })
      .def(
          "fileno", [](const Self& self) { return self.peer().fileno(); }, doc::fileno)
      .def(
          "interrupt",
          [](Self& self) {
            ++self.interrupts;
            self.peer().interrupt();
          },
          doc::interrupt)
      .def_ro("_interrupts", &Self::interrupts)
      .def("_take_interrupt", [](const Self& self) { return self.peer().take_interrupt(); })
      .def_ro("reconnects", &Self::reconnects, doc::reconnects)
      .def("_loops_past", loops_past<Peer>)
      .def("__iter__", [](nb::handle self) { return self; })
      .def("__next__", [next](nb::handle self) {
        while (true) {
          try {
            return self.attr(next)();
          } catch (const nb::python_error& error) {
            if (nb::cast<bool>(self.attr("_loops_past")(error.value()))) {
              continue;
            }
            if (error.matches(nb::module_::import_("baton.errors").attr("Ended"))) {
              throw nb::stop_iteration();
            }
            throw;
          }
        }
      });
}

/// Defines the methods that Consumer and Subscriber have in common.
template <class Peer>
void def_reading(nb::class_<Endpoint<Peer>>& type, const char* receive_signature,
                 const char* receive_doc) {
  using Self = Endpoint<Peer>;
  def_taking(type, "receive");
  type.def_ro("name", &Self::name, doc::name)
      .def(
          "receive",
          [](nb::pointer_and_handle<Self> self, Seconds timeout) {
            return self.p->lease(self.h, timeout, false, [](Peer& peer, Timeout limit) {
              return peer.receive(nullptr, limit);
            });
          },
          "timeout"_a = nb::none(), nb::sig(receive_signature), receive_doc)
      .def(
          "slots", [](const Self& self) { return to_dict(self.peer().slots()); }, doc::slots)
      .def("close", &Self::leave, doc::leave)
      .def("__enter__", [](nb::handle self) { return self; })
      .def("__exit__", [](Self& self, const nb::args&) { self.leave(); });
}

template <class Call>
auto waits_for_peers(Call call) {
  return [call](const PyProducer& self, std::size_t count, Seconds timeout) {
    return wait_unlocked(
        [&, limit = to_timeout(timeout)] { return (self.peer().*call)(count, limit); });
  };
}

/// Stores each result under its tag in one step, so that no interrupt can come between the two.
void collect_into(nb::pointer_and_handle<PyProducer> self, const nb::dict& results,
                  double timeout) {
  auto batch = self.p->wait(timeout, [&](Producer& peer, Timeout limit) {
    return peer.collect_batch(no_stream(), limits::batch, limit);
  });
  if (!batch && batch.status() != Status::timed_out) {
    raise_status(batch.status(), self.p->name, 0);
  }
  while (batch && !batch->empty()) {
    ResultBatch first = std::exchange(*batch, batch->split_off(1));
    const nb::int_ tag{first[0].tag()};
    results[tag] = self.p->wrap(self.h, std::move(first), false, Streams::named);
  }
}

void bind_producer(nb::module_& module) {
  using Self = nb::pointer_and_handle<PyProducer>;
  nb::class_<PyProducer> type{module, "Producer", doc::producer};
  def_closing(type);
  def_taking(type, "collect");
  type.def_static(
          "attach",
          [](const std::string& name, Seconds timeout, Seconds drain_timeout,
             const std::string& gpu, bool start_cuda, bool notify_systemd, const Path& socket,
             bool reconnect) {
            const ClientOptions options{to_timeout(drain_timeout),
                                        Placement{gpu, false, start_cuda}, notify_systemd,
                                        to_path(socket), reconnect};
            return attach<Producer>(name, options, timeout);
          },
          "name"_a, nb::kw_only(), "timeout"_a = nb::none(), "drain_timeout"_a.none() = 10.0,
          "gpu"_a = "", "start_cuda"_a = true, "notify_systemd"_a = false, "socket"_a = nb::none(),
          "reconnect"_a = false, doc::attach)
      .def(
          "acquire",
          [](Self self, Seconds timeout, std::size_t nbytes) {
            return self.p->lease(self.h, timeout, false, [&](Producer& peer, Timeout limit) {
              return peer.acquire(nullptr, nbytes, limit);
            });
          },
          "timeout"_a = nb::none(), nb::kw_only(), "nbytes"_a = 0,
          nb::sig("def acquire(self, timeout: float | None = None, *, nbytes: int = 0) -> Slot"),
          doc::acquire)
      .def(
          "_acquire_quietly",
          [](Self self, Seconds timeout) {
            return self.p->quiet_lease(self.h, timeout, [&](Producer& peer, Timeout limit) {
              return peer.acquire(no_stream(), limit);
            });
          },
          "timeout"_a.none())
      .def(
          "acquire_fileno", [](const PyProducer& self) { return self.peer().acquire_fileno(); },
          doc::acquire_fileno)
      .def("_is_open", [](const PyProducer& self) { return self.peer().is_open(); })
      .def("_collect_into", collect_into, "results"_a, "timeout"_a)
      .def("_memory_is_short", [](const PyProducer& self) { return self.peer().memory_is_short(); })
      .def("_is_queued",
           [](const PyProducer& self, std::uint64_t tag) { return self.peer().is_queued(tag); })
      .def(
          "acquire_batch",
          [](Self self, std::size_t most, Seconds timeout, std::size_t nbytes) {
            return self.p->lease(self.h, timeout, true, [&](Producer& peer, Timeout limit) {
              return peer.acquire_batch(nullptr, most, nbytes, limit);
            });
          },
          "most"_a = limits::batch, "timeout"_a = nb::none(), nb::kw_only(), "nbytes"_a = 0,
          nb::sig("def acquire_batch(self, most: int = 512, timeout: float | None = None, *, "
                  "nbytes: int = 0) -> Batch[Slot]"),
          doc::acquire_batch)
      .def(
          "collect",
          [](Self self, Seconds timeout) {
            return self.p->lease(self.h, timeout, false, [](Producer& peer, Timeout limit) {
              return peer.collect(nullptr, limit);
            });
          },
          "timeout"_a = nb::none(),
          nb::sig("def collect(self, timeout: float | None = None) -> Result"), doc::collect)
      .def(
          "collect_batch",
          [](Self self, std::size_t most, Seconds timeout) {
            return self.p->lease(self.h, timeout, true, [&](Producer& peer, Timeout limit) {
              return peer.collect_batch(nullptr, most, limit);
            });
          },
          "most"_a = limits::batch, "timeout"_a = nb::none(),
          nb::sig("def collect_batch(self, most: int = 512, timeout: float | None = None) -> "
                  "Batch[Result]"),
          doc::collect_batch)
      .def(
          "submit", [](const PyProducer&, nb::handle lease) { handle_of(lease).submit(); },
          "lease"_a, nb::sig("def submit(self, lease: Slot | Batch) -> None"), doc::submit)
      .def(
          "cancel",
          [](const PyProducer& self, std::uint64_t tag) { return self.peer().cancel(tag); },
          "tag"_a, doc::cancel)
      .def(
          "finish", [](const PyProducer& self) { self.peer().finish(); }, doc::finish)
      .def("wait_for_consumers", waits_for_peers(&Producer::wait_for_consumers), "count"_a = 1,
           "timeout"_a = nb::none(), doc::wait_for_consumers)
      .def("wait_for_producers", waits_for_peers(&Producer::wait_for_producers), "count"_a,
           "timeout"_a = nb::none(), doc::wait_for_producers)
      .def_prop_ro(
          "consumers", [](const PyProducer& self) { return self.peer().consumers(); },
          doc::consumers)
      .def_prop_ro(
          "outstanding", [](const PyProducer& self) { return self.peer().outstanding(); },
          doc::outstanding)
      .def(
          "overdue",
          [](const PyProducer& self) {
            std::vector<std::tuple<std::uint64_t, int, double>> jobs;
            for (const OverdueJob& job : self.peer().overdue()) {
              jobs.emplace_back(job.tag, job.consumer_pid,
                                std::chrono::duration<double>{job.age}.count());
            }
            return jobs;
          },
          doc::overdue);
}

template <class Take>
nb::object take_quietly(nb::pointer_and_handle<PyConsumer> self, Seconds timeout, bool goes_back,
                        Take take) {
  nb::object job = self.p->quiet_lease(self.h, timeout, take);
  if (goes_back && !job.is_none()) {
    handle_of(job).on_release = Handle::OnRelease::requeue;
  }
  return job;
}

void bind_consumer(nb::module_& module) {
  nb::class_<PyConsumer> type{module, "Consumer", doc::consumer};
  def_reading(type, "def receive(self, timeout: float | None = None) -> Job", doc::receive_job);
  type.def(
          "__init__",
          [](PyConsumer* self, const std::string& name, Seconds timeout, std::size_t stage,
             std::size_t max_held, const std::string& gpu, bool copy, bool start_cuda,
             bool notify_systemd, const Path& socket, bool reconnect) {
            new (self) PyConsumer{attach<Consumer>(name,
                                                   ConsumerOptions{max_held,
                                                                   stage,
                                                                   {gpu, copy, start_cuda},
                                                                   notify_systemd,
                                                                   to_path(socket),
                                                                   reconnect},
                                                   timeout)};
          },
          "name"_a, nb::kw_only(), "timeout"_a = nb::none(), "stage"_a = 0,
          "max_held"_a = limits::slots, "gpu"_a = "", "copy"_a = false, "start_cuda"_a = true,
          "notify_systemd"_a = false, "socket"_a = nb::none(), "reconnect"_a = false,
          doc::consumer_init)
      .def(
          "receive_batch",
          [](nb::pointer_and_handle<PyConsumer> self, std::size_t most, Seconds timeout,
             double seconds) {
            const Timeout linger = to_timeout(seconds);
            return self.p->lease(
                self.h, timeout, true,
                [&](Consumer& peer, Timeout limit) {
                  return peer.receive_batch(nullptr, most, limit, linger);
                },
                linger > 0s);
          },
          "most"_a = limits::batch, "timeout"_a = nb::none(), nb::kw_only(), "linger"_a = 0.0,
          nb::sig("def receive_batch(self, most: int = 512, timeout: float | None = None, *, "
                  "linger: float = 0) -> Batch[Job]"),
          doc::receive_jobs)
      .def(
          "_receive_quietly",
          [](nb::pointer_and_handle<PyConsumer> self, Seconds timeout, bool goes_back) {
            return take_quietly(self, timeout, goes_back, [&](Consumer& peer, Timeout limit) {
              return peer.receive(no_stream(), limit);
            });
          },
          "timeout"_a.none(), "goes_back"_a,
          "With `goes_back`, the job returns to the queue unless it is marked as taken.")
      .def(
          "_claim",
          [](nb::pointer_and_handle<PyConsumer> self, std::size_t index, std::uint64_t tag,
             Seconds timeout) {
            return take_quietly(self, timeout, true, [&](Consumer& peer, Timeout limit) {
              return peer.claim(no_stream(), index, tag, limit);
            });
          },
          "index"_a, "tag"_a, "timeout"_a.none())
      .def(
          "complete", [](const PyConsumer&, nb::handle lease) { handle_of(lease).complete(); },
          "lease"_a, nb::sig("def complete(self, lease: Job | Batch[Job]) -> None"), doc::complete);
}

void bind_subscriber(nb::module_& module) {
  using Self = Endpoint<Subscriber>;
  nb::class_<Self> type{module, "Subscriber", doc::subscriber};
  def_reading(type, "def receive(self, timeout: float | None = None) -> Sample",
              doc::receive_sample);
  type.def(
          "__init__",
          [](Self* self, const std::string& name, Seconds timeout, const std::string& delivery,
             const std::string& group, std::size_t max_held, const std::string& gpu, bool copy,
             bool notify_systemd, const Path& socket, bool reconnect) {
            if (delivery != "every" && delivery != "latest") {
              raise("InvalidArgument",
                    concat("delivery is \"every\" or \"latest\", not \"", delivery, '"'));
            }
            const bool latest = delivery == "latest";
            // A loop's variables hold the last buffer while the next is received.
            const SubscriberOptions options{latest ? Delivery::latest : Delivery::every,
                                            group,
                                            max_held != 0 ? max_held : (latest ? 2 : limits::slots),
                                            Placement{gpu, copy},
                                            notify_systemd,
                                            to_path(socket),
                                            reconnect};
            new (self) Self{attach<Subscriber>(name, options, timeout)};
          },
          "name"_a, nb::kw_only(), "timeout"_a = nb::none(), "delivery"_a = "every", "group"_a = "",
          "max_held"_a = 0, "gpu"_a = "", "copy"_a = false, "notify_systemd"_a = false,
          "socket"_a = nb::none(), "reconnect"_a = false, doc::subscriber_init)
      .def(
          "receive_batch",
          [](nb::pointer_and_handle<Self> self, std::size_t most, Seconds timeout) {
            return self.p->lease(self.h, timeout, true, [&](Subscriber& peer, Timeout limit) {
              return peer.receive_batch(nullptr, most, limit);
            });
          },
          "most"_a = limits::batch, "timeout"_a = nb::none(),
          nb::sig("def receive_batch(self, most: int = 512, timeout: float | None = None) -> "
                  "Batch[Sample]"),
          doc::receive_samples);
}

}  // namespace

Producer& producer_of(nb::handle endpoint) {
  if (!nb::isinstance<PyProducer>(endpoint)) {
    raise("Misuse", "only slots and results can be submitted");
  }
  return nb::cast<const PyProducer&>(endpoint).peer();
}

Consumer& consumer_of(nb::handle endpoint) {
  if (!nb::isinstance<PyConsumer>(endpoint)) {
    raise("Misuse", "only jobs can be completed");
  }
  return nb::cast<const PyConsumer&>(endpoint).peer();
}

bool reallocate(nb::handle endpoint, const SharedLease& lease, std::size_t position, bool on_host,
                std::size_t bytes, Seconds timeout, bool quietly) {
  const auto by = [&]<class Peer, class View>(const Endpoint<Peer>& own, const View& view) {
    // A Maybe, so that it can wait as a call for a lease does.
    const auto done = own.wait(timeout, [&](Peer& peer, Timeout limit) -> Maybe<bool> {
      const Status status =
          on_host ? peer.reallocate_host(view, bytes, limit) : peer.reallocate(view, bytes, limit);
      return status == Status::ok ? Maybe<bool>{true} : status;
    });
    if (!done && !(quietly && (done.status() == Status::timed_out ||
                               done.status() == Status::collect_first))) {
      raise_status(done.status(), own.name, 0);
    }
    return bool{done};
  };
  return lease.is<JobView>()
             ? by(nb::cast<const PyConsumer&>(endpoint), lease.slot<JobView>(position))
             : by(nb::cast<const PyProducer&>(endpoint), lease.slot<WriteView>(position));
}

void bind_endpoints(nb::module_& module) {
  bind_producer(module);
  bind_consumer(module);
  bind_subscriber(module);
  nb::class_<Endpoint<Channel>> channel{module, "Channel", doc::channel};
  def_closing(channel);
  channel.def("_is_referenced",
              [](const Endpoint<Channel>& self) { return self.peer().is_referenced(); });
}

}  // namespace baton::python
