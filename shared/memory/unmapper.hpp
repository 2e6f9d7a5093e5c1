// The one thread of a process that unmaps chunks, for all of its channels. So memory goes back even
// while the program makes no Baton call. The thread runs only while some chunk is mapped.
#pragma once

namespace baton::detail {

class Imports;

/// Has the thread look after these imports, until they have no chunk left.
void enrol_with_unmapper(Imports& imports);
/// Returns once the thread is done with them. Does nothing if they are not enrolled.
void withdraw_from_unmapper(Imports& imports);

}  // namespace baton::detail
