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


def _require_within(nbytes: int, most: int, side: str) -> None:
    if nbytes > most:
        raise InvalidArgument(
            f"an item of {nbytes} bytes is above the budget of {most} bytes on the {side}; "
            "raise max_bytes"
        )
