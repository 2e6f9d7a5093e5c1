// What Stash and Completion need of CUDA.
#pragma once

#include <baton/stash.hpp>
#include <span>

namespace baton::detail {

using SharedEvent = std::shared_ptr<CUevent_st>;

SharedEvent record_event(int device, Stream stream);
bool event_has_passed(int device, const SharedEvent& event, bool wait);
/// Memory that any stream may use at once.
std::byte* allocate_stash(int device, std::size_t bytes);
void free_stash(int device, std::byte* memory, std::span<const SharedEvent> after) noexcept;

}  // namespace baton::detail
