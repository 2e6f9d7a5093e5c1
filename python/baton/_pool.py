"""A concurrent.futures.Executor whose arguments and results stay on the device."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from baton import _core
from baton._lifetime import private_name
from baton._parcel import DEFAULT_SLOT_BYTES, DESCRIPTION_BYTES, NOTE_BYTES
from baton._pool_call import pack_call
from baton._pool_dispatch import Dispatch
from baton._pool_worker import Workers
from baton.errors import InvalidArgument

MOST_WORKERS = 127
"""Half a channel's seats, as a dead worker keeps its own for a moment."""
USUAL_POOL_BYTES = 256 << 20


class Pool(Executor):
    """Runs functions in worker processes, on arrays that are copied once, on the device.

    A function changes its argument in place and returns None, and the result is then the changed
    copy; or it returns any value that a Queue could carry. The pool has room for `max_pending` jobs
    and as many results; `submit` blocks while it is full. Workers are spawned, so functions
    must be importable.
    """

    def __init__(
        self,
        workers: int = 4,
        slot_bytes: int = DEFAULT_SLOT_BYTES,
        device: object = "cuda",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        max_pending: int | None = None,
    ) -> None:
        if not 1 <= workers <= MOST_WORKERS:
            raise InvalidArgument(f"workers must be from 1 to {MOST_WORKERS}, not {workers}")
        if max_pending is None:
            max_pending = max(2 * workers, min(USUAL_POOL_BYTES // max(slot_bytes, 1), 64))
        if max_pending < 1:
            raise InvalidArgument(f"max_pending must be at least 1, not {max_pending}")
        self.slot_bytes = slot_bytes
        producer = _core.Producer(
            private_name("pool"),
            device=device,
            slots=2 * max_pending + workers,
            slot_bytes=slot_bytes,
            max_peers=2 * MOST_WORKERS,
            user_bytes=NOTE_BYTES,
            description_bytes=DESCRIPTION_BYTES,
            drain_timeout=0,
        )
        crew = Workers(workers, producer.name, initializer, initargs)
        self._dispatch = Dispatch(producer, crew, max_pending)
        weakref.finalize(self, self._dispatch.shut_down, wait=False)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Copies the arrays into the pool, on the current stream, before it returns."""
        head, parcel = pack_call(fn, args, kwargs)
        parcel.require_room(self.slot_bytes, "the call")
        return self._dispatch.submit(head, parcel)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._dispatch.shut_down(wait, cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._dispatch.shut_down(abort=kind is KeyboardInterrupt)
