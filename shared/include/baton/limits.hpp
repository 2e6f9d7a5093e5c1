#pragma once

#include <cstddef>

/// The fixed limits of the library.
namespace baton::limits {

/// The longest name of a channel, a group or a constant.
inline constexpr std::size_t name_length = 64;
/// The most slots in a fixed pool.
inline constexpr std::size_t slots = 65'536;
/// The most slots in a channel without `slot_bytes`.
inline constexpr std::size_t growing_slots = std::size_t{1} << 20;
/// The alignment of every slot and constant, in bytes.
inline constexpr std::size_t slot_alignment = 256;
/// The size of the largest pool, and the largest `max_bytes`.
inline constexpr std::size_t pool_bytes = std::size_t{1} << 44;
/// The most peers of a channel, not counting the owner.
inline constexpr std::size_t peers = 1024;
/// The most stages in a pipeline.
inline constexpr std::size_t stages = 16;
/// The most subscriptions to a broadcast. A group counts as one.
inline constexpr std::size_t subscriptions = 256;
/// The most slots in a batch.
inline constexpr std::size_t batch = 512;
/// The most constants in a channel.
inline constexpr std::size_t constants = 64;
/// The most dimensions of a TensorInfo.
inline constexpr std::size_t rank = 8;
/// The largest `ChannelOptions::user_bytes`.
inline constexpr std::size_t user_bytes = std::size_t{1} << 24;
/// The largest `ChannelOptions::description_bytes`.
inline constexpr std::size_t description_bytes = std::size_t{1} << 24;
/// The room for a failed job's message. A longer one is cut off.
inline constexpr std::size_t message_bytes = 256;
/// The most retries that `WriteView::set_repeatable` accepts.
inline constexpr std::size_t retries = 255;

}  // namespace baton::limits
