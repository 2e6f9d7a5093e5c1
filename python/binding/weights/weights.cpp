// Shared and streamed weights, for baton._weights.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <baton/weights_publisher.hpp>
#include <baton/weights_reader.hpp>
#include <baton/weights_receiver.hpp>
#include <baton/weights_sender.hpp>

#include "python/binding/endpoint.hpp"
#include "python/binding/values/region.hpp"
#include "python/binding/weights/exchange.hpp"
#include "python/binding/weights/inventory.hpp"

namespace baton::python {

namespace {

using namespace nb::literals;
using Extents = std::vector<std::int64_t>;
/// Name, type, shape, address, device, and strides in bytes.
using WeightFields = std::tuple<std::string, std::string, Extents, std::uintptr_t, int, Extents>;
/// Pairs of a GPU and a stream.
using StreamList = std::vector<std::pair<int, std::intptr_t>>;
using Publisher = Endpoint<WeightsPublisher>;
using Cast = std::optional<std::string>;
/// Empty once it has been closed.
struct Sender {
  std::optional<WeightsSender> open;
};

WeightSource to_weight(WeightFields given) {
  auto& [name, dtype, shape, address, device, strides] = given;
  return {std::move(name),
          to_dtype(dtype),
          std::move(shape),
          {to_pointer(address), device},
          std::move(strides)};
}

std::optional<DType> to_cast(const Cast& cast) {
  return cast ? std::optional{to_dtype(*cast)} : std::nullopt;
}

Backend backend_for(int device) { return device < 0 ? Backend::host : Backend::automatic; }

void make_table(WeightsTable* self, std::vector<WeightFields> given, int device, const Cast& cast) {
  std::vector<WeightSource> sources;
  for (WeightFields& source : given) {
    sources.push_back(to_weight(std::move(source)));
  }
  const Unlocked unlocked;
  new (self) WeightsTable{sources, device, to_cast(cast)};
}

void create_publisher(Publisher* self, const std::string& name, int device, std::size_t versions,
                      const Path& socket, const std::string& group) {
  const WeightsOptions options{backend_for(device), device, versions, to_path(socket), group};
  new (self) Publisher{name, wait_unlocked([&] { return WeightsPublisher{name, options}; })};
}

Publisher attach_publisher(const std::string& name, const Path& socket, Seconds seconds) {
  auto attached = wait_unlocked(
      [&] { return WeightsPublisher::attach(name, to_path(socket), to_timeout(seconds)); });
  if (!attached) {
    raise("Timeout", support::concat("no owner of channel \"", name,
                                     "\" answered; start `baton serve ", name, " --weights`"));
  }
  return {name, std::move(*attached)};
}

/// With an `inventory`, it publishes only if the `model` has not changed, and otherwise returns
/// nothing. The GPU copies the tensors that have been checked while the others are.
std::optional<std::uint64_t> publish(const Publisher& self, const WeightsTable& table,
                                     const nb::bytes& note, const StreamList& streams,
                                     Seconds seconds, const Inventory* inventory,
                                     nb::handle model) {
  std::vector<DeviceStream> after;
  for (const auto& [device, stream] : streams) {
    after.push_back({device, to_stream(stream)});
  }
  auto draft = wait_unlocked([&] { return self.peer().begin(table, after, to_timeout(seconds)); });
  if (!draft) {
    raise_status(draft.status(), self.name, 0);
  }
  std::optional<nb::list> kept_alive;
  if (inventory != nullptr) {
    kept_alive = inventory->check(model, [&](std::size_t checked) { draft->start(checked); });
    if (!kept_alive) {
      return std::nullopt;
    }
  }
  return wait_unlocked([&, bytes = to_span(note)] { return draft->publish(bytes); });
}

nb::dict tensors_of(const WeightsVersion& self) {
  const auto owner = std::make_shared<WeightsVersion>(self);
  nb::dict all;
  for (const auto& [name, info, offset] : self.tensors()) {
    all[nb::cast(name)] =
        Tensor{owner, nullptr, self.data() + offset, info, self.device(), self.device() >= 0};
  }
  return all;
}

void require_tensors(const WeightsVersion& self,
                     const std::vector<std::tuple<std::string, std::string, Extents>>& given) {
  std::vector<NamedTensor> expected;
  for (const auto& [name, dtype, shape] : given) {
    expected.push_back({name, {to_dtype(dtype), shape}});
  }
  self.require_tensors(expected);
}

bool wait(WeightsReader& self, Seconds seconds) {
  return wait_unlocked([&] { return self.wait(to_timeout(seconds)); });
}

bool refresh(WeightsReader& self, WeightsVersion& version) {
  return wait_unlocked([&] { return self.refresh(version); });
}

std::optional<WeightsVersion> receive(WeightsReader& self, Seconds seconds) {
  auto version = wait_unlocked([&] { return self.receive(to_timeout(seconds)); });
  return version ? std::optional{std::move(*version)} : std::nullopt;
}

/// Returns the name and the Tensor of each weight, with None or, for a piece, the type, the shape
/// and the piece's start. At the end of the version it returns None.
nb::object receive_bucket(WeightsReceiver& self, Seconds seconds) {
  auto bucket = wait_unlocked([&] { return self.receive(to_timeout(seconds)); });
  if (bucket.status() == Status::finished) {
    return nb::none();
  }
  if (!bucket) {
    raise(bucket.status() == Status::timed_out ? "Timeout" : "OwnerLost",
          "no more weights came from a sender; start it, or check the name with `baton status`");
  }
  nb::list all;
  for (const auto& [name, whole, start, bytes, device, data] : *bucket) {
    const bool is_piece = bytes != whole.bytes();
    const TensorInfo info =
        is_piece ? TensorInfo{DType::uint8, {static_cast<std::int64_t>(bytes)}} : whole;
    nb::object place = nb::none();
    if (is_piece) {
      place = nb::make_tuple(to_string(whole.dtype()),
                             Extents{whole.shape().begin(), whole.shape().end()}, start);
    }
    all.append(
        nb::make_tuple(name, Tensor{data, nullptr, data.get(), info, device, device >= 0}, place));
  }
  return all;
}

void bind_streams(nb::module_& module) {
  nb::class_<WeightSource>{module, "WeightSource"}
      .def(
          "__init__",
          [](WeightSource* self, WeightFields fields) {
            new (self) WeightSource{to_weight(std::move(fields))};
          },
          "fields"_a)
      .def_static("of", describe_weight, "name"_a, "tensor"_a, "dtype"_a)
      .def_prop_ro("device", [](const WeightSource& self) { return self.location.device; });

  nb::class_<Sender>{module, "WeightsSender"}
      .def(
          "__init__",
          [](Sender* self, const std::string& name, int device, std::size_t buffer_bytes,
             const Cast& cast, const Path& socket, const std::string& group) {
            const WeightsSenderOptions options{backend_for(device), device,          buffer_bytes,
                                               to_cast(cast),       to_path(socket), group};
            new (self) Sender{wait_unlocked([&] { return WeightsSender{name, options}; })};
          },
          "name"_a, "device"_a, "buffer_bytes"_a, "cast"_a.none(), "socket"_a.none(), "group"_a)
      .def(
          "wait_for_receivers",
          [](Sender& self, std::size_t count, Seconds seconds) {
            return wait_unlocked(
                [&] { return self.open.value().wait_for_receivers(count, to_timeout(seconds)); });
          },
          "count"_a, "timeout"_a.none())
      .def(
          "add",
          [](Sender& self, const WeightSource& source, StreamHandle handle, Seconds seconds) {
            const auto stream = handle ? std::optional{to_stream(*handle)} : std::nullopt;
            wait_unlocked([&] { self.open.value().add(source, stream, to_timeout(seconds)); });
          },
          "source"_a, "stream"_a.none(), "timeout"_a.none())
      .def(
          "finish",
          [](Sender& self, Seconds seconds) {
            wait_unlocked([&] { self.open.value().finish(to_timeout(seconds)); });
          },
          "timeout"_a.none())
      .def("close", [](Sender& self) { self.open.reset(); }, nb::call_guard<Unlocked>());

  nb::class_<WeightsReceiver>{module, "WeightsReceiver"}
      .def(
          "__init__",
          [](WeightsReceiver* self, std::string_view name, const Path& socket) {
            new (self) WeightsReceiver{name, to_path(socket)};
          },
          "name"_a, "socket"_a.none())
      .def("receive", receive_bucket, "timeout"_a.none());
}

}  // namespace

void bind_weights(nb::module_& module) {
  bind_streams(module);
  nb::class_<WeightsTable>{module, "WeightsTable"}.def("__init__", make_table, "sources"_a,
                                                       "device"_a, "cast"_a.none());

  nb::class_<Inventory>{module, "Inventory"}
      .def(nb::init<>())
      .def("take", &Inventory::take, "model"_a);

  nb::class_<Publisher>{module, "WeightsPublisher"}
      .def("__init__", create_publisher, "name"_a, "device"_a, "versions"_a, "socket"_a.none(),
           "group"_a)
      .def_static("attach", attach_publisher, "name"_a, "socket"_a.none(), "timeout"_a.none())
      .def("publish", publish, "table"_a, "note"_a, "streams"_a, "timeout"_a.none(),
           "inventory"_a.none(), "model"_a.none())
      .def("leave", &Publisher::leave)
      .def_ro("name", &Publisher::name)
      .def_prop_ro("version", [](const Publisher& self) { return self.peer().version(); })
      .def_prop_ro("device", [](const Publisher& self) { return self.peer().device(); });

  nb::class_<WeightsVersion>{module, "WeightsVersion"}
      .def("tensors", tensors_of)
      .def("require_tensors", require_tensors, "expected"_a)
      .def("region",
           [](const WeightsVersion& self) {
             return Region{std::make_shared<WeightsVersion>(self),
                           Location{const_cast<std::byte*>(self.data()), self.device()},
                           self.bytes()};
           })
      .def_prop_ro("number", &WeightsVersion::number)
      .def_prop_ro("device", &WeightsVersion::device)
      .def_prop_ro("note", [](const WeightsVersion& self) {
        return nb::bytes{self.note().data(), self.note().size()};
      });

  nb::class_<WeightsReader>{module, "WeightsReader"}
      .def(
          "__init__",
          [](WeightsReader* self, std::string_view name, const Path& socket) {
            new (self) WeightsReader{name, to_path(socket)};
          },
          "name"_a, "socket"_a.none())
      .def("wait", wait, "timeout"_a.none())
      .def("refresh", refresh, "version"_a)
      .def("receive", receive, "timeout"_a.none())
      .def("publisher_is_alive", &WeightsReader::publisher_is_alive, nb::call_guard<Unlocked>());
}

}  // namespace baton::python
