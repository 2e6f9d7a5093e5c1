#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>

namespace baton::cli {

using Json = nlohmann::ordered_json;

/// Prints the value on one line. Bytes that are not UTF-8, as in some file names, become U+FFFD.
inline void print_line(const Json& value) {
  std::puts(value.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
}

}  // namespace baton::cli
