"""Waiting under asyncio: each wait is a call with no timeout, made again when it is worth it.

Nothing is awaited between taking an item and returning it, so cancelling loses none.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from baton.errors import Interrupted

T = TypeVar("T")

SHORTEST_NAP = 0.0005
LONGEST_NAP = 0.02
"""Well within the 100 ms after which a request for memory lapses."""
TURN_SECONDS = 0.002
"""How long calls that never have to wait may keep the event loop from its other tasks."""

_waiters: dict[tuple[asyncio.AbstractEventLoop, int], deque[asyncio.Future[None]]] = {}
"""A loop has one callback for a descriptor, so tasks take turns."""
_turn_ends = 0.0


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _wake_first(waiters: deque[asyncio.Future[None]]) -> None:
    _wake(waiters[0])


def _wake_all() -> None:
    """The first task that reports an interrupt clears the descriptor for those behind it."""
    for (loop, _), waiters in [*_waiters.items()]:
        with suppress(RuntimeError):  # The loop is closed.
            for waiter in [*waiters]:
                loop.call_soon_threadsafe(_wake, waiter)


async def readable(descriptor: int, deadline: float) -> None:
    """Returns once the descriptor is readable, or at the deadline."""
    loop = asyncio.get_running_loop()
    if (waiters := _waiters.get((loop, descriptor))) is None:
        waiters = deque()
        loop.add_reader(descriptor, _wake_first, waiters)
        _waiters[loop, descriptor] = waiters
    waiters.append(woken := loop.create_future())
    left = deadline - time.monotonic()
    timer = loop.call_later(left, _wake, woken) if left < math.inf else None
    try:
        await woken
    finally:
        if timer:
            timer.cancel()
        waiters.remove(woken)
        if not waiters:
            del _waiters[loop, descriptor]
            loop.remove_reader(descriptor)


async def retry(
    attempt: Callable[[], T],
    would_block: type[Exception] | tuple[type[Exception], ...],
    fileno: Callable[[], int] | None,
    deadline: float,
) -> T:
    """Returns `attempt()` once it does not raise `would_block`, which passes at the deadline.

    Without `fileno`, for what no descriptor shows, it takes ever longer naps.
    """
    global _turn_ends
    if time.monotonic() >= _turn_ends:
        await asyncio.sleep(0)
        _turn_ends = time.monotonic() + TURN_SECONDS
    nap = SHORTEST_NAP
    while True:
        try:
            return attempt()
        except Interrupted:
            _wake_all()
            raise
        except would_block:
            if (left := deadline - time.monotonic()) <= 0:
                raise
        if fileno:
            await readable(fileno(), deadline)
            _turn_ends = time.monotonic() + TURN_SECONDS
        else:
            await asyncio.sleep(min(nap, left))
            nap = min(2 * nap, LONGEST_NAP)
