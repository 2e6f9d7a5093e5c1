#include "cli/parse/mistakes.hpp"

#include <spdlog/spdlog.h>

#include <baton/support/fail.hpp>

#include "cli/suggestions.hpp"

namespace baton::cli {

namespace {

/// The options and subcommands that the help of `app` shows.
std::vector<std::string> words_of(const CLI::App& app) {
  std::vector<std::string> words;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) {
      words.push_back("--" + name);
    }
  }
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) {
      words.push_back(command->get_name());
    }
  }
  return words;
}

}  // namespace

std::string refusal(const std::string& word, std::string_view kind,
                    const std::vector<std::string>& choices, const std::string& all) {
  const std::string hint = did_you_mean(word, choices);
  return fmt::format("\"{}\" is not {}{}", support::printable(word), kind,
                     hint.empty() ? all : hint);
}

std::optional<std::string> unknown_word(const CLI::App& app) {
  if (const auto left = app.remaining(); !left.empty()) {
    const std::string word = left.front().substr(0, left.front().find('='));
    return refusal(word, "a command", words_of(app),
                   word.starts_with('-') ? "; options come after the command" : "");
  }
  for (const CLI::App* command : app.get_subcommands()) {
    for (const std::string& word : command->remaining()) {
      if (word.starts_with('-') && word != "--") {
        return refusal(word.substr(0, word.find('=')), "an option of " + command->get_name(),
                       words_of(*command), "");
      }
    }
  }
  return std::nullopt;
}

}  // namespace baton::cli
