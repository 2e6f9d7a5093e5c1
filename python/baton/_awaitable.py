"""The awaitable forms of the waits of Producer, Consumer, Subscriber and their leases.

The compiled classes cannot define coroutines, so importing this module adds them.
"""

from __future__ import annotations

import asyncio
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from baton._core import Batch, Consumer, Job, Producer, Result, Slot, Subscriber, WritableItem
from baton._waiting import deadline_after, readable, retry
from baton.errors import CollectFirst, Ended, Error, Interrupted, Misuse, Timeout

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
COLLECT_GRACE_SECONDS = 0.25
"""How long `acquire_async` gives another task to begin collecting."""

_collectors: weakref.WeakValueDictionary[tuple[int, str], asyncio.Task[Any]]
"""By a producer's id, the task that made the last call to collect, and the one that ran it."""
_collectors = weakref.WeakValueDictionary()


def _method_of(*owners: type) -> Callable[[F], F]:
    def add(function: F) -> F:
        for owner in owners:
            setattr(owner, function.__name__, function)
        return function

    return add


def _require(condition: bool) -> bool:
    if not condition:
        raise Timeout("timed out")
    return True


def _interruptible(
    endpoint: Producer | Consumer | Subscriber, attempt: Callable[[], T]
) -> Callable[[], T]:
    """Makes each interrupt from now on end this wait, although another may report it first."""
    known = endpoint._interrupts

    def checked() -> T:
        if endpoint._take_interrupt() or endpoint._interrupts != known:
            raise Interrupted(f'channel "{endpoint.name}": interrupted')
        return attempt()

    return checked


@_method_of(Consumer, Subscriber)
async def receive_async(self: Consumer | Subscriber, timeout: float | None = None) -> Any:
    """The awaitable form of `receive`. Cancelling it loses nothing."""
    attempt = _interruptible(self, lambda: self.receive(0))
    return await retry(attempt, Timeout, self.fileno, deadline_after(timeout))


@_method_of(Consumer, Subscriber)
async def receive_batch_async(
    self: Consumer | Subscriber, most: int = 512, timeout: float | None = None, *, linger: float = 0
) -> Batch[Any]:
    """The awaitable form of `receive_batch`. Cancelling it loses nothing."""
    deadline = deadline_after(timeout)
    attempt = _interruptible(self, lambda: self.receive_batch(most, 0))
    if linger > 0:
        is_full = _interruptible(self, lambda: self.slots()["queued"] >= most)
        with suppress(Misuse):  # The channel has ended, which the attempt reports.
            await readable(self.fileno(), deadline)
            if time.monotonic() < deadline:
                await _until(is_full, linger)
    return await retry(attempt, Timeout, self.fileno, deadline)


async def _until(condition: Callable[[], bool], timeout: float | None) -> bool:
    with suppress(Timeout):
        return await retry(lambda: _require(condition()), Timeout, None, deadline_after(timeout))
    return False


def _note_collector(producer: Producer, role: str) -> None:
    with suppress(RuntimeError):  # No loop is running yet.
        if task := asyncio.current_task():
            _collectors[id(producer), role] = task


def _another_task_collects(producer: Producer) -> bool:
    tasks = (_collectors.get((id(producer), role)) for role in ("caller", "runner"))
    return any(task and not task.done() and task is not asyncio.current_task() for task in tasks)


def _collect(
    producer: Producer, attempt: Callable[[], T], timeout: float | None
) -> Coroutine[Any, Any, T]:
    """It notes its caller at once, as `wait_for` may run it in a task that ends with the call."""

    async def collect() -> T:
        _note_collector(producer, "runner")
        checked = _interruptible(producer, attempt)
        return await retry(checked, Timeout, producer.fileno, deadline_after(timeout))

    _note_collector(producer, "caller")
    return collect()


@_method_of(Producer)
def collect_async(self: Producer, timeout: float | None = None) -> Coroutine[Any, Any, Result]:
    """The awaitable form of `collect`. Cancelling it loses nothing."""
    return _collect(self, lambda: self.collect(0), timeout)


