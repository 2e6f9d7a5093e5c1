// Packing and Parcel, for the arrays of one value.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "python/binding/values/parcel.hpp"

// After Python.h.
#include <marshal.h>

namespace baton::python {

namespace {

using Extents = std::vector<std::int64_t>;
/// Address, device, item bytes, shape, strides, stream, and whether it keeps its layout. The
/// strides of one that does count elements, as PyTorch's do.
using Source = std::tuple<std::uintptr_t, int, std::size_t, Extents, Extents, StreamHandle, bool>;

ArraySource to_source(Source given) {
  auto& [address, device, item_bytes, shape, strides, stream, keeps_layout] = given;
  for (std::int64_t& stride : strides) {
    stride *= keeps_layout ? static_cast<std::int64_t>(item_bytes) : 1;
  }
  return {{to_pointer(address), device},
          item_bytes,
          std::move(shape),
          std::move(strides),
          stream ? std::optional{to_stream(*stream)} : std::nullopt,
          keeps_layout};
}

void construct(Packing* self, std::vector<Source> given) {
  std::vector<ArraySource> sources;
  sources.reserve(given.size());
  for (Source& source : given) {
    sources.push_back(to_source(std::move(source)));
  }
  new (self) Packing{std::move(sources)};
}

/// For each array: its block's offset and size, whether it has that block to itself, its offset in
/// it and its strides, both in elements, and its device. `offset_of(block)` places the blocks.
template <class OffsetOf>
nb::list to_places(const Packing& self, OffsetOf offset_of) {
  nb::list places;
  for (std::size_t index = 0; index < self.arrays().size(); ++index) {
    const Packing::Array& array = self.arrays()[index];
    const Packing::Block& block = self.blocks()[array.block];
    const ArraySource& source = self.sources()[index];
    nb::list strides;
    for (const std::int64_t stride : array.strides) {
      strides.append(stride / static_cast<std::int64_t>(source.item_bytes));
    }
    places.append(nb::make_tuple(block.bytes == 0 ? 0 : offset_of(block), block.bytes,
                                 block.arrays == 1, array.offset / source.item_bytes, strides,
                                 source.location.device));
  }
  return places;
}

nb::list places_of(const Packing& self) {
  return to_places(self, [](const Packing::Block& block) { return block.offset; });
}

std::optional<nb::list> places_within(const Packing& self, const Region& region) {
  const auto start = reinterpret_cast<std::uintptr_t>(region.at(0, region.bytes()).data);
  const auto offset_of = [&](const Packing::Block& block) {
    return reinterpret_cast<std::uintptr_t>(block.source) - start;
  };
  const bool within = std::ranges::all_of(self.blocks(), [&](const Packing::Block& block) {
    return block.bytes == 0 ||
           (block.bytes <= region.bytes() && offset_of(block) <= region.bytes() - block.bytes);
  });
  return within ? std::optional{to_places(self, offset_of)} : std::nullopt;
}

void write_packing(const Packing& self, const Region& region) {
  const Location target = region.at(0, self.bytes());
  const bool waits = std::ranges::any_of(self.sources(), [&](const ArraySource& source) {
    return source.location.device != target.device || (target.device >= 0 && !source.stream);
  });
  std::vector<Stream> busy;
  const auto note_streams = [&] {
    std::ranges::for_each(busy, [&](Stream stream) { region.add_writer(stream); });
  };
  try {
    const auto unlocked = unlock_for_copy(target.device < 0 ? self.bytes() : 0, waits);
    self.write(target, busy);
  } catch (const Error&) {
    note_streams();
    throw;
  }
  note_streams();
}

std::uintptr_t address_of(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) {
    throw nb::python_error{};
  }
  const auto address = reinterpret_cast<std::uintptr_t>(buffer.buf);
  PyBuffer_Release(&buffer);
  return address;
}

nb::bytes to_note(const nb::tuple& parts) {
  // Later versions keep a table of the objects that they have met, which doubles the time.
  constexpr int version = 2;
  auto note = nb::steal<nb::bytes>(PyMarshal_WriteObjectToString(parts.ptr(), version));
  if (!note.is_valid()) {
    throw nb::python_error{};
  }
  return note;
}

/// Returns an attribute's name, which is never released, in the form that Python looks up fastest.
nb::handle intern(const char* name) { return PyUnicode_InternFromString(name); }

}  // namespace

