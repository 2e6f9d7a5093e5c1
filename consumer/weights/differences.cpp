#include "consumer/weights/differences.hpp"

#include <baton/support/fail.hpp>
#include <map>

namespace baton::detail {

namespace {

/// Such as "float32[2, 3]".
std::string spell(const TensorInfo& tensor) {
  std::string lengths;
  for (const std::int64_t length : tensor.shape()) {
    lengths += concat(lengths.empty() ? "" : ", ", length);
  }
  return concat(to_string(tensor.dtype()), '[', lengths, ']');
}

}  // namespace

std::string list_differences(std::span<const NamedTensor> expected,
                             std::span<const NamedTensor> published) {
  constexpr std::size_t most_of_a_kind = 8;
  std::map<std::string_view, std::pair<std::string, std::string>> by_name;
  for (const NamedTensor& named : expected) {
    by_name[named.name].first = spell(named.tensor);
  }
  for (const NamedTensor& named : published) {
    by_name[named.name].second = spell(named.tensor);
  }
  std::array<std::vector<std::string>, 3> kinds;
  auto& [missing, unexpected, changed] = kinds;
  for (const auto& [name, both] : by_name) {
    const auto& [ours, theirs] = both;
    if (theirs.empty()) {
      missing.push_back(concat(printable(name), " is not published"));
    } else if (ours.empty()) {
      unexpected.push_back(concat(printable(name), " is published, but not in the model"));
    } else if (ours != theirs) {
      changed.push_back(
          concat(printable(name), " is published as ", theirs, ", and is ", ours, " in the model"));
    }
  }
  std::string listed;
  for (const std::vector<std::string>& lines : kinds) {
    for (const std::string& line : std::span{lines}.first(std::min(lines.size(), most_of_a_kind))) {
      listed += "\n  " + line;
    }
    if (lines.size() > most_of_a_kind) {
      listed += concat("\n  and ", lines.size() - most_of_a_kind, " more like those");
    }
  }
  return listed;
}

}  // namespace baton::detail
