// Reader, which finds a value's arrays in the regions that a Parcel was written to.
#include <nanobind/stl/pair.h>

#include "python/binding/values/parcel.hpp"

// After Python.h.
#include <marshal.h>

namespace baton::python {

namespace {

enum class Delivery { copies, views, all_views, large_views, uploads };
constexpr std::size_t large_bytes = 256 << 10;

nb::tuple load_note(std::span<const std::byte> note) {
  const nb::object parts = nb::steal(PyMarshal_ReadObjectFromString(
      reinterpret_cast<const char*>(note.data()), static_cast<Py_ssize_t>(note.size())));
  if (!parts.is_valid()) {
    throw nb::python_error{};
  }
  return nb::cast<nb::tuple>(parts);
}

template <class T>
T field(const nb::tuple& fields, std::size_t index) {
  if (index >= fields.size()) {
    throw Error{ErrorCode::incompatible, "an item's description is damaged"};
  }
  return nb::cast<T>(nb::handle{PyTuple_GET_ITEM(fields.ptr(), static_cast<Py_ssize_t>(index))});
}

/// The fields of an array's place that say where its block is.
struct Block {
  explicit Block(const nb::tuple& place)
      : offset{field<std::size_t>(place, 0)},
        bytes{field<std::size_t>(place, 1)},
        came_from{field<int>(place, 5)} {}

  std::size_t offset;
  std::size_t bytes;
  int came_from;
};

/// The state of one value's unpacking.
class Reader {
 public:
  /// For an array that has no note yet, in the main region of a channel on `device`.
  Reader(Regions regions, Delivery delivery, int device)
      : regions_{std::move(regions)},
        delivery_{delivery},
        channel_device_{device},
        sender_device_{device} {}

  Reader(std::span<const std::byte> note, Regions regions, Delivery delivery, nb::handle channel)
      : Reader{std::move(regions), delivery, -1} {
    nb::tuple parts = load_note(note);
    if (parts.size() == 3) {
      parts = load_note(to_span(read_bytes(
          regions_.second.part(field<std::size_t>(parts, 1), field<std::size_t>(parts, 2)))));
    }
    sender_device_ = field<int>(parts, 1);
    splits_ = field<bool>(parts, 2);
    places = field<nb::object>(parts, 3);
    body = field<nb::object>(parts, 4);
    // Asking for the device starts CUDA, which only the sender's GPU arrays may cause.
    channel_device_ = splits_ && sender_device_ < 0 ? -1 : device_of(channel);
  }

  [[nodiscard]] std::pair<int, bool> destination(const nb::tuple& place, bool any_device) const {
    const auto [offset, bytes, came_from] = Block{place};
    const int lies_on = splits_ && came_from < 0 ? -1 : channel_device_;
    if (delivery_ == Delivery::all_views && (any_device || (came_from >= 0 && lies_on >= 0))) {
      return {lies_on, true};
    }
    const int device = came_from >= 0 && came_from == sender_device_ ? lies_on : came_from;
    if (delivery_ == Delivery::uploads) {
      return {any_device ? lies_on : device, false};
    }
    const bool is_small = delivery_ == Delivery::large_views && bytes < large_bytes;
    return {device, device == lies_on && delivery_ != Delivery::copies && !is_small};
  }

  [[nodiscard]] const Region& region_of(const Block& block) const {
    return splits_ && block.came_from < 0 ? regions_.second : regions_.first;
  }

  nb::object places = nb::none();
  nb::object body = nb::none();
  nb::dict blocks;
  nb::list on_gpu;

 private:
  Regions regions_;
  Delivery delivery_;
  bool splits_ = false;  ///< Whether CPU arrays lie in the host region.
  int channel_device_;
  int sender_device_;  ///< The channel's device, as the sending process numbers it.
};

}  // namespace

void bind_reader(nb::module_& module) {
  nb::enum_<Delivery>{module, "Delivery", "Whether unpacking gives copies, or views of the slot."}
      .value("COPIES", Delivery::copies, "Ordinary arrays, each on the device that it came from.")
      .value("VIEWS", Delivery::views,
             "Views, but for arrays that do not lie on the device that they came from.")
      .value("ALL_VIEWS", Delivery::all_views,
             "Views of every array whose framework can use the channel's device.")
      .value(
          "LARGE_VIEWS", Delivery::large_views,
          "As VIEWS, but arrays below LARGE_BYTES are copied, so that keeping one keeps no slot.")
      .value("UPLOADS", Delivery::uploads,
             "As COPIES, but arrays whose framework can use the channel's GPU go there.");
  module.attr("LARGE_BYTES") = large_bytes;

  nb::class_<Reader>{module, "Reader", "The state of one value's unpacking."}
      .def("__init__",
           [](Reader* self, nb::handle job, Delivery delivery) {
             const auto note = handle_of(job).lease().slot(0).user_bytes();
             new (self) Reader{note, regions_of(job), delivery, job};
           })
      .def("__init__",
           [](Reader* self, const nb::bytes& note, Regions regions, Delivery delivery,
              nb::handle channel) {
             new (self) Reader{to_span(note), std::move(regions), delivery, channel};
           })
      .def(nb::init<Regions, Delivery, int>())
      .def_ro("places", &Reader::places, "Where each array lies.")
      .def_ro("body", &Reader::body, "The rest of the value, as its Parcel was given it.")
      .def_ro("blocks", &Reader::blocks,
              "By offset and device of origin, the memory that several arrays share.")
      .def_ro("on_gpu", &Reader::on_gpu,
              "Each copy that a stream is making: its adapter, array, device and stream.")
      .def("destination", &Reader::destination,
           "Returns the device for an array, and whether it is delivered as a view. "
           "The flag says whether its framework has arrays both on the host and on GPUs.")
      .def(
          "region_of",
          [](const Reader& self, const nb::tuple& place) { return self.region_of(Block{place}); },
          "The region that holds the array's block.")
      .def(
          "view",
          [](const Reader& self, const nb::tuple& place) {
            const Block block{place};
            return self.region_of(block).view(
                block.offset, {DType::uint8, {static_cast<std::int64_t>(block.bytes)}});
          },
          "The array's block, as bytes.")
      .def(
          "copy_out",
          [](const Reader& self, const nb::tuple& place, std::uintptr_t address, int device,
             StreamHandle stream) {
            const Block block{place};
            copy_out(self.region_of(block), block.offset, block.bytes, address, device, stream);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
          "Copies the array's block to an address on a device, on a stream if that is a GPU.");
  module.def(
      "payload_bytes",
      [](const nb::bytes& note) { return field<std::size_t>(load_note(to_span(note)), 0); },
      "Returns how many bytes of the main region the payload with this note takes.");
}

}  // namespace baton::python
