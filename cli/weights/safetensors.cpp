#include "cli/weights/safetensors.hpp"

#include <algorithm>
#include <baton/support/fail.hpp>
#include <cstring>
#include <nlohmann/json.hpp>

namespace baton::cli {

namespace {

using nlohmann::json;
using support::printable;

/// The format's own limit.
constexpr std::uint64_t longest_header = 100'000'000;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  support::fail(ErrorCode::invalid_argument, parts...);
}

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

json parse_object(std::string_view text, std::string_view what) {
  try {
    if (json value = json::parse(text); value.is_object()) {
      return value;
    }
  } catch (const json::parse_error& error) {
    refuse(what, " is not valid JSON, at its byte ", error.byte);
  } catch (const json::out_of_range&) {
    refuse(what, " has a number that is too large");
  }
  refuse(what, " is not a JSON object");
}

DType dtype_of(const json& entry) {
  using enum DType;
  static const std::map<std::string, DType> types{
      {"BOOL", boolean},       {"U8", uint8},      {"U16", uint16},
      {"U32", uint32},         {"U64", uint64},    {"I8", int8},
      {"I16", int16},          {"I32", int32},     {"I64", int64},
      {"F16", float16},        {"BF16", bfloat16}, {"F32", float32},
      {"F64", float64},        {"C64", complex64}, {"F8_E4M3", float8_e4m3fn},
      {"F8_E5M2", float8_e5m2}};
  const auto name = entry.find("dtype");
  if (name == entry.end() || !name->is_string()) {
    refuse("it has no dtype");
  }
  const auto found = types.find(name->get<std::string>());
  if (found == types.end()) {
    refuse("Baton has no element type ", printable(name->get<std::string>()));
  }
  return found->second;
}

std::vector<std::int64_t> counts_of(const json& entry, const char* field) {
  const auto is_count = [](const json& value) {
    return value.is_number_unsigned() && value.get<std::uint64_t>() <= INT64_MAX;
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    refuse("it has no list of whole numbers as its ", field);
  }
  return list->get<std::vector<std::int64_t>>();
}

/// A tensor, and where it lies in the data.
struct Entry {
  WeightSource source;
  std::uint64_t begin;
  std::uint64_t end;
};

Entry parse_entry(const std::string& name, const json& fields) {
  try {
    if (name.empty()) {
      refuse("it has no name");
    }
    WeightSource source{name, dtype_of(fields), counts_of(fields, "shape"), {}};
    const std::vector<std::int64_t> offsets = counts_of(fields, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      refuse("its data_offsets are not a start and an end");
    }
    const std::size_t bytes = TensorInfo{source.dtype, source.shape}.bytes();
    if (std::cmp_not_equal(bytes, offsets[1] - offsets[0])) {
      refuse("its type and shape take ", bytes, " bytes, but its data_offsets span ",
             offsets[1] - offsets[0]);
    }
    return {std::move(source), static_cast<std::uint64_t>(offsets[0]),
            static_cast<std::uint64_t>(offsets[1])};
  } catch (const Error& error) {
    refuse("tensor \"", printable(name), "\": ", error.what());
  }
}

std::span<const std::byte> header_of(std::span<const std::byte> file) {
  if (as_text(file).starts_with("version https://git-lfs")) {
    refuse("it is a Git LFS pointer; fetch the file with `git lfs pull`");
  }
  std::uint64_t length = 0;
  if (file.size() < sizeof(length)) {
    refuse("it is truncated: it has only ", file.size(), " bytes");
  }
  std::memcpy(&length, file.data(), sizeof(length));
  if (length > longest_header) {
    refuse(as_text(file).starts_with("PK\3\4")
               ? "it is a zip archive, as torch.save writes; convert it to safetensors"
               : "it is no safetensors file: it does not start with the length of a header");
  }
  file = file.subspan(sizeof(length));
  if (length > file.size()) {
    refuse("it is truncated: its header takes ", length, " bytes, and has ", file.size());
  }
  return file.first(length);
}

}  // namespace

std::vector<WeightSource> parse_safetensors(std::span<const std::byte> file) {
  const std::span<const std::byte> header = header_of(file);
  const std::span<const std::byte> data = file.subspan(sizeof(std::uint64_t) + header.size());
  const json fields = parse_object(as_text(header), "its header");
  std::vector<Entry> entries;
  for (auto field = fields.begin(); field != fields.end(); ++field) {
    if (field.key() != "__metadata__") {
      entries.push_back(parse_entry(field.key(), field.value()));
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& each) { return std::pair{each.begin, each.end}; });
  std::uint64_t covered = 0;
  for (const auto& [source, begin, end] : entries) {
    if (begin != covered) {
      refuse("tensor \"", printable(source.name),
             begin < covered ? "\" overlaps the one before" : "\" comes after a gap in the data");
    }
    covered = end;
  }
  if (covered != data.size()) {
    refuse(covered > data.size() ? "it is truncated" : "it has bytes after its last tensor",
           ": its tensors take ", covered, " bytes, and its data has ", data.size());
  }
  std::vector<WeightSource> sources;
  for (Entry& entry : entries) {
    entry.source.location = {const_cast<std::byte*>(data.data()) + entry.begin};
    sources.push_back(std::move(entry.source));
  }
  return sources;
}

std::map<std::string, std::string> parse_shard_index(std::span<const std::byte> file) {
  const json index = parse_object(as_text(file), "it");
  const auto listed = index.find("weight_map");
  if (listed == index.end() || !listed->is_object()) {
    refuse("it has no weight_map, and so is no index of a checkpoint");
  }
  std::map<std::string, std::string> shards;
  for (auto tensor = listed->begin(); tensor != listed->end(); ++tensor) {
    const std::string shard = tensor->is_string() ? tensor->get<std::string>() : "";
    if (shard.empty() || shard.find_first_of(std::string_view{"/\0", 2}) != std::string::npos) {
      refuse("the shard of \"", printable(tensor.key()), "\" is not the name of a file beside it");
    }
    shards.emplace(tensor.key(), shard);
  }
  return shards;
}

}  // namespace baton::cli
