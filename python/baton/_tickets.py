"""Passes a value by a small ticket, which can travel over any channel of the program's own."""

from __future__ import annotations

import os
import secrets
import threading
from contextlib import suppress
from typing import Any, NamedTuple

from baton import _core
from baton._frameworks import HOST, parse_device
from baton._lifetime import ATTACH_SECONDS, channel_closer, private_name
from baton._values.adapter import Delivery, Reader
from baton._values.budget import Budget
from baton._values.channel import open_channel
from baton._values.payload import Payload, fill_when_room, read
from baton.errors import Closed, InvalidArgument, InvalidTicket, ItemLost, OwnerLost, Timeout

MOST_RETRIES = 255
"""How many processes may die while they read one value, before it is lost."""


class Ticket(NamedTuple):
    """Stands for a value in a `Store`. It is small, and can be pickled or sent as a JSON list."""

    store: str
    """The name of the store's channel."""
    slot: int
    """Where the value lies there."""
    secret: int
    """A random number that tells the value from any other in that slot."""

    @property
    def lasts(self) -> bool:
        """Whether it can be redeemed many times. The store checks it, as part of the secret."""
        return bool(self.secret & 1)


class Store:
    """Keeps values in shared memory until their tickets are redeemed.

    Its values end with it, when it is closed or collected, or when this process ends. Any thread of
    this process may use it.
    """

    def __init__(
        self, device: object = "cuda", *, expiry: float = 60, max_bytes: int | None = None
    ) -> None:
        """Creates the store. It allocates memory as values need it, and frees what falls idle.

        Args:
            device: Where GPU arrays are kept: "cuda" (the current GPU), "cuda:N" or "cpu". CPU
                arrays always stay on the host.
            expiry: After how many seconds a value that nobody has redeemed is freed.
            max_bytes: The most memory that it allocates, on the GPU and again on the host. The
                default is a quarter of each.

        Raises:
            InvalidArgument: An argument is not acceptable.
            NoDevice: The GPU or its driver is missing.
        """
        if not expiry > 0:
            raise InvalidArgument(f"expiry must be above 0, not {expiry}")
        ordinal = parse_device(device)
        channel = open_channel(
            private_name("store"), ordinal, max_bytes=max_bytes, results=False, job_expiry=expiry
        )
        self._name = channel.name
        self._on_gpu = ordinal != HOST
        self._budget = Budget.of_new_channel(channel.status())
        self._close_channel = channel_closer(self, channel)
        self._producer = _core.Producer.attach(self._name, timeout=ATTACH_SECONDS, start_cuda=False)

    def put(self, value: object, timeout: float | None = None, *, lasts: bool = False) -> Ticket:
        """Copies a value into the store, and returns its ticket. It blocks at `max_bytes`.

        Args:
            value: Anything that can be pickled. Its arrays are copied on the current stream.
            timeout: How many seconds to wait for room, or None for no limit.
            lasts: Whether the ticket can be redeemed any number of times. It then never expires,
                so you must `discard` it.

        Raises:
            Timeout: There was no room in time.
            InvalidArgument: The value takes more than `max_bytes`.
            OutOfMemory: The device has too little memory for it.
            Closed: The store is closed.
        """
        if (slot := self._producer._acquire_quietly(timeout)) is None:
            raise Timeout("the store has no slot for another value")
        with slot:
            payload = Payload(value, slot if self._on_gpu else None)
            self._budget.require_fit(payload)
            if not fill_when_room(slot, payload, timeout):
                raise Timeout("the store is full; redeem or discard tickets, or raise max_bytes")
            # JSON's readers keep only 53 bits of a number.
            slot.tag = secret = secrets.randbits(52) << 1 | bool(lasts)
            slot.set_repeatable(MOST_RETRIES)
            if lasts:
                slot.set_expiry(None)
            return Ticket(self._name, slot._index, secret)

    def close(self) -> None:
        """Frees all of its values, whose tickets become invalid."""
        self._producer._leave()
        self._close_channel()

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_lock = threading.Lock()
_consumers: dict[str, _core.Consumer] = {}
"""By name, this process's attachments to stores."""


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _consumers.clear()


os.register_at_fork(after_in_child=_after_fork)


def _is_alive(store: str) -> bool:
    with suppress(InvalidArgument):
        return bool((status := _core.status(store)) and status["owner_alive"])
    return False


def _attach(store: str) -> _core.Consumer:
    with _lock:
        if store not in _consumers:
            for ended in [name for name in _consumers if not _is_alive(name)]:
                del _consumers[ended]
            if not (store.startswith("store-") and store.isascii() and _is_alive(store)):
                raise Closed
            _consumers[store] = _core.Consumer(store, timeout=ATTACH_SECONDS, start_cuda=False)
        return _consumers[store]


def _as_ticket(given: Any) -> Ticket:
    if isinstance(given, tuple | list) and [*map(type, given)] == [str, int, int]:
        ticket = Ticket(*given)
        if all(0 <= number < 1 << 53 for number in (ticket.slot, ticket.secret)):
            return ticket
    raise InvalidTicket(f"this is not a ticket: {given!r:.200}")


def _claim(ticket: Ticket, timeout: float | None) -> _core.Job:
    """Returns the value's job, which goes back to the store unless it is marked as taken."""
    try:
        consumer = _consumers.get(ticket.store) or _attach(ticket.store)
        job = consumer._claim(ticket.slot, ticket.secret, timeout)
    except (Closed, OwnerLost):
        _consumers.pop(ticket.store, None)
        raise InvalidTicket(
            f"the ticket's store, {ticket.store!r}, has ended or is on another host"
        ) from None
    except ItemLost:
        raise InvalidTicket("the ticket has been redeemed or discarded, or has expired") from None
    if job is None:
        raise Timeout("the ticket's value is still being written, or read by another process")
    return job


def redeem(ticket: Ticket, timeout: float | None = None) -> Any:
    """Returns the value of a ticket, in any process of the store's user on its host.

    Its arrays are the framework's own, and are ready on the current stream. It blocks for up to
    `timeout` seconds while the value is being written, or another process is reading it. If it
    raises an exception, the ticket is not used up.

    Raises:
        InvalidTicket: The ticket has been used or has expired, or its store has ended.
        Timeout: The value was not ready in time.
    """
    ticket = _as_ticket(ticket)
    job = _claim(ticket, timeout)
    try:
        value = read(Reader(job, Delivery.COPIES))
        job._taken = not ticket.lasts
        return value
    finally:
        job.release()


def discard(ticket: Ticket, timeout: float | None = None) -> None:
    """Frees the value of a ticket, unless that has gone already. It blocks as `redeem` does."""
    ticket = _as_ticket(ticket)
    with suppress(InvalidTicket):
        _claim(ticket, timeout).complete()
