"""Creates a channel that carries values."""

from __future__ import annotations

from typing import Any

from baton import _core
from baton._frameworks import HOST
from baton._values.payload import NOTE_BYTES

MAX_PEERS = 1024
MAX_SLOTS = 1 << 20
NO_BUDGET = 1 << 44
"""A `max_bytes` at which nobody ever waits, so that only the device limits the memory."""


def open_channel(name: str, device: int, slots: int = MAX_SLOTS, **options: Any) -> _core.Channel:
    """Any number of producers may attach to it, and each may use all of its slots."""
    return _core.Channel(
        name,
        device="cpu" if device == HOST else device,
        slots=slots,
        max_peers=MAX_PEERS,
        max_producers=MAX_PEERS,
        slots_per_producer=slots,
        user_bytes=NOTE_BYTES,
        description_bytes=0,
        **options,
    )
