#include "python/binding/streams.hpp"

#include <algorithm>
#include <mutex>

namespace baton::python {

namespace {

/// References that were dropped without the GIL, to be released when it is next held.
class DeferredReleases {
 public:
  static DeferredReleases& of_process() {
    static auto* const releases = new DeferredReleases;
    return *releases;
  }

  void add(PyObject* object) {
    const std::lock_guard lock{mutex_};
    objects_.push_back(object);
  }

  void release() {
    std::unique_lock lock{mutex_};
    const auto objects = std::exchange(objects_, {});
    lock.unlock();
    std::ranges::for_each(objects, Py_DecRef);
  }

 private:
  std::mutex mutex_;
  std::vector<PyObject*> objects_;
};

Stream to_handle(std::intptr_t stream) {
  constexpr std::intptr_t legacy_default = 1;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<Stream>(stream == legacy_default ? 0 : stream);
}

}  // namespace

void add_stream(SharedLease::Memory& memory, std::intptr_t stream,
                std::shared_ptr<const void> owner) {
  if (stream >= 0) {
    memory.add_stream(to_handle(stream), std::move(owner));
  }
}

void add_current_streams(SharedLease::Memory& memory) {
  if (memory.device() < 0) {
    return;
  }
  static const nb::handle current_streams = frameworks("current_streams");
  for (const nb::handle stream : nb::cast<nb::tuple>(current_streams(memory.device()))) {
    if (nb::isinstance<nb::int_>(stream)) {
      add_stream(memory, nb::cast<std::intptr_t>(stream));
    } else if (const auto handle = nb::cast<std::intptr_t>(stream.attr("ptr"));
               !memory.holds_owner_of(to_handle(handle))) {
      // CuPy destroys a stream with its object. The last view may go without the GIL.
      DeferredReleases::of_process().release();
      add_stream(memory, handle, {stream.inc_ref().ptr(), [](PyObject* object) {
                                    DeferredReleases::of_process().add(object);
                                  }});
    }
  }
}

}  // namespace baton::python
