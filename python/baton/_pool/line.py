"""Orders the threads that wait at a Pool's budget, so that small jobs do not starve a large one."""

from __future__ import annotations

import threading
import time

PLACE_SECONDS = 1
"""A place must be renewed this often, as an interrupt can keep a thread from leaving."""


class Line:
    def __init__(self) -> None:
        self.places: dict[int, float] = {}
        """By thread, and in order of arrival, when each place expires."""

    def join(self) -> None:
        """Takes a place for this thread, or renews the one that it has."""
        self.places[threading.get_ident()] = time.monotonic() + PLACE_SECONDS

    def leave(self) -> None:
        self.places.pop(threading.get_ident(), None)

    def has_others_ahead(self) -> bool:
        for thread, expires_at in self.places.copy().items():
            if thread == threading.get_ident():
                return False
            if expires_at > time.monotonic():
                return True
            self.places.pop(thread, None)
        return False