int device_of(nb::handle owner) {
  static const nb::handle device = intern("device");
  return nb::cast<int>(nb::getattr(owner, device));
}

Parcel::Parcel(nb::list arrays, nb::object body, nb::handle gpu, std::size_t most_note_bytes)
    : arrays_{std::move(arrays)}, body_{std::move(body)}, splits_{!gpu.is_none()} {
  std::vector<ArraySource> main;
  std::vector<ArraySource> host;
  for (const nb::handle array : arrays_) {
    ArraySource source = to_source(nb::cast<Source>(nb::cast<nb::tuple>(array)[2]));
    if (splits_ && source.location.device < 0) {
      on_host_.push_back(main.size() + host.size());
      host.push_back(std::move(source));
    } else {
      main.push_back(std::move(source));
    }
  }
  if (!main.empty()) {
    device_ = splits_ ? device_of(gpu) : -1;
    main_ = Packing{std::move(main)};
  }
  if (!host.empty()) {
    host_ = Packing{std::move(host)};
  }
  note_ = note_for(places_of(main_), places_of(host_));
  if (note_.size() > most_note_bytes) {
    long_note_ = note_;
    note_ = to_note(nb::make_tuple(bytes(), host_.bytes(), long_note_->size()));
  }
}

nb::bytes Parcel::note_for(nb::list places, const nb::list& host_places) const {
  for (std::size_t index = 0; index < on_host_.size(); ++index) {
    places.insert(static_cast<Py_ssize_t>(on_host_[index]), host_places[index]);
  }
  return to_note(nb::make_tuple(bytes(), device_, splits_, places, body_));
}

void Parcel::write(const Regions& regions) const {
  const auto& [main, host] = regions;
  static const nb::handle protect = intern("protect");
  write_packing(main_, main);
  for (const nb::handle each : arrays_) {
    const auto array = nb::borrow<nb::tuple>(each);
    if (const nb::object source = array[2], stream = source[5]; !stream.is_none()) {
      array[0].attr(protect)(array[1], source[1], stream);
    }
  }
  if (host_bytes() != 0) {
    write_packing(host_, host);
  }
  if (long_note_) {
    write_bytes(host.part(host_.bytes(), long_note_->size()), *long_note_);
  }
}

std::optional<nb::bytes> Parcel::note_in_place(const Regions& regions) const {
  constexpr std::size_t longest = 1 << 16;
  const auto places = places_within(main_, regions.first);
  const auto host_places = places_within(host_, regions.second);
  if (!places || !host_places || (long_note_ && long_note_->size() > longest)) {
    return std::nullopt;
  }
  return note_for(*places, *host_places);
}

void bind_packing(nb::module_& module) {
  nb::class_<Packing>{module, "Packing", "Lays arrays out in one region, and copies them there."}
      .def("__init__", construct)
      .def_prop_ro("nbytes", &Packing::bytes)
      .def("places", places_of)
      .def("places_within", places_within,
           "The places at which the arrays lie in the region already; None unless they all do.")
      .def("write", write_packing);

  nb::class_<Parcel>{module, "Parcel", "A value's arrays, laid out for a slot, and their note."}
      .def(nb::init<nb::list, nb::object, nb::handle, std::size_t>(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def_prop_ro("nbytes", &Parcel::bytes, "What it takes of the main region.")
      .def_prop_ro("host_nbytes", &Parcel::host_bytes)
      .def_prop_ro("note", &Parcel::note)
      .def_prop_ro("arrays", &Parcel::arrays)
      .def("forget_arrays", &Parcel::forget_arrays,
           "Lets go of the arrays. It can still be written if something else keeps their memory.")
      .def("write", &Parcel::write, "Copies the arrays, each on its framework's current stream.")
      .def("note_in_place", &Parcel::note_in_place,
           "If the arrays already lie in the regions, returns a note that finds them there.");
  bind_reader(module);
  module.def("stack_rows", [](std::uintptr_t target, const std::vector<std::uintptr_t>& addresses,
                              std::size_t row_bytes, std::size_t sharers) {
    std::vector<const std::byte*> rows(addresses.size());
    std::ranges::transform(addresses, rows.begin(), to_pointer);
    const Unlocked unlocked;
    stack_rows(to_pointer(target), rows, row_bytes, sharers);
  });
  module.def("address_of", address_of, "Where the first element of a NumPy array is.");
}

}  // namespace baton::python
