"""A stand-in for multiprocessing.Queue whose arrays stay on the device."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.util import is_exiting
from typing import Any, NoReturn

from baton import _core
from baton._lifetime import private_name
from baton._queue.link import link_to
from baton._values.adapter import Delivery
from baton._values.payload import (
    DEFAULT_SLOT_BYTES,
    NOTE_BYTES,
    Payload,
    ReservedArray,
    is_permanent_failure,
    require_room,
    unpack,
)
from baton.errors import Closed, InvalidArgument, ItemLost, Misuse, OwnerLost, QueueClosed

MAX_PROCESSES = 254
FENCE_SECONDS = 0.1
"""How long a call that must not block waits for a copy that is already under way."""


class Queue:
    """Carries any value that can be pickled between processes, with its arrays on the device.

    Pass it to child processes as you would a multiprocessing.Queue. It holds up to `maxsize` items
    of up to `slot_bytes` each, and lasts no longer than the process that made it.
    """

    def __init__(
        self, maxsize: int = 8, slot_bytes: int = DEFAULT_SLOT_BYTES, device: object = "cuda"
    ) -> None:
        if maxsize < 1:
            raise InvalidArgument(f"maxsize must be at least 1, not {maxsize}: the pool is fixed")
        # The slots beyond `maxsize` are for items that are being read, or that views still show.
        slots = 2 * maxsize + 1
        channel = _core.Channel(
            private_name("queue"),
            device=device,
            slots=slots,
            slot_bytes=slot_bytes,
            results=False,
            ordered=True,
            max_queued=maxsize,
            max_peers=MAX_PROCESSES,
            max_producers=MAX_PROCESSES,
            slots_per_producer=slots,
            user_bytes=NOTE_BYTES,
            description_bytes=0,
        )
        self._open(channel.name, maxsize, slot_bytes, channel)

    def _open(
        self, name: str, maxsize: int, slot_bytes: int, channel: _core.Channel | None = None
    ) -> None:
        self._name, self.maxsize, self.slot_bytes = name, maxsize, slot_bytes
        self._closed = False
        self._made_it = channel is not None
        self._link = link_to(name, self, channel)

    def __getstate__(self) -> tuple[str, int, int, object]:
        return self._name, self.maxsize, self.slot_bytes, self._link.lend()

    def __setstate__(self, state: tuple[str, int, int, object]) -> None:
        self._open(*state[:3])
        self._link.redeem(state[3])

    def _producer(self) -> _core.Producer:
        if self._closed:
            raise QueueClosed("the queue is closed")
        return self._link.endpoints.producer or self._link.own_endpoints().attach_producer()

    def _consumer(self) -> _core.Consumer:
        if self._closed:
            raise QueueClosed("the queue is closed")
        return self._link.endpoints.consumer or self._link.own_endpoints().attach_consumer()

    def _raise(self, error: Closed | OwnerLost | Misuse) -> NoReturn:
        """Raises what the channel's error means for the queue."""
        if isinstance(error, Misuse) and _core.status(self._name) is not None:
            raise error
        # A daemon thread should not report that its own process, in exiting, closed the queue.
        if is_exiting() and threading.current_thread().daemon:
            threading.Event().wait()
        if isinstance(error, OwnerLost | QueueClosed):
            raise error
        raise QueueClosed("the queue is closed") from None

    def _acquire(self, producer: _core.Producer, block: bool, timeout: float | None) -> _core.Slot:
        slot = producer._acquire_quietly(timeout if block else 0)
        if slot is None and not block and not self.full():
            slot = producer._acquire_quietly(FENCE_SECONDS)
        if slot is None:
            raise queue.Full
        return slot

    def _receive(self, block: bool, timeout: float | None) -> _core.Job:
        """A job that goes back to the queue unless it is marked as taken."""
        try:
            consumer = self._consumer()
            job = consumer._receive_quietly(timeout if block else 0)
            if job is None and not block and consumer.slots()["queued"]:
                job = consumer._receive_quietly(FENCE_SECONDS)
        except (Closed, OwnerLost) as error:
            self._raise(error)
        except ItemLost:
            raise ItemLost(
                "the next item was lost: the process that put it died, or one of its kernels "
                "faulted, before the GPU had finished writing it; later items are intact"
            ) from None
        if job is None:
            raise queue.Empty
        return job

    def put(self, obj: object, block: bool = True, timeout: float | None = None) -> None:
        """Copies the item in, on the current stream, once there is room. Raises queue.Full."""
        try:
            producer = self._producer()
            # The item is looked at only after the wait, during which its arrays could have moved.
            with self._acquire(producer, block, timeout) as slot:
                self._write(Payload(obj, producer.device), slot)
            if is_exiting():
                producer.flush()
        except (Closed, OwnerLost, Misuse) as error:
            self._raise(error)

    def _write(self, payload: Payload, slot: _core.Slot) -> None:
        payload.require_room(self.slot_bytes, "the item")
        payload.write(slot._region())
        slot.user_bytes = payload.note

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """The oldest item, with ordinary arrays that are ready on the current stream.

        Raises queue.Empty, or baton.ItemLost in the place of an item that died with its putter.
        """
        job = self._receive(block, timeout)
        try:
            item = self._unpack(job, Delivery.COPIES)
        except BaseException:
            job.release()
            raise
        # No call follows, so an interrupt finds the item either in the queue or with the caller.
        job._taken = True
        return item

    @staticmethod
    def _unpack(job: _core.Job, delivery: Delivery) -> Any:
        try:
            return unpack(job.user_bytes, job._region(), delivery)[0]
        except BaseException as error:
            job._taken = is_permanent_failure(
                error, unpack, job.user_bytes, job._region(), delivery
            )
            raise

    def _delivery_for(self, lease: _core.Lease) -> Delivery:
        """Views, unless those that are alive would leave the queue fewer than `maxsize` slots."""
        return Delivery.VIEWS if lease._keep(self.maxsize + 1) else Delivery.COPIES

    @contextmanager
    def borrow(self, block: bool = True, timeout: float | None = None) -> Iterator[Any]:
        """As `get`, for a `with` block and with no copy: the arrays view the queue's own memory.

        Use them on the stream that is current as the block begins or ends, or on the default one.
        """
        job = self._receive(block, timeout)
        try:
            delivery = self._delivery_for(job)
            items = [self._unpack(job, delivery)]
            job._taken = True
            if delivery is Delivery.COPIES:
                job.release()
            yield items.pop()
        finally:
            job.release()

    @contextmanager
    def reserve(
        self,
        shape: int | Sequence[int],
        dtype: object,
        block: bool = True,
        timeout: float | None = None,
    ) -> Iterator[Any]:
        """An array in the queue's own memory to fill, which is put when the `with` block ends.

        A PyTorch dtype gives a tensor. Any other gives a NumPy array on the CPU, and on a GPU a
        CuPy array, or a tensor if the program uses only PyTorch. After an exception nothing is put.
        """
        try:
            producer = self._producer()
            reserved = ReservedArray(shape, dtype, producer.device)
            require_room(reserved.nbytes, self.slot_bytes, "the item")
            slot = self._acquire(producer, block, timeout)
        except (Closed, OwnerLost) as error:
            self._raise(error)
        try:
            region = slot._region()
            out = reserved.make(region, self._delivery_for(slot))
            yield out
            payload = Payload(out, region.device)
            if in_place := payload.note_in_place(region):
                slot.user_bytes = in_place[0]
            else:
                self._write(payload, slot)
            try:
                slot.submit()
            except (Closed, Misuse) as error:
                self._raise(error)
        finally:
            slot.release()

    def put_nowait(self, obj: object) -> None:
        self.put(obj, block=False)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def _count(self, *states: str) -> int:
        status = _core.status(self._name)
        return sum(status["slots"][state] for state in states) if status else 0

    def qsize(self) -> int:
        return self._count("queued")

    def empty(self) -> bool:
        return self.qsize() == 0

    def full(self) -> bool:
        return self._count("queued", "writing") >= self.maxsize

    def close(self) -> None:
        """Ends the use of this object. Other processes can still get what it put."""
        self._closed = True
        self._link.drop(self)

    def join_thread(self) -> None:
        """Does nothing, as there is no feeder thread: `put` has already sent the item."""

    cancel_join_thread = join_thread

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, *exception: object) -> None:
        """In the process that made the queue, this ends it for all, and frees the pool."""
        try:
            self.close()
        finally:
            if self._made_it and self._link.owned:
                self._link.owned.end()
