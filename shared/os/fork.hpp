// Keeps a forked child from using or destroying what belongs to its parent.
#pragma once

#include <baton/support/descriptor.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace baton::detail {

/// Remembers the process that made an object, and notices a fork without a system call.
class ForkGuard {
 public:
  ForkGuard();

  [[nodiscard]] bool same_process() const noexcept;
  /// Throws `misuse` in a forked child.
  void require_same_process() const;

 private:
  std::uint64_t forks_;
};

/// Makes an object that a forked child never destroys, as its destructor would act for the parent.
template <class T, class... Arguments>
std::shared_ptr<T> make_process_bound(Arguments&&... arguments) {
  return {new T{std::forward<Arguments>(arguments)...}, [born = ForkGuard{}](T* object) {
            if (born.same_process()) {
              delete object;
            }
          }};
}

/// A descriptor that is closed in forked children, so that its locks end with this process.
class UninheritedDescriptor {
 public:
  explicit UninheritedDescriptor(const std::function<Descriptor()>& open);
  UninheritedDescriptor(const UninheritedDescriptor&) = delete;
  UninheritedDescriptor& operator=(const UninheritedDescriptor&) = delete;
  ~UninheritedDescriptor();

  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

}  // namespace baton::detail
