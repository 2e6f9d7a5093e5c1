// Messages for mistyped commands, options and values.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>
#include <vector>

namespace baton::cli {

/// Why `word` is refused: with the nearest of `choices` if one is near, and otherwise with `all`.
std::string refusal(const std::string& word, std::string_view kind,
                    const std::vector<std::string>& choices, const std::string& all);

/// The complaint about the first command or option that does not exist, if there is one. It comes
/// before any other, because a mistyped option also shows as a missing one.
std::optional<std::string> unknown_word(const CLI::App& app);

}  // namespace baton::cli
