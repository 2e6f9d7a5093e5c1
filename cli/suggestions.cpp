#include "cli/suggestions.hpp"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>

namespace baton::cli {

namespace {

/// In lower case and without punctuation, so that "-Max_Held" is as good as "--max-held".
std::string letters_of(std::string_view word) {
  std::string letters;
  for (const unsigned char character : word) {
    if (std::isalnum(character) != 0) {
      letters += static_cast<char>(std::tolower(character));
    }
  }
  return letters;
}

/// How many letters must be added, dropped, changed or swapped with a neighbour.
std::size_t count_edits(std::string_view from, std::string_view to) {
  std::vector edits(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  for (std::size_t row = 0; row <= from.size(); ++row) {
    for (std::size_t column = 0; column <= to.size(); ++column) {
      std::size_t& least = edits[row][column];
      if (row == 0 || column == 0) {
        least = row + column;
        continue;
      }
      const std::size_t changed = from[row - 1] == to[column - 1] ? 0 : 1;
      least = std::min({edits[row - 1][column] + 1, edits[row][column - 1] + 1,
                        edits[row - 1][column - 1] + changed});
      if (row > 1 && column > 1 && from[row - 1] == to[column - 2] &&
          from[row - 2] == to[column - 1]) {
        least = std::min(least, edits[row - 2][column - 2] + 1);
      }
    }
  }
  return edits.back().back();
}

}  // namespace

std::string did_you_mean(std::string_view word, const std::vector<std::string>& choices) {
  const std::string typed = letters_of(word);
  std::map<std::size_t, std::vector<std::string>> by_distance;
  for (const std::string& choice : choices) {
    const std::string meant = letters_of(choice);
    const std::size_t edits = count_edits(typed, meant);
    // A part of a choice, such as "prom" or "vmm", counts as two edits.
    const bool part = typed.size() >= 3 && meant.find(typed) != std::string::npos;
    if (part || 3 * edits <= std::max(typed.size(), meant.size())) {
      by_distance[part ? std::min<std::size_t>(edits, 2) : edits].push_back(choice);
    }
  }
  return by_distance.empty()
             ? ""
             : fmt::format("; did you mean {}?", fmt::join(by_distance.begin()->second, " or "));
}

}  // namespace baton::cli
