"""One thread's attachment to one life of a server."""

from __future__ import annotations

import asyncio
import itertools
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from baton import _core
from baton._values.adapter import Delivery
from baton._values.payload import Payload, fill_when_room, unpack
from baton._values.reply import HEADER, Kind, as_exception, open_reply
from baton._waiting import retry
from baton.errors import Closed, Incompatible, OwnerLost, ServerLost, Timeout

LONGEST_WAIT = 3600
MOST_REQUESTS = 1024
MOST_BYTES = 256 << 20
"""With this many requests or bytes at the server, an event loop's further calls wait their turn."""


class _Sent(NamedTuple):
    """An awaited request, until its result has come."""

    answer: asyncio.Future[_core.Result]
    nbytes: int


def _time_left(deadline: float) -> float | None:
    return None if deadline == math.inf else max(deadline - time.monotonic(), 0)


class Connection:
    """Makes either blocking calls, one at a time, or any number of awaited ones in one loop."""

    def __init__(self, name: str) -> None:
        """Raises `Timeout` if no server is running now."""
        # Attaching would wait seconds for a stopped server's answer, whatever the call's timeout.
        if not (status := _core.status(name)) or status["owner_state"] == "stopped":
            raise Timeout(f'no server "{name}" answered in time; start it, or check the name')
        self._name = name
        self._pid = os.getpid()
        self._producer = _core.Producer.attach(name, timeout=0, drain_timeout=0, start_cuda=False)
        self._on_gpu = self._producer.status()["backend"] != "host"
        self._tags = itertools.count()
        self._sent: dict[int, _Sent] = {}
        self._sent_bytes = 0
        self._turn = asyncio.Lock()
        self._answered = asyncio.Event()

    def is_usable(self) -> bool:
        return self._pid == os.getpid() and self._producer._is_open()

    def close(self) -> None:
        self._producer._leave()

    def call(self, request: object, deadline: float) -> Any:
        with self._calling() as tag:
            with self._acquire(_time_left(deadline)) as slot:
                payload = self._pack(request, slot, tag)
                self._write(payload, slot, _time_left(deadline))
            results: dict[int, _core.Result] = {}
            while tag not in results:
                results.clear()  # Those of earlier calls, which gave up.
                if (left := deadline - time.monotonic()) <= 0:
                    raise self._timeout()
                self._producer._collect_into(results, min(left, LONGEST_WAIT))
        return self._open(results[tag])

    async def call_async(self, request: object, deadline: float) -> Any:
        try:
            result = await asyncio.wait_for(self._exchange(request), _time_left(deadline))
        except asyncio.TimeoutError:
            raise self._timeout() from None
        return self._open(result)

    async def _exchange(self, request: object) -> _core.Result:
        loop = asyncio.get_running_loop()
        with self._calling() as tag:
            async with self._turn:
                while len(self._sent) >= MOST_REQUESTS or self._sent_bytes >= MOST_BYTES:
                    self._answered.clear()
                    await self._answered.wait()
                with await retry(lambda: self._acquire(0), Timeout, None, math.inf) as slot:
                    payload = self._pack(request, slot, tag)
                    await retry(lambda: self._write(payload, slot, 0), Timeout, None, math.inf)
            if not self._sent:
                loop.add_reader(descriptor := self._producer.fileno(), self._deliver, descriptor)
            sent = self._sent[tag] = _Sent(
                loop.create_future(), payload.nbytes + payload.host_nbytes
            )
            self._sent_bytes += sent.nbytes
            return await sent.answer

    def _deliver(self, descriptor: int) -> None:
        """Hands each result to the task that awaits it, and drops those that none does."""
        results: dict[int, _core.Result] = {}
        try:
            self._producer._collect_into(results, 0)
        except Exception as error:
            for tag in [*self._sent]:
                if not (answer := self._forget(tag)).done():
                    answer.set_exception(error)
        for tag in results.keys() & self._sent.keys():
            if not (answer := self._forget(tag)).done():
                answer.set_result(results[tag])
        if not self._sent:
            asyncio.get_running_loop().remove_reader(descriptor)

    def _forget(self, tag: int) -> asyncio.Future[_core.Result]:
        sent = self._sent.pop(tag)
        self._sent_bytes -= sent.nbytes
        self._answered.set()
        return sent.answer

    @contextmanager
    def _calling(self) -> Iterator[int]:
        """Gives a call its tag, and withdraws its request if it gives up."""
        tag = next(self._tags)
        try:
            yield tag
        except (Closed, OwnerLost) as error:
            raise self._lost(str(error)) from None
        except BaseException:
            with suppress(Closed):
                self._producer.cancel(tag)
            raise

    def _acquire(self, timeout: float | None) -> _core.Slot:
        if (slot := self._producer._acquire_quietly(timeout)) is None:
            raise self._timeout()
        return slot

    def _pack(self, request: object, slot: _core.Slot, tag: int) -> Payload:
        slot.tag = tag
        return Payload(request, slot if self._on_gpu else None)

    def _write(self, payload: Payload, slot: _core.Slot, timeout: float | None) -> None:
        if not fill_when_room(slot, payload, timeout):
            raise self._timeout()

    def _open(self, result: _core.Result) -> Any:
        try:
            if result.outcome != "done":
                raise self._lost(f"the request was {result.outcome}")
            if len(result.reply) < HEADER.size:
                raise Incompatible(f'channel "{self._name}" does not belong to a Server')
            kind, note, regions = open_reply(result)
            value = unpack(note, regions, Delivery.COPIES, self._producer)[0]
        finally:
            result.release()
        if kind == Kind.RAISED:
            raise as_exception(value)
        return value

    def _timeout(self) -> Timeout:
        return Timeout(f'server "{self._name}" did not answer in time')

    def _lost(self, cause: str) -> ServerLost:
        return ServerLost(f'server "{self._name}" ended before it answered ({cause})')
