// Any bytes, as a safetensors file or as an index of shards, must give tensors or an Error. The
// tensors must lie inside the file, and the publisher must be able to lay them out.
#include "cli/weights/safetensors.hpp"

#include <cstdlib>
#include <cstring>

using namespace baton;

namespace {

std::string with_length(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string{reinterpret_cast<const char*>(&length), sizeof(length)} + header;
}

void read_whole(const std::string& contents) {
  // Of the exact size, so that the sanitizer sees a read past its end.
  const auto bytes = std::as_bytes(std::span{contents});
  const std::vector<std::byte> file{bytes.begin(), bytes.end()};
  std::vector<WeightSource> sources;
  try {
    sources = cli::parse_safetensors(file);
  } catch (const Error&) {
    return;
  }
  std::vector<std::byte> data;
  for (const WeightSource& source : sources) {
    const std::byte* const start = source.location.data;
    data.insert(data.end(), start, start + TensorInfo{source.dtype, source.shape}.bytes());
  }
  if (!std::equal(data.rbegin(), data.rend(), file.rbegin()) ||
      WeightsTable{sources, -1}.bytes() < data.size()) {
    std::abort();
  }
}

void read_index(const std::string& contents) {
  try {
    for (const auto& [tensor, shard] : cli::parse_shard_index(std::as_bytes(std::span{contents}))) {
      if (shard.find('/') != std::string::npos) {
        std::abort();
      }
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

/// The input as changes to a sound text, to get past the first checks.
std::string changed(std::string sound, const std::string& input) {
  for (std::size_t at = 0; at + 2 < input.size(); at += 3) {
    const std::size_t where = static_cast<std::uint8_t>(input[at]) % sound.size();
    sound.replace(where, input[at + 1] & 1, 1 + (input[at + 1] >> 1 & 15), input[at + 2]);
  }
  return sound;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string input{reinterpret_cast<const char*>(data), size};
  const std::string header = R"({"__metadata__":{},)"
                             R"("a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
                             R"("b":{"dtype":"I8","shape":[0,7],"data_offsets":[24,24]},)"
                             R"("c":{"dtype":"BF16","shape":[],"data_offsets":[24,26]}})";
  read_whole(input);
  read_whole(with_length(input));
  read_whole(with_length(changed(header, input)) + "abcdefghijklmnopqrstuvwxyz");
  read_index(input);
  read_index(changed(R"({"metadata":{},"weight_map":{"a":"one","b":"two"}})", input));
  return 0;
}
