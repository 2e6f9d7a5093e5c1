// Taking an inventory and checking it are the same walk, with another listener.
#include "python/binding/weights/inventory.hpp"

#include <algorithm>
#include <array>

#include "python/binding/weights/exchange.hpp"

namespace baton::python {

namespace {

struct Names {
  static nb::handle intern(const char* name) { return PyUnicode_InternFromString(name); }

  nb::handle attributes = intern("__dict__");
  nb::handle parameters = intern("_parameters");
  nb::handle buffers = intern("_buffers");
  nb::handle modules = intern("_modules");
  nb::handle not_persistent = intern("_non_persistent_buffers_set");
  nb::handle hooks = intern("_state_dict_hooks");
  nb::handle pre_hooks = intern("_state_dict_pre_hooks");
  nb::handle address = intern("data_ptr");
  nb::handle device = intern("get_device");
  nb::handle dtype = intern("dtype");
  nb::handle shape = intern("shape");
  nb::handle strides = intern("stride");
};

/// Tells `Listener` every fact that a table of weights depends on, in the order of a state dict.
/// Each call returns false as soon as the listener does, or for what it cannot follow.
template <class Listener>
class Walk {
 public:
  explicit Walk(Listener& listener) : listener_{listener} {}

  std::optional<nb::list> through(nb::handle model) {
    try {
      const auto visit = [this](nb::handle key, nb::handle value) { return tensor(key, value); };
      // An OrderedDict may have another order than the dict beneath it.
      if (PyDict_Check(model.ptr()) != 0 ? each(copy_of(model), visit) : module(model, 0)) {
        return tensors_;
      }
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) {
        throw;
      }
    }
    return std::nullopt;
  }

 private:
  static nb::object copy_of(nb::handle mapping) {
    return nb::handle{reinterpret_cast<PyObject*>(&PyDict_Type)}(mapping);
  }

  template <class Visit>
  bool each(nb::handle table, Visit visit) {
    if (!table.is_valid() || PyDict_Check(table.ptr()) == 0 ||
        !listener_.number(PyDict_GET_SIZE(table.ptr()))) {
      return false;
    }
    // Asking a tensor may release the GIL, and another thread may then change the model.
    const nb::object held = nb::borrow(table);
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(table.ptr(), &at, &key, &value) != 0;) {
      if (PyUnicode_CheckExact(key) == 0 || !visit(nb::borrow(key), nb::borrow(value))) {
        return false;
      }
    }
    return true;
  }

  bool module(nb::handle self, int depth) {
    constexpr int deepest = 256;  // A model may contain itself.
    const nb::object attributes = nb::getattr(self, names_.attributes);
    const auto find = [&](nb::handle name) -> nb::handle {
      PyObject* const found = PyDict_GetItem(attributes.ptr(), name.ptr());
      __builtin_prefetch(found);
      return found;
    };
    // All are looked up before any is read, so that their cache misses overlap.
    const std::array found{find(names_.hooks), find(names_.pre_hooks), find(names_.parameters),
                           find(names_.buffers), find(names_.modules)};
    const nb::object buffers = nb::borrow(found[3]);
    const nb::object children = nb::borrow(found[4]);
    const auto is_empty = [](nb::handle hooks) {
      return !hooks.is_valid() || PyObject_IsTrue(hooks.ptr()) == 0;
    };
    const auto parameter = [this](nb::handle key, nb::handle value) {
      return value.is_none() ? listener_.object(value) : tensor(key, value);
    };
    const auto buffer = [&](nb::handle key, nb::handle value) {
      const nb::handle left_out = find(names_.not_persistent);
      const bool is_saved =
          !left_out.is_valid() || PySequence_Contains(left_out.ptr(), key.ptr()) == 0;
      return parameter(key, is_saved ? value : nb::handle{Py_None});
    };
    const auto child = [&](nb::handle key, nb::handle value) {
      return value.is_none() ? listener_.object(value)
                             : listener_.object(key) && module(value, depth + 1);
    };
    return depth < deepest && listener_.object(self.type()) && is_empty(found[0]) &&
           is_empty(found[1]) && each(found[2], parameter) && each(buffers, buffer) &&
           each(children, child);
  }

