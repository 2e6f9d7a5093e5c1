// Python's spelling of timeouts, types and channel options.
#include <nanobind/stl/tuple.h>

#include <baton/device.hpp>
#include <baton/support/fail.hpp>
#include <cmath>
#include <functional>
#include <map>

#include "python/binding/binding.hpp"

namespace baton::python {

namespace {

using support::fail;
using Setter = std::function<void(nb::handle)>;

template <class Field>
Setter plain(Field& field) {
  return [&field](nb::handle value) { field = nb::cast<Field>(value); };
}

/// None stands for 0.
Setter size_or_none(std::size_t& field) {
  return [&field](nb::handle value) {
    field = nb::cast<std::optional<std::size_t>>(value).value_or(0);
  };
}

Setter timed(Timeout& field) {
  return [&field](nb::handle value) { field = to_timeout(nb::cast<Seconds>(value)); };
}

/// For an enum of two values.
template <class Enum>
Setter either(Enum& field, std::string_view first, std::string_view second) {
  return [=, &field](nb::handle value) {
    const auto word = nb::cast<std::string>(value);
    if (word != first && word != second) {
      fail(ErrorCode::invalid_argument, "expected \"", first, "\" or \"", second, "\", not \"",
           word, '"');
    }
    field = static_cast<Enum>(word == first ? 0 : 1);
  };
}

void add_constants(HeldOptions& held, nb::handle arrays) {
  static const nb::handle make_dense = frameworks("make_dense");
  for (const auto& [name, array] : nb::cast<nb::dict>(arrays)) {
    const auto [dense, address, dtype, shape] =
        nb::cast<std::tuple<nb::object, std::uintptr_t, std::string, std::vector<std::int64_t>>>(
            make_dense(array));
    held.arrays.push_back(dense);
    held.options.constants.push_back(
        {nb::cast<std::string>(name),
         {to_dtype(dtype), shape},
         reinterpret_cast<const void*>(address)});  // NOLINT(performance-no-int-to-ptr)
  }
}

Backend choose_backend(const ChannelOptions& options, const std::optional<std::string>& name,
                       bool device_given) {
  const bool on_host = options.device < 0;
  if (!name) {
    return on_host ? Backend::host : Backend::automatic;
  }
  const auto backend = backend_named(*name);
  if (!backend) {
    fail(ErrorCode::invalid_argument, R"(backend is "cuda-ipc", "cuda-vmm" or "host", not ")",
         *name, '"');
  }
  if (device_given && on_host != (backend == Backend::host)) {
    fail(ErrorCode::invalid_argument, "backend \"", *name, "\" cannot be on that device");
  }
  return *backend;
}

}  // namespace

std::string to_utf8(const nb::str& text) {
  const nb::bytes bytes{text.attr("encode")("utf-8", "backslashreplace")};
  return {bytes.c_str(), bytes.size()};
}

Timeout to_timeout(Seconds seconds) {
  if (seconds && std::isnan(*seconds)) {
    fail(ErrorCode::invalid_argument, "a time must be a number of seconds, or None");
  }
  constexpr double a_lifetime = 4e9;
  return seconds && *seconds < a_lifetime
             ? duration_cast<Timeout>(std::chrono::duration<double>{std::max(*seconds, 0.0)})
             : forever;
}

DType to_dtype(std::string_view name) {
  for (auto index = 0; index <= static_cast<int>(DType::boolean); ++index) {
    if (to_string(static_cast<DType>(index)) == name) {
      return static_cast<DType>(index);
    }
  }
  fail(ErrorCode::invalid_argument, "Baton has no element type \"", name, '"');
}

HeldOptions to_channel_options(const nb::kwargs& given) {
  HeldOptions held;
  ChannelOptions& options = held.options;
  std::optional<std::string> backend;
  const std::map<std::string, Setter> setters{
      {"device",
       [&](nb::handle value) {
         static const nb::handle parse_device = frameworks("parse_device");
         options.device = nb::cast<int>(parse_device(value));
       }},
      {"backend", [&](nb::handle value) { backend = nb::cast<std::optional<std::string>>(value); }},
      {"socket", [&](nb::handle value) { options.socket = to_path(nb::cast<Path>(value)); }},
      {"socket_group",
       [&](nb::handle value) {
         options.socket_group = value.is_none() ? "" : nb::str(value).c_str();
       }},
      {"constants", [&](nb::handle value) { add_constants(held, value); }},
      {"slots", plain(options.slots)},
      {"slot_bytes", size_or_none(options.slot_bytes)},
      {"max_bytes", size_or_none(options.max_bytes)},
      {"leave_room_for_results", plain(options.leave_room_for_results)},
      {"start_cuda", plain(options.start_cuda)},
      {"dispatch", either(options.dispatch, "adaptive", "even")},
      {"stages", plain(options.stages)},
      {"results", plain(options.results)},
      {"ordered", plain(options.ordered)},
      {"broadcast", plain(options.broadcast)},
      {"retain", plain(options.retain)},
      {"max_queued", plain(options.max_queued)},
      {"when_full", either(options.when_full, "block", "drop_oldest")},
      {"max_producers", plain(options.max_producers)},
      {"expected_producers", plain(options.expected_producers)},
      {"slots_per_producer", plain(options.slots_per_producer)},
      {"max_peers", plain(options.max_peers)},
      {"user_bytes", plain(options.user_bytes)},
      {"description_bytes", plain(options.description_bytes)},
      {"job_deadline", timed(options.job_deadline)},
      {"job_expiry", timed(options.job_expiry)},
      {"drain_timeout", timed(options.drain_timeout)},
      {"notify_systemd", plain(options.notify_systemd)}};
  for (const auto& [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    const auto setter = setters.find(name);
    if (setter == setters.end()) {
      throw nb::type_error(("a channel has no option \"" + name + '"').c_str());
    }
    try {
      setter->second(value);
    } catch (const nb::cast_error&) {
      fail(ErrorCode::invalid_argument, name, " cannot be ", nb::repr(value).c_str());
    }
  }
  if (!given.contains("device") && backend != "host") {
    setters.at("device")(nb::str("cuda"));
  }
  options.backend = choose_backend(options, backend, given.contains("device"));
  return held;
}

}  // namespace baton::python
