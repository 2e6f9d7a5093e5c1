"""What a version says about its state dict, beyond the named tensors that any reader can find."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

_MARK = b"baton.python\0"


class Note(NamedTuple):
    frameworks: dict[Any, str | None]
    """For each key in order, the framework of its named tensor, or None if it is in the rest."""
    rest: bytes
    """The note of a Payload: a dict of the other entries, and the state dict's `_metadata`."""
    rest_bytes: int
    """The size of that payload's arrays, which end the version."""
    unsaved_buffers: bytes
    """A pickle of the module's small buffers that are in no state dict, or nothing."""

    def to_bytes(self) -> bytes:
        return _MARK + pickle.dumps(tuple(self))

    @staticmethod
    def from_bytes(note: bytes) -> Note | None:
        """Returns None for a version that was not published from Python."""
        return Note(*pickle.loads(note.removeprefix(_MARK))) if note.startswith(_MARK) else None
