// What the opaque types of baton.h are, and the calls that several of them share.
#pragma once

#include <baton/channel.hpp>
#include <baton/producer.hpp>
#include <baton/subscriber.hpp>

#include "c/arguments.hpp"
#include "c/codes.hpp"
#include "c/tensors.hpp"

struct baton_channel : baton::Channel {};
struct baton_producer : baton::Producer {};
struct baton_consumer : baton::Consumer {};
struct baton_subscriber : baton::Subscriber {};

namespace baton::c {

/// Gives a new handle for what `make(name)` returns: an endpoint, or a Maybe of one.
template <class Handle>
baton_code open(const char* name, Handle** handle, auto make) {
  return guarded([&] {
    Handle*& output = required(handle, "handle");
    Maybe made{make(required_text(name, "name"))};
    if (made) {
      output = new Handle{std::move(*made)};
    }
    return made.status();
  });
}

baton_code get_constant(const auto* handle, const char* name, DLManagedTensorVersioned** managed) {
  return guarded([&] {
    const auto constant = std::make_shared<Constant>(
        required(handle, "handle").constant(required_text(name, "name")));
    auto& output = required(managed, "managed");
    output = lend(constant, constant->data(), constant->tensor(), handle->device(), true);
  });
}

/// Gives what a C++ call with no arguments returns.
baton_code get(auto* handle, auto call, auto* output) {
  return guarded([&] { required(output, "output") = (required(handle, "handle").*call)(); });
}

baton_code flush(auto* handle, baton_time timeout) {
  return guarded(
      [&] { return ok_or_timed_out(required(handle, "handle").flush(Timeout{timeout})); });
}

baton_code drain(auto* handle, baton_time timeout) {
  return guarded([&] { return required(handle, "handle").drain(Timeout{timeout}); });
}

baton_code close(auto* handle, baton_time drain_timeout, std::size_t* cancelled) {
  return guarded(
      [&] { give_if_wanted(cancelled, required(handle, "handle").close(Timeout{drain_timeout})); });
}

/// It is not guarded, as a signal handler must not touch the thread's message.
baton_code interrupt(const auto* handle) noexcept {
  if (handle == nullptr) {
    return BATON_ERROR_INVALID_ARGUMENT;
  }
  handle->interrupt();
  return BATON_OK;
}

baton_code leave(auto* handle) {
  return guarded([&] { required(handle, "handle").leave(); });
}

}  // namespace baton::c
