#pragma once

#include "python/binding/streams.hpp"

namespace baton::python {

/// Memory of a slot or a constant, for a framework to view.
struct Tensor {
  std::shared_ptr<const void> owner;  ///< Keeps its lease, Constant or Stash alive.
  SharedLease::Memory* leased;        ///< Null unless it is in a slot.
  const void* data;
  TensorInfo info;
  int device;  ///< -1 for host memory.
  bool read_only;

  [[nodiscard]] nb::object capsule(std::optional<std::intptr_t> stream, bool versioned) const;
  [[nodiscard]] nb::object as_torch() const;
  /// The memory as another framework's array.
  [[nodiscard]] nb::object as(const char* framework) const;
  [[nodiscard]] nb::tuple dlpack_device() const;
  [[nodiscard]] nb::object dlpack(std::optional<std::intptr_t> stream, nb::handle max_version,
                                  nb::handle dl_device, std::optional<bool> copy) const;
};

/// Makes a class viewable by frameworks, through `get(self)`, which gives a Tensor.
template <class Class, class Get>
void def_views(Class& type, Get get) {
  using namespace nb::literals;
  using Self = typename Class::Type;
  type.def(
          "__dlpack__",
          [get](const Self& self, std::optional<std::intptr_t> stream, nb::handle max_version,
                nb::handle dl_device, std::optional<bool> copy) {
            return get(self).dlpack(stream, max_version, dl_device, copy);
          },
          nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
          "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [get](const Self& self) { return get(self).dlpack_device(); })
      .def(
          "torch", [get](const Self& self) { return get(self).as_torch(); },
          "Returns a PyTorch tensor that views the memory, with no copy.");
  const auto def_view = [&](const char* framework, const char* doc) {
    type.def(
        framework, [get, framework](const Self& self) { return get(self).as(framework); }, doc);
  };
  def_view("numpy",
           "Returns a NumPy array that views host memory, with no copy.\n\n"
           "Raises `TypeError` for GPU memory, or for an element type that NumPy lacks.");
  def_view("cupy", "Returns a CuPy array that views GPU memory, with no copy.");
  def_view("jax", "Returns a JAX array that views the memory, with no copy. JAX can only read.");
}

}  // namespace baton::python
