#pragma once

/// Small helpers that the library shares with programs built on it, such as the `baton` command and
/// the Python binding. They know nothing of channels. None waits for another thread, process or GPU
/// unless it says so.
namespace baton::support {}

namespace baton::detail {
using namespace support;
}
