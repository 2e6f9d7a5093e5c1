#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>

namespace baton::detail {

/// An array that starts as zeros, and of which only the pages that are used take memory. It is for
/// tables with an entry for each slot or chunk that a channel could ever have.
template <class T>
class ZeroedArray {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  explicit ZeroedArray(std::size_t size)
      : items_{static_cast<T*>(std::calloc(size + 1, sizeof(T)))} {
    if (!items_) {
      throw std::bad_alloc{};
    }
  }

  T& operator[](std::size_t index) const { return items_.get()[index]; }

 private:
  struct Free {
    void operator()(T* items) const { std::free(items); }
  };

  std::unique_ptr<T, Free> items_;
};

}  // namespace baton::detail
