"""What a Pool's worker sends back: a header, and the note of a payload."""

from __future__ import annotations

import enum
import struct

HEADER = struct.Struct("<BQQQ")
"""The kind of reply, the offset and size of its payload's main region, and its size on the host."""


class Kind(enum.IntEnum):
    RETURNED = 0
    ON_GPU = 1
    """A result that waits to be unpacked until it is asked for, on that caller's stream."""
    RAISED = 2
    """The payload holds the exception and the text of its traceback."""
