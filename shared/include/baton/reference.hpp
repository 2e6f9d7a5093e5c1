#pragma once

#include <memory>
#include <string_view>

namespace baton {

/// Says that this process may yet use a channel, so that an owner can keep the channel open for
/// just as long as anyone may. It takes no peer and starts no CUDA. It ends with its process,
/// however that dies, and a forked child inherits a copy. Thread-safe.
class Reference {
 public:
  /// Refers to nothing if there is no such channel.
  explicit Reference(std::string_view name);

  /// Any process that inherits this descriptor counts too; -1 if it refers to nothing.
  [[nodiscard]] int descriptor() const;
  /// Counts one more reference, for a process that has yet to make its own.
  void lend() const;
  /// That process calls this once it has.
  void redeem() const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

/// Whether a Reference to the channel lives in any process, or is lent.
[[nodiscard]] bool is_referenced(std::string_view name);

}  // namespace baton
