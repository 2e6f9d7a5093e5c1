"""What `load` and `bind` have in common."""

from __future__ import annotations

import os
import threading

from baton import _core
from baton.errors import Timeout


class Follower:
    """Follows the weights of one name, from one publisher to the next."""

    version: int
    """The number of the version that it holds. It counts from 1, and again after a restart of the
    process that owns the weights."""

    def _follow(
        self, name: str, socket: str | os.PathLike[str] | None, timeout: float | None
    ) -> _core.WeightsVersion:
        """Returns the first version."""
        self._reader = _core.WeightsReader(name, socket)
        self._refreshing = threading.Lock()
        if version := self._reader.receive(timeout):
            return version
        raise Timeout(
            f'no weights were published as "{name}" within {timeout} s; start their publisher, '
            "or check the name with `baton status`"
        )

    def publisher_is_alive(self) -> bool:
        """Returns whether a live process is publishing under the name.

        With `baton serve`, that is a process that has attached to it, and not the server.
        """
        return self._reader.publisher_is_alive()
