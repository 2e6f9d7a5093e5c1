#include "python/binding/tensor.hpp"

#include <functional>

#include "python/binding/dlpack.hpp"

namespace baton::python {

namespace {

template <class Managed>
nb::object make_capsule(const Tensor& source) {
  auto* const managed = dlpack::lend<Managed>(source.owner, source.data, source.info, source.device,
                                              source.read_only);
  PyObject* capsule = PyCapsule_New(managed, Managed::capsule_name, [](PyObject* self) {
    // A framework that takes the tensor renames the capsule, and calls the deleter itself.
    if (PyCapsule_IsValid(self, Managed::capsule_name) != 0) {
      auto* untaken = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::capsule_name));
      untaken->deleter(untaken);
    }
  });
  if (capsule == nullptr) {
    managed->deleter(managed);
    throw nb::python_error{};
  }
  return nb::steal(capsule);
}

nb::tuple to_tuple(TensorInfo::Extents extents, std::size_t unit = 1) {
  nb::list values;
  for (const std::int64_t extent : extents) {
    values.append(extent * static_cast<std::int64_t>(unit));
  }
  return nb::tuple{values};
}

nb::dict array_interface(const Tensor& self) {
  if (self.device >= 0) {
    throw nb::type_error("NumPy cannot view GPU memory; use torch(), cupy() or jax()");
  }
  const DType dtype = self.info.dtype();
  if (dlpack::type_code(dtype) == dlpack::TypeCode::bfloat ||
      dlpack::type_code(dtype) > dlpack::TypeCode::boolean) {
    throw nb::type_error(
        ("NumPy has no " + std::string{to_string(dtype)} + "; use torch()").c_str());
  }
  nb::dict facts;
  facts["version"] = 3;
  facts["typestr"] = std::string{'|', to_string(dtype).front()} + std::to_string(size_of(dtype));
  facts["shape"] = to_tuple(self.info.shape());
  facts["strides"] = to_tuple(self.info.strides(), size_of(dtype));
  facts["data"] = nb::make_tuple(reinterpret_cast<std::uintptr_t>(self.data), self.read_only);
  return facts;
}

}  // namespace

nb::object Tensor::capsule(std::optional<std::intptr_t> stream, bool versioned) const {
  // The data is ready on any stream. The caller's is noted so that its work is waited for.
  if (leased != nullptr && device >= 0 && stream > 1) {
    add_stream(*leased, *stream);
    add_current_streams(*leased);
  }
  return versioned ? make_capsule<dlpack::Versioned>(*this) : make_capsule<dlpack::Legacy>(*this);
}

nb::object Tensor::as_torch() const {
  // torch.from_dlpack would first look for the protocol that this shortcut skips.
  static const nb::handle view_in_torch =
      nb::object{nb::module_::import_("torch._C").attr("_from_dlpack")}.release();
  if (leased != nullptr) {
    add_current_streams(*leased);
  }
  return view_in_torch(capsule(std::nullopt, false));
}

nb::object Tensor::as(const char* framework) const {
  static const nb::handle view_in = frameworks("view_in");
  return view_in(framework, nb::cast(*this, nb::rv_policy::copy));
}

nb::tuple Tensor::dlpack_device() const {
  return nb::make_tuple(device < 0 ? dlpack::cpu : dlpack::cuda, std::max(device, 0));
}

nb::object Tensor::dlpack(std::optional<std::intptr_t> stream, nb::handle max_version,
                          nb::handle dl_device, std::optional<bool> copy) const {
  if (copy.value_or(false) || (!dl_device.is_none() && !dl_device.equal(dlpack_device()))) {
    throw nb::buffer_error("Baton gives only views; make one on its own device, and copy that");
  }
  return capsule(stream, !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1);
}

void bind_tensor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Tensor> type{
      module, "Tensor",
      R"(Describes memory of a slot or a constant, so that a framework can view it.

Call `torch`, `cupy`, `numpy` or `jax`, or pass it to any `from_dlpack`. While it
or a view of it lives, the pool stays mapped and its slot is not acquired again.
None of its methods or properties copies the memory or blocks.)"};
  def_views(type, std::identity{});
  type.def_prop_ro(
          "dtype", [](const Tensor& self) { return to_string(self.info.dtype()); },
          "The name of the element type, such as `float32`.")
      .def_prop_ro(
          "shape", [](const Tensor& self) { return to_tuple(self.info.shape()); },
          "The length of each dimension, as a tuple.")
      .def_prop_ro(
          "strides", [](const Tensor& self) { return to_tuple(self.info.strides()); },
          "The stride of each dimension, in elements.")
      .def_prop_ro(
          "nbytes", [](const Tensor& self) { return self.info.bytes(); },
          "The bytes from the start of the first element to the end of the last.")
      .def_prop_ro(
          "address", [](const Tensor& self) { return reinterpret_cast<std::uintptr_t>(self.data); },
          "The address of the first element in this process.")
      .def_ro("device", &Tensor::device, "The ordinal of the GPU, or -1 for host memory.")
      .def_ro("read_only", &Tensor::read_only,
              "Whether the memory must not be written, as for a sample or a constant.")
      .def_prop_ro("__array_interface__", array_interface);
}

}  // namespace baton::python
