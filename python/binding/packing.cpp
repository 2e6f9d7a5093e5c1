// Packing, for the arrays of one value.
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "python/binding/region.hpp"

namespace baton::python {

namespace {

using Extents = std::vector<std::int64_t>;
/// Address, device, item bytes, shape, strides, stream, and whether it keeps its layout. The
/// strides of one that does count elements, as PyTorch's do.
using Source = std::tuple<std::uintptr_t, int, std::size_t, Extents, Extents,
                          std::optional<std::intptr_t>, bool>;

void construct(Packing* self, std::vector<Source> given) {
  std::vector<ArraySource> sources;
  sources.reserve(given.size());
  for (auto& [address, device, item_bytes, shape, strides, stream, keeps_layout] : given) {
    for (std::int64_t& stride : strides) {
      stride *= keeps_layout ? static_cast<std::int64_t>(item_bytes) : 1;
    }
    sources.push_back({{to_pointer(address), device},
                       item_bytes,
                       std::move(shape),
                       std::move(strides),
                       stream ? std::optional{to_stream(*stream)} : std::nullopt,
                       keeps_layout});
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

nb::object places_within(const Packing& self, const Region& region) {
  const auto start = reinterpret_cast<std::uintptr_t>(region.at(0, region.bytes()).data);
  const auto offset_of = [&](const Packing::Block& block) {
    return reinterpret_cast<std::uintptr_t>(block.source) - start;
  };
  const bool within = std::ranges::all_of(self.blocks(), [&](const Packing::Block& block) {
    return block.bytes == 0 ||
           (block.bytes <= region.bytes() && offset_of(block) <= region.bytes() - block.bytes);
  });
  return within ? nb::object{to_places(self, offset_of)} : nb::none();
}

void write(const Packing& self, const Region& region) {
  const Location target = region.at(0, self.bytes());
  const bool waits = std::ranges::any_of(self.sources(), [&](const ArraySource& source) {
    return source.location.device != target.device || (target.device >= 0 && !source.stream);
  });
  std::vector<Stream> busy;
  const auto note_streams = [&] {
    std::ranges::for_each(busy, [&](Stream stream) { region.add_stream(stream); });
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

}  // namespace

void bind_packing(nb::module_& module) {
  nb::class_<Packing>{module, "Packing", "Lays arrays out in one region, and copies them there."}
      .def("__init__", construct)
      .def_prop_ro("nbytes", &Packing::bytes)
      .def("places",
           [](const Packing& self) {
             return to_places(self, [](const Packing::Block& block) { return block.offset; });
           })
      .def("places_within", places_within,
           "The places at which the arrays lie in the region already; None unless they all do.")
      .def("write", write);
  module.def("address_of", address_of, "Where the first element of a NumPy array is.");
}

}  // namespace baton::python
