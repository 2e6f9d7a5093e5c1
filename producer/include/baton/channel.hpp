#pragma once

#include <baton/options.hpp>
#include <baton/status.hpp>
#include <memory>
#include <string_view>

namespace baton {

namespace detail {
class Owner;
template <class Implementation>
class Endpoint;
}  // namespace detail

/// Owns a channel without producing or consuming: producers join it with `Producer::attach`. A
/// server holds one beside its Consumer. Thread-safe.
class Channel {
 public:
  /// Takes over the name if its last owner died. Throws `name_in_use` if that owner lives.
  Channel(std::string_view name, const ChannelOptions& options);

  /// Waits until every job has ended. Gives `ok` or `timed_out`.
  Status drain(Timeout timeout);
  /// As `Producer::close`, for the jobs of all producers. Destruction closes too.
  std::size_t close();
  std::size_t close(Timeout drain_timeout);
  /// As `Producer::leave`.
  void leave() noexcept;
  [[nodiscard]] ChannelStatus status() const;

  Channel(Channel&&) noexcept = default;
  Channel& operator=(Channel&&) noexcept = default;
  ~Channel() = default;

 private:
  [[nodiscard]] detail::Endpoint<detail::Owner>& endpoint() const;

  std::shared_ptr<detail::Endpoint<detail::Owner>> endpoint_;
};

}  // namespace baton
