// The safetensors format: the header's length in 8 bytes, the header as JSON, and the data.
#pragma once

#include <baton/weights_publisher.hpp>
#include <map>

namespace baton::cli {

/// Returns the tensors of a whole file, which point into it. Throws `invalid_argument`, with the
/// cause, unless they cover its data exactly.
std::vector<WeightSource> parse_safetensors(std::span<const std::byte> file);

/// Returns the name of each tensor's file, from the index of a sharded checkpoint. Throws
/// `invalid_argument` with the cause.
std::map<std::string, std::string> parse_shard_index(std::span<const std::byte> file);

}  // namespace baton::cli
