"""A stand-in for multiprocessing.Queue whose arrays stay on the device."""

from __future__ import annotations

import multiprocessing.util
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

from baton import _core
from baton._lifetime import ATTACH_SECONDS, finalizer, private_name, track
from baton._parcel import (
    DEFAULT_SLOT_BYTES,
    DESCRIPTION_BYTES,
    NOTE_BYTES,
    Parcel,
    copied,
    unpack,
    viewed,
)
from baton.errors import Closed, InvalidArgument, OwnerLost, Timeout

MOST_PROCESSES = 254
FENCE_SECONDS = 0.1
"""How long a call that must not block waits for a copy that is already under way."""

_owned: weakref.WeakSet[Queue] = weakref.WeakSet()
_shared: set[Queue] = set()
"""Queues that other processes may be using, which must outlive the owner's last reference."""
os.register_at_fork(before=lambda: _shared.update(_owned))


def _sleep_through_exit() -> None:
    """A daemon thread should not report that its own process, in exiting, closed the queue."""
    if multiprocessing.util.is_exiting() and threading.current_thread().daemon:
        threading.Event().wait()


class _Ends:
    """One process's attachments to a queue, each made when it is first needed."""

    def __init__(self, name: str) -> None:
        self.pid = os.getpid()
        self._name = name
        self._lock = threading.Lock()
        self._producer: _core.Producer | None = None
        self._consumer: _core.Consumer | None = None
        self._closed = False

    def _require_open(self) -> None:
        status = None if self._closed else _core.status(self._name)
        if status is None or not status["owner_alive"]:
            raise Closed("the queue was closed, or the process that made it has ended")

    def producer(self) -> _core.Producer:
        return self._producer or self._attach_producer()

    def consumer(self) -> _core.Consumer:
        return self._consumer or self._attach_consumer()

    def _attach_producer(self) -> _core.Producer:
        with self._lock:
            if self._producer is None:
                self._require_open()
                self._producer = _core.Producer.attach(self._name, timeout=ATTACH_SECONDS)
            return self._producer

    def _attach_consumer(self) -> _core.Consumer:
        with self._lock:
            if self._consumer is None:
                self._require_open()
                self._consumer = _core.Consumer(self._name, timeout=ATTACH_SECONDS)
            return self._consumer

    def flush(self) -> None:
        """Waits for this process's copies, without which its last items would be lost."""
        if producer := self._producer:
            producer.flush()

    def close(self) -> None:
        self.flush()
        with self._lock:
            self._closed = True
            producer, self._producer = self._producer, None
            consumer, self._consumer = self._consumer, None
        if producer:
            producer._leave()
        if consumer:
            consumer.close()


class Queue:
    """Carries arrays, and dicts, lists and tuples of arrays and plain values, between processes.

    Pass it to child processes as you would a multiprocessing.Queue. It lives as long as the process
    that made it. The pool has twice `maxsize` slots: the others back the arrays that `get` returns.
    """

    def __init__(
        self, maxsize: int = 8, slot_bytes: int = DEFAULT_SLOT_BYTES, device: object = "cuda"
    ) -> None:
        if maxsize < 1:
            raise InvalidArgument(f"maxsize must be at least 1, not {maxsize}: the pool is fixed")
        self.__setstate__((private_name("queue"), maxsize, slot_bytes))
        slots = 2 * maxsize + 1
        channel = _core.Channel(
            self._name,
            device=device,
            slots=slots,
            slot_bytes=slot_bytes,
            results=False,
            max_queued=maxsize,
            max_peers=MOST_PROCESSES,
            max_producers=MOST_PROCESSES,
            slots_per_producer=slots,
            user_bytes=NOTE_BYTES,
            description_bytes=DESCRIPTION_BYTES,
        )

        untrack = track(self._name)

        def close_channel() -> None:
            channel.close(0)
            channel._leave()
            untrack()

        self._close_channel: Callable[[], object] = finalizer(self, close_channel, late=True)
        _owned.add(self)

    def __getstate__(self) -> tuple[str, int, int]:
        if self in _owned:
            _shared.add(self)
        return self._name, self.maxsize, self.slot_bytes

    def __setstate__(self, state: tuple[str, int, int]) -> None:
        self._name, self.maxsize, self.slot_bytes = state
        self._close_channel = lambda: None
        self._start_ends()

    def _start_ends(self) -> None:
        self._own_ends = _Ends(self._name)
        finalizer(self, self._own_ends.flush, late=False)

    @property
    def _ends(self) -> _Ends:
        if self._own_ends.pid != os.getpid():
            self._start_ends()
        return self._own_ends

    def put(self, item: object, block: bool = True, timeout: float | None = None) -> None:
        """Copies the item's arrays into the pool, on the current stream. Raises queue.Full."""
        parcel = Parcel(item)
        parcel.require_room(self.slot_bytes, "the item")
        try:
            slot = self._ends.producer().acquire(timeout if block else 0)
        except Timeout:
            raise queue.Full from None
        except (Closed, OwnerLost):
            _sleep_through_exit()
            raise
        with slot:
            slot.user_bytes = parcel.write(slot)
        if multiprocessing.util.is_exiting():
            self._ends.flush()

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """The oldest item. Raises queue.Empty.

        Its arrays are views of the pool, or copies once `maxsize` items are held that way.
        """
        consumer = self._ends.consumer()
        try:
            job = consumer.receive(
                timeout if block else FENCE_SECONDS * (consumer.slots()["queued"] > 0)
            )
        except Timeout:
            raise queue.Empty from None
        except (Closed, OwnerLost):
            _sleep_through_exit()
            raise
        try:
            make = viewed if consumer._working() <= self.maxsize else copied
            return unpack(job, job.user_bytes, make)[0]
        finally:
            job._complete_later()

    def put_nowait(self, item: object) -> None:
        self.put(item, block=False)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def qsize(self) -> int:
        status = _core.status(self._name)
        return int(status["slots"]["queued"]) if status else 0

    def empty(self) -> bool:
        return self.qsize() == 0

    def full(self) -> bool:
        return self.qsize() >= self.maxsize

    def close(self) -> None:
        """Ends this process's use of the queue. Other processes can still get what it put."""
        self._ends.close()
        if self not in _shared:
            self._close_channel()

    def join_thread(self) -> None:
        """Does nothing, as there is no feeder thread: `put` has already sent the item."""

    cancel_join_thread = join_thread

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, *exception: object) -> None:
        """In the process that made the queue, this ends it for all, and frees the pool."""
        _shared.discard(self)
        self.close()
