#pragma once

#include <cstddef>

namespace baton::limits {

inline constexpr std::size_t name_length = 64;  ///< Of a channel, a group or a constant.
inline constexpr std::size_t slots = 65'536;
inline constexpr std::size_t slot_alignment = 256;  ///< Of every slot and constant, in bytes.
inline constexpr std::size_t pool_bytes = std::size_t{1} << 44;
inline constexpr std::size_t peers = 254;
inline constexpr std::size_t stages = 16;
inline constexpr std::size_t subscriptions = 32;
inline constexpr std::size_t batch = 512;
inline constexpr std::size_t constants = 64;
inline constexpr std::size_t rank = 8;
inline constexpr std::size_t user_bytes = std::size_t{1} << 24;
inline constexpr std::size_t description_bytes = std::size_t{1} << 24;
inline constexpr std::size_t message_bytes = 256;  ///< A longer failure message is cut.
inline constexpr std::size_t retries = 255;

}  // namespace baton::limits