  bool tensor(nb::handle key, nb::handle self) {
    if (!listener_.object(key) || !listener_.object(self.type())) {
      return false;
    }
    if (!self.type().is(last_type_)) {
      last_type_ = nb::borrow(self.type());
      exchange_ = exchange_of(last_type_);
    }
    if (!(exchange_ != nullptr ? describe(self) : ask(self))) {
      return false;
    }
    tensors_.append(self);
    listener_.found(tensors_.size());
    return true;
  }

  bool describe(nb::handle self) {
    dlpack::Tensor facts{};
    if (exchange_->describe(self.ptr(), &facts) != 0) {
      throw nb::python_error{};
    }
    const auto tell = [this](std::int64_t value) { return listener_.number(value); };
    const auto rank = static_cast<std::size_t>(facts.rank);
    return tell(reinterpret_cast<std::intptr_t>(facts.data) + facts.byte_offset) &&
           tell(facts.device_type) && tell(facts.device_id) &&
           tell(static_cast<std::int64_t>(facts.code)) && tell(facts.bits) && tell(facts.lanes) &&
           tell(facts.rank) && std::ranges::all_of(std::span{facts.shape, rank}, tell) &&
           std::ranges::all_of(std::span{facts.strides, facts.strides != nullptr ? rank : 0}, tell);
  }

  bool ask(nb::handle self) {
    return number(self.attr(names_.address)()) && number(self.attr(names_.device)()) &&
           listener_.object(nb::getattr(self, names_.dtype)) &&
           numbers(nb::getattr(self, names_.shape)) && numbers(self.attr(names_.strides)());
  }

  bool number(nb::handle value) {
    std::int64_t plain = 0;
    return nb::try_cast(value, plain) && listener_.number(plain);
  }

  bool numbers(nb::handle tuple) {
    if (PyTuple_Check(tuple.ptr()) == 0 || !listener_.number(PyTuple_GET_SIZE(tuple.ptr()))) {
      return false;
    }
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(tuple.ptr()); ++at) {
      if (!number(PyTuple_GET_ITEM(tuple.ptr(), at))) {
        return false;
      }
    }
    return true;
  }

  static const Names& interned() {
    static const Names names;
    return names;
  }

  const Names& names_ = interned();
  Listener& listener_;
  nb::list tensors_;
  nb::object last_type_;
  const dlpack::Exchange* exchange_ = nullptr;  ///< That of `last_type_`.
};

struct Recorder {
  bool object(nb::handle value) const {  // NOLINT(modernize-use-nodiscard)
    objects.push_back(nb::borrow(value));
    return true;
  }
  bool number(std::int64_t value) const {  // NOLINT(modernize-use-nodiscard)
    numbers.push_back(value);
    return true;
  }
  static void found(std::size_t /*tensors*/) {}

  std::vector<nb::object>& objects;
  std::vector<std::int64_t>& numbers;
};

struct Checker {
  bool object(nb::handle value) {
    if (objects.empty()) {
      return false;
    }
    const nb::handle expected = std::exchange(objects, objects.subspan(1)).front();
    return value.is(expected) || (PyUnicode_CheckExact(value.ptr()) != 0 && value.equal(expected));
  }
  bool number(std::int64_t value) {
    return !numbers.empty() && std::exchange(numbers, numbers.subspan(1)).front() == value;
  }
  void found(std::size_t tensors) const {
    if (tensors % 8 == 0) {
      progress(tensors);
    }
  }

  std::span<const nb::object> objects;
  std::span<const std::int64_t> numbers;
  const std::function<void(std::size_t)>& progress;
};

}  // namespace

std::optional<nb::list> Inventory::take(nb::handle model) {
  objects_.clear();
  numbers_.clear();
  Recorder recorder{objects_, numbers_};
  return Walk{recorder}.through(model);
}

std::optional<nb::list> Inventory::check(nb::handle model,
                                         const std::function<void(std::size_t)>& progress) const {
  Checker checker{objects_, numbers_, progress};
  auto tensors = Walk{checker}.through(model);
  return checker.objects.empty() && checker.numbers.empty() ? tensors : std::nullopt;
}

}  // namespace baton::python
