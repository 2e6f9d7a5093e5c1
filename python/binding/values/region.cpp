#include "python/binding/values/region.hpp"

#include <sys/mman.h>

namespace baton::python {

namespace {

using namespace nb::literals;

/// `copy_bytes`, for Python. Returns whether the copy is still under way.
bool copy(Location target, Location source, std::size_t bytes,
          std::optional<DeviceStream> order = {}) {
  const bool on_gpu = std::max(target.device, source.device) >= 0;
  const bool waits = on_gpu && !(order && target.device == source.device);
  const auto unlocked = unlock_for_copy(on_gpu ? 0 : bytes, waits);
  return copy_bytes(target, source, bytes, order);
}

/// Asks for huge pages for a new array, as a page fault for each 4 KiB would take several times as
/// long as the copy.
void ask_for_huge_pages(std::byte* memory, std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  void* start = memory;
  if (bytes >= 2 * huge_page && std::align(huge_page, huge_page, start, bytes) != nullptr) {
    madvise(start, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
}

/// Copies all of `source` to the start of `self`. Between two on a GPU it does not wait.
void copy_in(const Region& self, const Region& source) {
  source.wait_until_ready();
  const std::size_t bytes = source.bytes();
  const int gpu = self.device();
  if (gpu < 0) {
    ask_for_huge_pages(self.at(0, bytes).data, bytes);
  }
  const auto order = gpu < 0 ? std::nullopt : std::optional{DeviceStream{gpu, side_stream(gpu)}};
  if (copy(self.at(0, bytes), source.at(0, bytes), bytes, order)) {
    self.add_writer(order->stream);
    source.add_reader(order->stream);
  }
}

/// A scope in which a framework may allocate on a stream, although another is being captured.
struct Allocating {
  int device;
  std::intptr_t stream;
  std::optional<RelaxedCapture> relaxed = {};
};

}  // namespace

Region::Region(std::shared_ptr<Handle> lease, const std::byte* data, std::size_t bytes, int device)
    : lease_{std::move(lease)}, location_{const_cast<std::byte*>(data), device}, bytes_{bytes} {}

Region::Region(std::shared_ptr<const void> owner, Location location, std::size_t bytes)
    : owner_{std::move(owner)}, location_{location}, bytes_{bytes} {}

Region::Region(std::size_t bytes, int device)
    : stash_{std::make_shared<OwnStash>(bytes, device)},
      location_{stash_->data(), device},
      bytes_{bytes} {}

Location Region::at(std::size_t offset, std::size_t bytes) const {
  if (lease_) {
    static_cast<void>(lease_->lease().memory());
  }
  if (offset > bytes_ || bytes > bytes_ - offset) {
    throw Error{ErrorCode::incompatible, "an item's description does not fit its memory"};
  }
  return {location_.data + offset, location_.device};
}

Region Region::part(std::size_t offset, std::size_t bytes) const {
  Region part = *this;
  part.location_ = at(offset, bytes);
  part.bytes_ = bytes;
  return part;
}

Tensor Region::view(std::size_t offset, const TensorInfo& info) const {
  const std::byte* data = at(offset, info.bytes()).data;
  if (!lease_) {
    wait_until_ready();
    return {stash_ ? stash_ : owner_, nullptr, data, info, device(), owner_ && device() >= 0};
  }
  if (device() < 0) {
    // No stream works on it, even if the rest of the slot is on a GPU.
    return {lease_->lease().view(), nullptr, data, info, -1, lease_->lease().is<SampleView>()};
  }
  return lease_->tensor(data, info);
}

bool Region::is_ready() const { return !stash_ || !stash_->is_being_written || is_idle(); }

void Region::wait_until_ready() const {
  if (!is_ready()) {
    wait_until_idle();
  }
}

bool Region::is_idle() const {
  if (stash_ && stash_->work().is_done()) {
    stash_->is_being_written = false;
    return true;
  }
  return !stash_;
}

void Region::wait_until_idle() const {
  while (!is_idle()) {
    const Unlocked unlocked;
    stash_->work().wait();
  }
}

void Region::add_writer(Stream stream) const {
  add_reader(stream);
  if (stash_) {
    stash_->is_being_written = true;
  }
}

void Region::add_reader(Stream stream) const {
  if (lease_) {
    python::add_stream(lease_->lease().memory(), reinterpret_cast<std::intptr_t>(stream));
  } else if (stash_) {
    stash_->work().add_stream(stream);
  }
}

void copy_out(const Region& self, std::size_t offset, std::size_t bytes, std::uintptr_t address,
              int device, StreamHandle stream) {
  self.wait_until_ready();
  const Location target{to_pointer(address), device};
  if (device < 0) {
    ask_for_huge_pages(target.data, bytes);
  }
  const auto order =
      stream ? std::optional{DeviceStream{device, to_stream(*stream)}} : std::nullopt;
  if (copy(target, self.at(offset, bytes), bytes, order)) {
    self.add_reader(order->stream);
  }
}

nb::bytes read_bytes(const Region& self) {
  self.wait_until_ready();
  auto bytes = nb::steal<nb::bytes>(
      PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(self.bytes())));
  if (!bytes.is_valid()) {
    throw nb::python_error{};
  }
  copy({static_cast<std::byte*>(const_cast<void*>(bytes.data()))}, self.at(0, self.bytes()),
       self.bytes());
  return bytes;
}

void write_bytes(const Region& self, const nb::bytes& bytes) {
  copy(self.at(0, bytes.size()), {static_cast<std::byte*>(const_cast<void*>(bytes.data()))},
       bytes.size());
}

std::optional<Unlocked> unlock_for_copy(std::size_t bytes, bool waits_for_gpu) {
  constexpr std::size_t quick = 256 << 10;
  return waits_for_gpu || bytes > quick ? std::optional<Unlocked>{std::in_place} : std::nullopt;
}

void bind_regions(nb::module_& module) {
  nb::class_<Region>{module, "Region", "Bytes of a slot, or a stash of this process's own."}
      .def(nb::init<std::size_t, int>(), "nbytes"_a, "device"_a)
      .def_prop_ro("nbytes", &Region::bytes)
      .def_prop_ro("device", &Region::device)
      .def("part", &Region::part, "offset"_a, "nbytes"_a)
      .def("view",
           [](const Region& self, std::size_t offset, std::string_view dtype,
              const std::vector<std::int64_t>& shape) {
             return self.view(offset, {to_dtype(dtype), shape});
           })
      .def("is_ready", &Region::is_ready)
      .def("is_idle", &Region::is_idle)
      .def("wait_until_idle", &Region::wait_until_idle)
      .def("copy_out", copy_out, "offset"_a, "nbytes"_a, "address"_a, "device"_a, "stream"_a.none())
      .def("copy_in", copy_in)
      .def("read_bytes", read_bytes)
      .def("write_bytes", write_bytes);

  nb::class_<Completion>{module, "Completion", "The work that is on a stream as it is made."}
      .def("__init__",
           [](Completion* self, int device, std::intptr_t stream) {
             Completion made{device};
             made.add_stream(to_stream(stream));
             new (self) Completion{std::move(made)};
           })
      .def("is_done", &Completion::is_done)
      .def("wait", [](Completion& self) {
        const Unlocked unlocked;
        self.wait();
      });

  nb::class_<Allocating>{module, "Allocating"}
      .def(nb::init<int, std::intptr_t>(), "device"_a, "stream"_a)
      .def("__enter__",
           [](Allocating& self) {
             require_running(self.device, to_stream(self.stream));
             self.relaxed.emplace();
           })
      .def("__exit__", [](Allocating& self, const nb::args&) { self.relaxed.reset(); });
}

}  // namespace baton::python
