"""The most that one item may take of a channel's memory."""

from __future__ import annotations

from typing import Any, NamedTuple

from baton._values.payload import Payload
from baton.errors import InvalidArgument


class Budget(NamedTuple):
    """Refuses an item that could never fit, before it waits for room."""

    slot_bytes: int
    main: int
    host: int
    """0 on a host channel, where both regions share the main budget."""

    @classmethod
    def of_new_channel(cls, status: dict[str, Any]) -> Budget:
        """Reads the status of a channel that has allocated nothing but its fixed pool."""
        main, host = status["memory"], status["host_memory"]
        return cls(status["slot_bytes"], main["allowed"] - main["allocated"], host["allowed"])

    def require_fit(self, payload: Payload) -> None:
        main = payload.nbytes if payload.nbytes > self.slot_bytes else 0
        if self.host:
            _require_within(main, self.main, "GPU")
            _require_within(payload.host_nbytes, self.host, "host")
        else:
            _require_within(main + payload.host_nbytes, self.main, "host")


def is_used_up(status: dict[str, Any] | None) -> bool:
    """Whether a channel has no room for one more item like those that are waiting in it."""
    if status is None:
        return False
    slots = status["slots"]
    waiting = slots["queued"] + slots["writing"]
    # Items that have been taken count as in use until a sender wants their memory.
    counted = slots["total"] - slots["free"]
    return waiting > 0 and any(
        memory["in_use"] * (waiting + 1) > memory["allowed"] * counted
        for memory in (status["memory"], status["host_memory"])
    )


def _require_within(nbytes: int, most: int, side: str) -> None:
    if nbytes > most:
        raise InvalidArgument(
            f"an item of {nbytes} bytes is above the budget of {most} bytes on the {side}; "
            "raise max_bytes"
        )
