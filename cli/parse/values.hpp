// Checks of the values that options take: numbers in a range, and names from a list.
#pragma once

#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <baton/support/fail.hpp>
#include <charconv>
#include <map>

#include "cli/parse/mistakes.hpp"

namespace baton::cli {

/// Stricter than CLI11, which reads -1 as a huge count and 010 as eight.
template <class Number>
CLI::Validator between(Number least, Number most) {
  const std::string range = fmt::format("{} to {}", least, most);
  return {
      [=](std::string& text) {
        Number value{};
        const char* const end = text.data() + text.size();
        const auto parsed = std::from_chars(text.data(), end, value);
        if (parsed.ptr != end || parsed.ec != std::errc{} || !(value >= least && value <= most)) {
          return fmt::format("\"{}\" is not a {}number from {}", support::printable(text),
                             std::is_integral_v<Number> ? "whole " : "", range);
        }
        text = fmt::format("{}", value);
        return std::string{};
      },
      range};
}

inline CLI::Validator count(std::size_t least, std::size_t most) { return between(least, most); }
inline CLI::Validator seconds() { return between(0.001, 1e9); }

/// Adds an option that takes one of the names in `choices`.
template <class Value>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Value& value,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto choose = [&value, choices](const std::string& name) { value = choices.at(name); };
  std::vector<std::string> names;
  for (const auto& choice : choices) {
    names.push_back(choice.first);
  }
  const std::string all = fmt::format("{}", fmt::join(names, ", "));
  const auto check = [=](const std::string& name) {
    return choices.contains(name) ? "" : refusal(name, "a choice", names, "; choose from " + all);
  };
  return app.add_option_function<std::string>(flag, choose, help)->check(check, '{' + all + '}');
}

}  // namespace baton::cli
