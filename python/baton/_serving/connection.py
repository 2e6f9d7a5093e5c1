"""One thread's attachment to one life of a server."""

from __future__ import annotations

import asyncio
import itertools
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from baton import _core
from baton._values.adapter import Delivery
from baton._values.payload import Payload, make_room, unpack
from baton._values.reply import HEADER, Kind, as_exception, open_reply
from baton._waiting import readable, retry
from baton.errors import Closed, Incompatible, OwnerLost, ServerLost, Timeout

LONGEST_WAIT = 3600


def _time_left(deadline: float) -> float | None:
    return None if deadline == math.inf else max(deadline - time.monotonic(), 0)


class Connection:
    """Makes either blocking calls, one at a time, or any number of awaited ones in one loop."""

    def __init__(self, name: str, timeout: float) -> None:
        self._name = name
        self._pid = os.getpid()
        self._producer = _core.Producer.attach(
            name, timeout=timeout, drain_timeout=0, start_cuda=False
        )
        self._on_gpu = self._producer.status()["backend"] != "host"
        self._tags = itertools.count()
        self._awaited: dict[int, asyncio.Future[_core.Result]] = {}
        self._delivering: asyncio.Task[None] | None = None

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
        with self._calling() as tag:
            acquiring = retry(lambda: self._acquire(0), Timeout, None, deadline)
            with await acquiring as slot:
                payload = self._pack(request, slot, tag)
                await retry(lambda: self._write(payload, slot, 0), Timeout, None, deadline)
            answered = self._awaited[tag] = asyncio.get_running_loop().create_future()
            if not self._delivering or self._delivering.done():
                self._delivering = asyncio.create_task(self._deliver())
            try:
                result = await asyncio.wait_for(answered, _time_left(deadline))
            except asyncio.TimeoutError:
                raise self._timeout() from None
            finally:
                self._awaited.pop(tag, None)
        return self._open(result)

    async def _deliver(self) -> None:
        """Hands each result to the task that awaits it, and drops those that none does."""
        try:
            while self._producer.outstanding:
                await readable(self._producer.fileno(), math.inf)
                results: dict[int, _core.Result] = {}
                self._producer._collect_into(results, 0)
                for tag in [*results]:
                    if (answered := self._awaited.pop(tag, None)) and not answered.done():
                        answered.set_result(results[tag])
                    del results[tag]
        except Exception as error:
            for answered in self._awaited.values():
                if not answered.done():
                    answered.set_exception(error)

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
        if not (
            make_room(slot, payload.nbytes, payload.host_nbytes, timeout)
            and slot._try_to_fill(payload)
        ):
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
