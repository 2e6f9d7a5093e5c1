"""Connects a process to a Queue's channel, and ends the channel when no process needs it."""

from __future__ import annotations

import _thread
import os
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from multiprocessing.util import Finalize, is_exiting
from typing import Any

from baton import _core
from baton._lifetime import ATTACH_SECONDS, channel_closer, finalizer
from baton._values.ndarray_adapters import CUPY
from baton.errors import Closed, QueueClosed

POLL_SECONDS = 0.1


class OwnedChannel:
    """A channel that this process made. It ends with this process, or when none refers to it."""

    def __init__(self, channel: _core.Channel) -> None:
        self._channel = channel
        self.end = channel_closer(None, channel)

    def end_when_unused(self) -> None:
        if not self._end_if_unused():
            # This may run inside the garbage collector, where `threading` could deadlock.
            _thread.start_new_thread(self._watch, ())

    def _end_if_unused(self) -> bool:
        with suppress(Closed):  # Another thread has just ended it.
            if self.end.still_active() and not self._channel._is_referenced():
                self.end()
        return not self.end.still_active()

    def _watch(self) -> None:
        while not self._end_if_unused():
            time.sleep(POLL_SECONDS)


class Endpoints:
    """A process's producer and consumer, each of which attaches when it is first needed."""

    def __init__(self, name: str, references: list[_core.Reference]) -> None:
        self._name = name
        self._references = references
        self._lock = threading.RLock()
        self._closed = False
        self.producer: _core.Producer | None = None
        self.consumer: _core.Consumer | None = None

    def _require_open(self) -> None:
        if self._closed or not any(reference.is_open() for reference in self._references):
            raise QueueClosed("the queue is closed, or the process that made it has ended")

    def attach_producer(self) -> _core.Producer:
        with self._lock:
            if self.producer is None:
                self._require_open()
                self.producer = _core.Producer.attach(
                    self._name, timeout=ATTACH_SECONDS, start_cuda=False
                )
            return self.producer

    def attach_consumer(self) -> _core.Consumer:
        with self._lock:
            if self.consumer is None:
                self._require_open()
                self.consumer = _core.Consumer(self._name, timeout=ATTACH_SECONDS, start_cuda=False)
            return self.consumer

    def flush(self) -> None:
        """Waits for this process's copies, without which its last items would be lost."""
        if producer := self.producer:
            producer.flush()
            CUPY.release_read_arrays()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            with self._lock:
                self._closed = True
                producer, self.producer = self.producer, None
                consumer, self.consumer = self.consumer, None
            if producer:
                producer._leave()
            if consumer:
                consumer.close()


class _InheritedDescriptor:
    """A descriptor that a new process got from its parent, and keeps while it unpickles."""

    def __init__(self, duplicate: Any) -> None:
        self._fd = duplicate.detach()

    def __del__(self) -> None:
        os.close(self._fd)


class _InheritableDescriptor:
    """Unpickles as an _InheritedDescriptor.

    Each link has only one, because multiprocessing can pass a descriptor to a child only once.
    """

    fd = -1

    def __reduce__(self) -> tuple[Any, ...]:
        return _InheritedDescriptor, (reduction.DupFd(self.fd),)


def _leave(
    endpoints: Endpoints, references: list[_core.Reference], owned: OwnedChannel | None
) -> None:
    if is_exiting():
        endpoints.flush()  # An exit handler may still use the queue.
        return
    try:
        endpoints.close()
    finally:
        references.clear()
        if owned:
            owned.end_when_unused()


class Link:
    """Shared by a process's Queue objects for one channel, so that its items stay in order."""

    def __init__(self, name: str, owned: OwnedChannel | None) -> None:
        self.name = name
        self.owned = owned
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self._references = [_core.Reference(name)]
        self._inheritable = _InheritableDescriptor()
        self._start()

    def _start(self) -> None:
        self.endpoints = Endpoints(self.name, self._references)
        self._finalizer: Finalize | None = None

    def own_endpoints(self) -> Endpoints:
        """Returns the endpoints, after making sure that this process will close them."""
        # A forked multiprocessing child forgets the finalizers that it had before its target ran.
        if not (self._finalizer and self._finalizer.still_active()):
            leave = partial(_leave, self.endpoints, self._references, self.owned)
            self._finalizer = finalizer(self, leave, late=True)
        return self.endpoints

    def is_open(self) -> bool:
        return any(reference.is_open() for reference in self._references)

    def count(self, *states: str) -> int:
        """Returns how many of the channel's slots are in these states."""
        # A closed queue has let go of its reference, and may still be asked for its size.
        reference = next(iter(self._references), None) or _core.Reference(self.name)
        slots = reference.slots()
        return sum(slots[state] for state in states) if reference.is_open() else 0

    def restart_after_fork(self) -> None:
        self.owned = None
        self._start()

    def lend(self) -> object:
        """Keeps the channel open for a process that has yet to link to it.

        Returns a token for that process to pass to `redeem`.
        """
        for reference in self._references:
            if get_spawning_popen() is not None and reference.fileno() >= 0:
                # The kernel then counts the new process, even if it dies as it starts.
                self._inheritable.fd = reference.fileno()
                return self._inheritable
            reference.lend()
        return None

    def redeem(self, loan: object) -> None:
        for reference in self._references if loan is None else ():
            reference.redeem()

    def drop(self, user: object) -> None:
        with _lock:
            self.users.discard(user)
            if self.users:
                return
            if _links.get(self.name) is self:
                del _links[self.name]
        self.own_endpoints()
        if self._finalizer:
            self._finalizer()


_lock = threading.RLock()
_links: weakref.WeakValueDictionary[str, Link] = weakref.WeakValueDictionary()


def link_to(name: str, user: object, channel: _core.Channel | None = None) -> Link:
    """Returns this process's link to the channel. Pass `channel` if this process just made it."""
    with _lock:
        if (link := _links.get(name)) is None:
            link = _links[name] = Link(name, OwnedChannel(channel) if channel else None)
            link.own_endpoints()
        link.users.add(user)
        return link


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for link in list(_links.values()):
        link.restart_after_fork()


os.register_at_fork(after_in_child=_after_fork)
