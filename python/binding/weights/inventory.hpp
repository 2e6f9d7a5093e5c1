#pragma once

#include <functional>

#include "python/binding/binding.hpp"

namespace baton::python {

/// What a PyTorch module or a dict of tensors consisted of: its names, its types of module, and the
/// address, type and layout of each tensor. It holds no tensor, so it keeps no memory alive.
class Inventory {
 public:
  /// Takes the inventory, and returns the tensors in their order. Returns nothing for a model that
  /// it cannot follow, such as one with hooks on its state dict.
  std::optional<nb::list> take(nb::handle model);
  /// Returns the tensors if the model is still the same. Now and then it calls `progress` with the
  /// number of tensors that it has found unchanged so far.
  [[nodiscard]] std::optional<nb::list> check(
      nb::handle model, const std::function<void(std::size_t)>& progress) const;

 private:
  std::vector<nb::object> objects_;
  std::vector<std::int64_t> numbers_;
};

}  // namespace baton::python