@_method_of(Producer)
def collect_batch_async(
    self: Producer, most: int = 512, timeout: float | None = None
) -> Coroutine[Any, Any, Batch[Result]]:
    """The awaitable form of `collect_batch`. Cancelling it loses nothing."""
    return _collect(self, lambda: self.collect_batch(most, 0), timeout)


async def _wait_for_room(
    producer: Producer, attempt: Callable[[], T], fileno: Callable[[], int] | None, deadline: float
) -> T:
    """All tasks share a thread, so the library takes each for the one that must collect."""
    attempt = _interruptible(producer, attempt)
    while True:
        grace = min(deadline, deadline_after(COLLECT_GRACE_SECONDS))
        try:
            return await retry(attempt, (Timeout, CollectFirst), fileno, grace)
        except CollectFirst:
            if not _another_task_collects(producer):
                raise
            _require(grace < deadline)
        except Timeout:
            if grace >= deadline:
                raise


@_method_of(Producer)
async def acquire_async(self: Producer, timeout: float | None = None, *, nbytes: int = 0) -> Slot:
    """The awaitable form of `acquire`. It raises `CollectFirst` only if no other task collects."""
    deadline = deadline_after(timeout)
    slot = await _wait_for_room(self, lambda: self.acquire(0), self.acquire_fileno, deadline)
    try:
        if nbytes > slot.capacity:
            # It keeps its slot while it waits for memory, and with that its turn.
            await _wait_for_room(self, lambda: slot.reallocate(nbytes, 0), None, deadline)
    except BaseException:
        slot.release()
        raise
    return slot


@_method_of(Producer)
async def acquire_batch_async(
    self: Producer, most: int = 512, timeout: float | None = None, *, nbytes: int = 0
) -> Batch[Slot]:
    """The awaitable form of `acquire_batch`. It raises as `acquire_async` does."""
    # A slot can be free while its memory is not, which the descriptor does not show.
    fileno = None if nbytes else self.acquire_fileno
    return await _wait_for_room(
        self, lambda: self.acquire_batch(most, 0, nbytes=nbytes), fileno, deadline_after(timeout)
    )


@_method_of(WritableItem)
async def reallocate_async(self: Job | Slot, nbytes: int, timeout: float | None = None) -> None:
    """The awaitable form of `reallocate`."""
    blocked = Timeout, CollectFirst
    await retry(lambda: self.reallocate(nbytes, 0), blocked, None, deadline_after(timeout))


@_method_of(Producer, Consumer, Subscriber)
async def flush_async(self: Producer | Consumer | Subscriber) -> None:
    """The awaitable form of `flush`."""
    await _until(self._is_flushed, None)


async def _has_peers(producer: Producer, has: Callable[[], bool], timeout: float | None) -> bool:
    with suppress(Interrupted):
        await _until(_interruptible(producer, lambda: has() or not producer._is_open()), timeout)
        return has()
    return False


@_method_of(Producer)
async def wait_for_consumers_async(
    self: Producer, count: int = 1, timeout: float | None = None
) -> bool:
    """The awaitable form of `wait_for_consumers`."""
    return await _has_peers(self, lambda: self.wait_for_consumers(count, 0), timeout)


@_method_of(Producer)
async def wait_for_producers_async(
    self: Producer, count: int, timeout: float | None = None
) -> bool:
    """The awaitable form of `wait_for_producers`."""
    return await _has_peers(self, lambda: self.wait_for_producers(count, 0), timeout)


@_method_of(Producer, Consumer, Subscriber)
async def __aiter__(self: Producer | Consumer | Subscriber) -> AsyncIterator[Any]:
    """Yields what iterating does."""
    take: Callable[[], Awaitable[Any]] = (
        self.collect_async if isinstance(self, Producer) else self.receive_async
    )
    with suppress(Ended):
        while True:
            try:
                yield await take()
            except Error as error:
                if not self._loops_past(error):
                    raise
