#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>

namespace baton::cli {

using Json = nlohmann::ordered_json;

/// One line. Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline void print_line(const Json& value) {
  std::puts(value.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
}

}  // namespace baton::cli
