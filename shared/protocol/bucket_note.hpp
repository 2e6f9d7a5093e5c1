#pragma once

#include "shared/protocol/layout.hpp"

namespace baton::detail {

/// The user bytes of each buffer in a stream of weights. A bucket has any number of whole tensors,
/// or one piece of a tensor that is too large for it.
struct BucketNote {
  static constexpr std::uint64_t usual_mark = 0x7374'6867'6965'7762;

  std::uint64_t mark = usual_mark;
  std::uint64_t is_last = 0;
  std::uint64_t piece_start = 0;  ///< In bytes, from the start of `whole`.
  TensorRecord whole = {};        ///< Described only for a piece.
};

}  // namespace baton::detail
