// A struct of options grows only at its end, and never ends in padding, so its size says which
// fields the caller has.
#include "c/options.hpp"

#include <array>
#include <cstring>

#include "c/arguments.hpp"
#include "c/codes.hpp"
#include "c/tensors.hpp"

namespace baton::c {

namespace {

/// The C++ value of each C enumerator, in order.
template <class Enum>
constexpr auto enumerators = nullptr;
template <>
constexpr std::array enumerators<Backend>{Backend::automatic, Backend::cuda_ipc, Backend::cuda_vmm,
                                          Backend::host};
template <>
constexpr std::array enumerators<Dispatch>{Dispatch::adaptive, Dispatch::even};
template <>
constexpr std::array enumerators<WhenFull>{WhenFull::block, WhenFull::drop_oldest};
template <>
constexpr std::array enumerators<Delivery>{Delivery::every, Delivery::latest};

/// Copies each field that it is shown from C++ to C. No text has a default, so those stay null.
struct Describe {
  template <class T>
  void operator()(T& plain, const T& value) const {
    plain = value;
  }
  void operator()(baton_time& plain, Timeout value) const { plain = value.count(); }
  void operator()(const char*&, const std::string&) const {}
  template <class Enum>
  void operator()(int& plain, Enum value, const char*) const {
    plain =
        static_cast<int>(std::ranges::find(enumerators<Enum>, value) - enumerators<Enum>.begin());
  }
};

/// Copies each field that it is shown from C to C++.
struct Adopt {
  template <class T>
  void operator()(T plain, T& value) const {
    value = plain;
  }
  void operator()(baton_time plain, Timeout& value) const { value = Timeout{plain}; }
  void operator()(const char* plain, std::string& value) const {
    value = plain != nullptr ? plain : "";
  }
  template <class Enum>
  void operator()(int plain, Enum& value, const char* name) const {
    if (plain < 0 || plain >= std::ssize(enumerators<Enum>)) {
      fail(ErrorCode::invalid_argument, '`', name, "` cannot be ", plain);
    }
    value = enumerators<Enum>[plain];
  }
};

void pair_fields(baton_channel_options& plain, ChannelOptions& options, auto pair) {
  pair(plain.slots, options.slots);
  pair(plain.slot_bytes, options.slot_bytes);
  pair(plain.max_bytes, options.max_bytes);
  pair(plain.backend, options.backend, "backend");
  pair(plain.device, options.device);
  pair(plain.dispatch, options.dispatch, "dispatch");
  pair(plain.when_full, options.when_full, "when_full");
  pair(plain.results, options.results);
  pair(plain.ordered, options.ordered);
  pair(plain.broadcast, options.broadcast);
  pair(plain.retain, options.retain);
  pair(plain.leave_room_for_results, options.leave_room_for_results);
  pair(plain.start_cuda, options.start_cuda);
  pair(plain.notify_systemd, options.notify_systemd);
  pair(plain.stages, options.stages);
  pair(plain.max_queued, options.max_queued);
  pair(plain.max_producers, options.max_producers);
  pair(plain.expected_producers, options.expected_producers);
  pair(plain.slots_per_producer, options.slots_per_producer);
  pair(plain.max_peers, options.max_peers);
  pair(plain.user_bytes, options.user_bytes);
  pair(plain.description_bytes, options.description_bytes);
  pair(plain.job_deadline, options.job_deadline);
  pair(plain.job_expiry, options.job_expiry);
  pair(plain.drain_timeout, options.drain_timeout);
  pair(plain.socket, options.socket);
  pair(plain.socket_group, options.socket_group);
}

void pair_peer_fields(auto& plain, auto& options, auto pair) {
  pair(plain.start_cuda, options.placement.start_cuda);
  pair(plain.notify_systemd, options.notify_systemd);
  pair(plain.reconnect, options.reconnect);
  pair(plain.gpu, options.placement.gpu);
  pair(plain.socket, options.socket);
}

void pair_fields(baton_client_options& plain, ClientOptions& options, auto pair) {
  pair_peer_fields(plain, options, pair);
  pair(plain.drain_timeout, options.drain_timeout);
}

void pair_fields(baton_consumer_options& plain, ConsumerOptions& options, auto pair) {
  pair_peer_fields(plain, options, pair);
  pair(plain.max_held, options.max_held);
  pair(plain.stage, options.stage);
  pair(plain.copy, options.placement.copy);
}

void pair_fields(baton_subscriber_options& plain, SubscriberOptions& options, auto pair) {
  pair_peer_fields(plain, options, pair);
  pair(plain.max_held, options.max_held);
  pair(plain.delivery, options.delivery, "delivery");
  pair(plain.copy, options.placement.copy);
  pair(plain.group, options.group);
}

/// Returns the defaults, marked as being of a caller whose struct has this size.
template <class Options, class Plain>
Plain defaults(std::size_t size) {
  if (size == 0 || size % alignof(Plain) != 0) {
    fail(ErrorCode::invalid_argument, "options cannot have a size of ", size,
         "; call their init function with their sizeof");
  }
  if (size > sizeof(Plain)) {
    fail(ErrorCode::incompatible, "options of ", size,
         " bytes were not initialised, or need a newer libbaton than " BATON_VERSION);
  }
  Plain plain{};
  Options options;
  pair_fields(plain, options, Describe{});
  plain.size = size;
  return plain;
}

template <class Options, class Plain>
baton_code initialise(Plain* options, std::size_t size) {
  return guarded([&] {
    const Plain plain = defaults<Options, Plain>(size);
    std::memcpy(&required(options, "options"), &plain, size);
  });
}

template <class Options, class Plain>
Options adopt(const Plain* given) {
  Options options;
  if (given == nullptr) {
    return options;
  }
  Plain plain = defaults<Options, Plain>(given->size);
  std::memcpy(&plain, given, given->size);
  pair_fields(plain, options, Adopt{});
  if constexpr (requires { plain.constants; }) {
    for (const auto& each : required_array(plain.constants, plain.constant_count, "constants")) {
      options.constants.emplace_back(std::string{required_text(each.name, "name")},
                                     to_info(each.layout), each.data);
    }
  }
  return options;
}

}  // namespace

ChannelOptions to_options(const baton_channel_options* given) {
  return adopt<ChannelOptions>(given);
}

ClientOptions to_options(const baton_client_options* given) { return adopt<ClientOptions>(given); }

ConsumerOptions to_options(const baton_consumer_options* given) {
  return adopt<ConsumerOptions>(given);
}

SubscriberOptions to_options(const baton_subscriber_options* given) {
  return adopt<SubscriberOptions>(given);
}

}  // namespace baton::c

baton_code baton_channel_options_init(baton_channel_options* options, size_t size) {
  return baton::c::initialise<baton::ChannelOptions>(options, size);
}

baton_code baton_client_options_init(baton_client_options* options, size_t size) {
  return baton::c::initialise<baton::ClientOptions>(options, size);
}

baton_code baton_consumer_options_init(baton_consumer_options* options, size_t size) {
  return baton::c::initialise<baton::ConsumerOptions>(options, size);
}

baton_code baton_subscriber_options_init(baton_subscriber_options* options, size_t size) {
  return baton::c::initialise<baton::SubscriberOptions>(options, size);
}
