#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <baton/options.hpp>
#include <baton/status.hpp>
#include <optional>

#include "python/binding/gil.hpp"

namespace baton::python {

namespace nb = nanobind;

void bind_tensor(nb::module_& module);
void bind_leases(nb::module_& module);
void bind_regions(nb::module_& module);
void bind_packing(nb::module_& module);
void bind_endpoints(nb::module_& module);
void bind_weights(nb::module_& module);

/// Returns a function of baton._frameworks. The reference is never released, so callers may keep it
/// in a static variable.
nb::handle frameworks(const char* name);
/// Raises an exception of baton.errors.
[[noreturn]] void raise(const char* exception, const std::string& message);

/// Encodes text as UTF-8, escaping any lone surrogates, such as a file's name may have.
std::string to_utf8(const nb::str& text);

/// A time as Python gives it. None means `forever`.
using Seconds = std::optional<double>;
Timeout to_timeout(Seconds seconds);
using Path = std::optional<std::filesystem::path>;
/// Returns the path, or an empty string for None.
inline std::string to_path(const Path& path) { return path ? path->native() : ""; }
DType to_dtype(std::string_view name);
nb::dict to_dict(const ChannelStatus& status);
nb::dict to_dict(const SlotCounts& slots);

/// The options, and the arrays that their constants point into.
struct HeldOptions {
  ChannelOptions options;
  std::vector<nb::object> arrays;
};
HeldOptions to_channel_options(const nb::kwargs& given);

}  // namespace baton::python
