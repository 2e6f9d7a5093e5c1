#pragma once

#include <baton/channel.hpp>

#include "cli/commands.hpp"

namespace baton::cli {

/// Creates the channel of `baton serve --weights`.
Channel open_weights(const ServeOptions& options);

}  // namespace baton::cli
