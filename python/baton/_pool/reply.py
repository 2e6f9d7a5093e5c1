"""What a Pool's worker sends back: a header, and the note of a payload."""

from __future__ import annotations

import enum
import struct

HEADER = struct.Struct("<BQQ")
"""The kind of reply, and the offset and size of its payload in the slot."""


class Kind(enum.IntEnum):
    RETURNED = 0
    ON_GPU = 1
    """A result that waits to be unpacked until it is asked for, on that caller's stream."""
    RAISED = 2
    """The payload holds the exception and the text of its traceback."""
    IN_FILE = 3
    """A result for which the slot had no room, as the function has kept an argument."""
