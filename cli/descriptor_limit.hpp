// The limit on open files. The usual 1,024 is too few for a channel with its most peers.
#pragma once

namespace baton::cli {

/// Raises this process's soft limit to its hard limit, if it may.
void raise_descriptor_limit();
/// Undoes that before another program starts, as one that uses `select` relies on the lower limit.
void restore_descriptor_limit();

}  // namespace baton::cli
