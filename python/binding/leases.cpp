#include "python/binding/leases.hpp"

#include <nanobind/stl/pair.h>

#include "python/binding/lease_docs.hpp"
#include "python/binding/values/parcel.hpp"

namespace baton::python {

namespace {

using namespace nb::literals;
using Extents = std::vector<std::int64_t>;

struct Lease {
  std::shared_ptr<Handle> handle;
  std::size_t position = 0;
  bool whole = true;  ///< False for an item of a batch, which ends only with it.

  template <class View = ReadView>
  [[nodiscard]] View view() const {
    return handle->lease().slot<View>(position);
  }
};

struct BatchLease : Lease {};
struct Item : Lease {};
struct SampleItem : Item {};
struct WritableItem : Item {};
struct JobItem : WritableItem {};
struct SlotItem : WritableItem {};
struct ResultItem : SlotItem {};

nb::object make_item(const Lease& lease) {
  const SharedLease& held = lease.handle->lease();
  if (held.is<ResultView>()) {
    return nb::cast(ResultItem{{{{lease}}}});
  }
  if (held.is<WriteView>()) {
    return nb::cast(SlotItem{{{lease}}});
  }
  return held.is<JobView>() ? nb::cast(JobItem{{{lease}}}) : nb::cast(SampleItem{{lease}});
}

Handle& whole_handle(const Lease& lease) {
  if (!lease.whole) {
    throw Error{ErrorCode::misuse, "an item of a batch is handed on with its batch"};
  }
  return *lease.handle;
}

nb::bytes to_bytes(std::span<const std::byte> bytes) {
  return nb::bytes{bytes.data(), bytes.size()};
}

TensorInfo to_info(nb::handle dtype, const Extents& shape, const std::optional<Extents>& strides) {
  static const nb::handle dtype_name = frameworks("dtype_name");
  const nb::object name = nb::isinstance<nb::str>(dtype) ? nb::borrow(dtype) : dtype_name(dtype);
  return {to_dtype(nb::cast<std::string_view>(name)), shape,
          strides ? TensorInfo::Extents{*strides} : TensorInfo::Extents{}};
}

Tensor whole_tensor(const Item& self) {
  const ReadView view = self.view();
  return self.handle->tensor(view.data(), view.tensor());
}

Tensor named_tensor(const Item& self, const NamedTensor& named) {
  return self.handle->tensor(self.view().data<std::byte>() + named.offset, named.tensor);
}

Regions item_regions(const Item& self) {
  const ReadView view = self.view();
  const std::size_t bytes = view.capacity();
  const std::size_t host_bytes = view.host_capacity();
  // Asking for the GPU starts CUDA, which a slot with nothing on it must not do.
  const int device = bytes == 0 ? -1 : self.handle->lease().memory().device();
  return {{self.handle, view.data<std::byte>(), bytes, device},
          {self.handle, host_bytes == 0 ? nullptr : view.host_data<std::byte>(), host_bytes, -1}};
}

bool try_to_reallocate(const WritableItem& self, bool on_host, std::size_t bytes, Seconds timeout) {
  return reallocate(self.handle->endpoint(), self.handle->lease(), self.position, on_host, bytes,
                    timeout, true);
}

bool make_room(const SlotItem& self, std::size_t bytes, std::size_t host_bytes, Seconds timeout) {
  return (bytes <= self.view().capacity() || try_to_reallocate(self, false, bytes, timeout)) &&
         (host_bytes == 0 || host_bytes <= self.view().host_capacity() ||
          try_to_reallocate(self, true, host_bytes, timeout));
}

bool try_to_fill(const SlotItem& self, const Parcel& parcel) {
  if (!make_room(self, parcel.bytes(), parcel.host_bytes(), 0)) {
    return false;
  }
  parcel.write(item_regions(self));
  self.view<WriteView>().set_user_bytes(to_span(parcel.note()));
  return true;
}

std::vector<Tensor> runs_of(const BatchLease& self) {
  std::vector<Tensor> runs;
  for (const Stacked& run : self.handle->lease().runs()) {
    runs.push_back(self.handle->tensor(run.data, run.tensor));
  }
  return runs;
}

Tensor stack_of(const BatchLease& self) {
  SharedLease& lease = self.handle->lease();
  if (!lease.is<JobView>()) {
    throw Error{ErrorCode::misuse, "only jobs can be stacked; use runs()"};
  }
  const Stacked stacked = lease.stack(self.handle->consumer());
  const int device = lease.memory().device();
  // The gather runs on the default stream, but the view must be ready on any stream.
  if (stacked.gathered && device >= 0) {
    const Unlocked unlocked;
    synchronize(device, nullptr);
  }
  return self.handle->tensor(stacked.data, stacked.tensor);
}

template <class Class>
void def_submit(Class& type) {
  type.def("submit", [](const Lease& self) { whole_handle(self).submit(); }, doc::submit_lease);
}

template <class Class>
void def_complete(Class& type) {
  type.def(
      "complete", [](const Lease& self) { whole_handle(self).complete(); }, doc::complete_lease);
}

void bind_item(nb::module_& module) {
  nb::class_<Item, Lease> item{module, "Item", doc::item};
  def_views(item, whole_tensor);
  item.def_prop_ro("tensor", whole_tensor, doc::item_tensor)
      .def(
          "__getitem__",
          [](const Item& self, std::string_view name) {
            return named_tensor(self, self.view().tensor(name));
          },
          nb::sig("def __getitem__(self, name: str, /) -> Tensor"), doc::named_tensor)
      .def(
          "tensors",
          [](const Item& self) {
            nb::dict all;
            for (const NamedTensor& named : self.view().tensors()) {
              all[nb::cast(named.name)] = named_tensor(self, named);
            }
            return all;
          },
          doc::tensors)
      .def("_regions", item_regions)
      .def_prop_ro("_index", [](const Item& self) { return self.view().index(); })
      .def_prop_ro("_host_capacity", [](const Item& self) { return self.view().host_capacity(); })
      .def_prop_ro(
          "tag", [](const Item& self) { return self.view().tag(); }, doc::tag)
      .def_prop_ro(
          "sequence", [](const Item& self) { return self.view().sequence(); }, doc::sequence)
      .def_prop_ro(
          "capacity", [](const Item& self) { return self.view().capacity(); }, doc::capacity)
      .def_prop_ro(
          "device", [](const Item& self) { return self.handle->lease().memory().device(); },
          doc::item_device)
      .def_prop_ro(
          "user_bytes", [](const Item& self) { return to_bytes(self.view().user_bytes()); },
          doc::user_bytes)
      .def_prop_ro(
          "reply", [](const Item& self) { return to_bytes(self.view().reply()); }, doc::reply);

  nb::class_<SampleItem, Item>{module, "Sample", doc::sample}.def_prop_ro(
      "missed", [](const SampleItem& self) { return self.view<SampleView>().missed(); },
      doc::missed);

  nb::class_<WritableItem, Item>{module, "WritableItem", doc::writable_item}
      .def(
          "reallocate",
          [](const WritableItem& self, std::size_t nbytes, Seconds timeout) {
            reallocate(self.handle->endpoint(), self.handle->lease(), self.position, false, nbytes,
                       timeout, false);
          },
          "nbytes"_a, "timeout"_a = nb::none(), doc::reallocate)
      .def("_try_to_reallocate", try_to_reallocate, "on_host"_a, "nbytes"_a, "timeout"_a.none())
      .def(
          "describe",
          [](const WritableItem& self, nb::handle dtype, const Extents& shape,
             const std::optional<Extents>& strides) {
            self.view<SlotView>().describe(to_info(dtype, shape, strides));
            return whole_tensor(self);
          },
          "dtype"_a, "shape"_a, "strides"_a = nb::none(), doc::describe)
      .def(
          "add_tensor",
          [](const WritableItem& self, std::string_view name, nb::handle dtype,
             const Extents& shape, const std::optional<Extents>& strides) {
            const TensorInfo info = to_info(dtype, shape, strides);
            return self.handle->tensor(self.view<SlotView>().add_tensor(name, info), info);
          },
          "name"_a, "dtype"_a, "shape"_a, "strides"_a = nb::none(), doc::add_tensor)
      .def(
          "clear_tensors", [](const WritableItem& self) { self.view<SlotView>().clear_tensors(); },
          doc::clear_tensors);
}

void bind_job(nb::module_& module) {
  nb::class_<JobItem, WritableItem> job{module, "Job", doc::job};
  def_complete(job);
  job.def(
         "fail",
         [](const JobItem& self, const nb::str& message) {
           self.view<JobView>().fail(to_utf8(message));
           if (self.whole) {
             self.handle->complete();
           }
         },
         "message"_a, doc::fail)
      .def_prop_rw(
          "reply", [](const JobItem& self) { return to_bytes(self.view().reply()); },
          [](const JobItem& self, const nb::bytes& bytes) {
            self.view<JobView>().set_reply(to_span(bytes));
          },
          doc::reply)
      // A property, because Python can run a signal handler after a call but not after an
      // assignment. Queue relies on that to mark an item as taken just as it returns it.
      .def_prop_rw(
          "_taken",
          [](const JobItem& self) {
            return self.handle->on_release == Handle::OnRelease::complete;
          },
          [](const JobItem& self, bool taken) {
            self.handle->on_release =
                taken ? Handle::OnRelease::complete : Handle::OnRelease::requeue;
          });
}

void bind_slot(nb::module_& module) {
  nb::class_<SlotItem, WritableItem> slot{module, "Slot", doc::slot};
  def_submit(slot);
  slot.def("_make_room", make_room, "nbytes"_a, "host_nbytes"_a, "timeout"_a.none(),
           "Gives the slot at least this much memory, or returns False after `timeout` for one "
           "region.")
      .def("_try_to_fill", try_to_fill,
           "Writes a parcel and its note, or returns False if there is no memory for it now.");
  slot.def_prop_rw(
          "tag", [](const SlotItem& self) { return self.view().tag(); },
          [](const SlotItem& self, std::uint64_t tag) { self.view<WriteView>().set_tag(tag); },
          doc::tag)
      .def_prop_rw(
          "user_bytes", [](const SlotItem& self) { return to_bytes(self.view().user_bytes()); },
          [](const SlotItem& self, const nb::bytes& bytes) {
            self.view<WriteView>().set_user_bytes(to_span(bytes));
          },
          doc::user_bytes)
      .def(
          "set_deadline",
          [](const SlotItem& self, Seconds seconds) {
            self.view<WriteView>().set_deadline(to_timeout(seconds));
          },
          "seconds"_a.none(), doc::set_deadline)
      .def(
          "set_expiry",
          [](const SlotItem& self, Seconds seconds) {
            self.view<WriteView>().set_expiry(to_timeout(seconds));
          },
          "seconds"_a.none(), doc::set_expiry)
      .def(
          "set_repeatable",
          [](const SlotItem& self, std::size_t retries) {
            self.view<WriteView>().set_repeatable(retries);
          },
          "retries"_a, doc::set_repeatable);

  nb::class_<ResultItem, SlotItem>{module, "Result", doc::result}
      .def_prop_ro(
          "outcome",
          [](const ResultItem& self) { return to_string(self.view<ResultView>().outcome()); },
          doc::outcome)
      .def_prop_ro(
          "message",
          [](const ResultItem& self) {
            const std::string message = self.view<ResultView>().message();
            return nb::bytes{message.data(), message.size()}.attr("decode")("utf-8", "replace");
          },
          doc::message)
      .def_prop_ro(
          "consumer_pid",
          [](const ResultItem& self) { return self.view<ResultView>().consumer_pid(); },
          doc::consumer_pid);
}

void bind_batch(nb::module_& module) {
  nb::class_<BatchLease, Lease> batch{module, "Batch", doc::batch};
  def_submit(batch);
  def_complete(batch);
  batch.def("__len__", [](const BatchLease& self) { return self.handle->lease().size(); })
      .def("__getitem__",
           [](const BatchLease& self, std::ptrdiff_t index) {
             const std::size_t size = self.handle->lease().size();
             const std::size_t position = static_cast<std::size_t>(index) + (index < 0 ? size : 0);
             if (position >= size) {
               throw nb::index_error("the batch has no such item");
             }
             return make_item({self.handle, position, false});
           })
      .def(
          "describe",
          [](const BatchLease& self, nb::handle dtype, const Extents& shape,
             const std::optional<Extents>& strides) {
            const TensorInfo info = to_info(dtype, shape, strides);
            const SharedLease& lease = self.handle->lease();
            for (std::size_t position = 0; position < lease.size(); ++position) {
              lease.slot<SlotView>(position).describe(info);
            }
          },
          "dtype"_a, "shape"_a, "strides"_a = nb::none(), doc::describe_batch)
      .def("runs", runs_of, doc::runs)
      .def("stack", stack_of, doc::stack);
  batch.attr("__class_getitem__") =
      nb::module_::import_("builtins")
          .attr("classmethod")(nb::module_::import_("types").attr("GenericAlias"));
}

}  // namespace

nb::object make_lease(std::shared_ptr<Handle> handle, bool batch) {
  return batch ? nb::cast(BatchLease{{std::move(handle)}}) : make_item({std::move(handle)});
}

Handle& handle_of(nb::handle lease) {
  if (!nb::isinstance<Lease>(lease)) {
    throw nb::type_error("expected a lease");
  }
  return whole_handle(nb::cast<const Lease&>(lease));
}

Regions regions_of(nb::handle item) { return item_regions(nb::cast<const Item&>(item)); }

void bind_leases(nb::module_& module) {
  nb::class_<Lease>{module, "Lease", doc::lease}
      .def(
          "release", [](const Lease& self) { whole_handle(self).release(); }, doc::release)
      .def(
          "add_stream",
          [](const Lease& self, std::intptr_t stream) {
            add_stream(self.handle->lease().memory(), stream);
          },
          "stream"_a, doc::add_stream)
      .def("_follow_current_streams",
           [](const Lease& self) { self.handle->follow_current_streams(); })
      .def("_is_viewed", [](const Lease& self) { return self.handle->lease().is_viewed(); })
      .def("_has_ended", [](const Lease& self) { return self.handle->lease().has_ended(); })
      .def("_keep",
           [](const Lease& self, std::size_t most) { return self.handle->lease().keep(most); })
      .def("__enter__", [](nb::handle self) { return self; })
      .def(
          "__exit__",
          [](const Lease& self, nb::handle, nb::handle exception, nb::handle) {
            whole_handle(self).exit(exception);
          },
          "type"_a.none(), "exception"_a.none(), "traceback"_a.none());
  bind_item(module);
  bind_job(module);
  bind_slot(module);
  bind_batch(module);
}

}  // namespace baton::python
