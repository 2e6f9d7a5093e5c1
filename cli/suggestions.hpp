#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton::cli {

/// "; did you mean status?", with the `choices` nearest to a mistyped or shortened word. Empty if
/// none is near.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& choices);

}  // namespace baton::cli
