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
    """A `multiprocessing.Queue` whose arrays stay on the device.

    It carries any value that can be pickled. Pass it to child processes as you would the standard
    queue, and use it from any thread. It ends for all processes when the one that made it exits or
    leaves its `with` block. Putting or getting then raises `QueueClosed`, or `OwnerLost` if that
    process was killed. A method does not block unless it says so.
    """

    def __init__(
        self, maxsize: int = 8, slot_bytes: int = DEFAULT_SLOT_BYTES, device: object = "cuda"
    ) -> None:
        """Creates the queue, which takes `(2 * maxsize + 1) * slot_bytes` of memory.

        Args:
            maxsize: The most items that the queue holds. It must be at least 1.
            slot_bytes: The most memory that one item may take.
            device: Where that memory is: "cuda" (the current GPU), "cuda:N" or "cpu".

        Raises:
            InvalidArgument: An argument is not acceptable.
            NoDevice: The GPU or its driver is missing.
            OutOfMemory: The memory is not available.
        """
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
        """Translates an error of the channel into the queue's own, and raises that."""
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
        """Returns the next job, which goes back to the queue unless it is marked as taken."""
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
        """Copies an item into the queue, blocking until there is room.

        Its arrays are copied on the current stream, so you can change or free them at once.

        Args:
            obj: Any value that can be pickled.
            block: Whether to wait for room.
            timeout: How many seconds to wait, or None for no limit.

        Raises:
            queue.Full: There was no room in time.
            InvalidArgument: The item takes more than `slot_bytes`.
            QueueClosed: The queue is closed.
        """
        try:
            producer = self._producer()
            # Pack only after the wait, as the arrays could be given other memory during it.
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
        """Removes and returns the oldest item, blocking until there is one.

        Its arrays are in the framework's own memory, and are ready on the current stream. If the
        call is interrupted or runs out of memory, the item stays in the queue.

        Args:
            block: Whether to wait for an item.
            timeout: How many seconds to wait, or None for no limit.

        Raises:
            queue.Empty: No item came in time.
            ItemLost: The next item's sender died before its GPU had written it. Later items are
                intact.
            QueueClosed: The queue is closed.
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
        """Chooses views, unless live views would then leave fewer than `maxsize` slots."""
        return Delivery.VIEWS if lease._keep(self.maxsize + 1) else Delivery.COPIES

    @contextmanager
    def borrow(self, block: bool = True, timeout: float | None = None) -> Iterator[Any]:
        """Removes the oldest item and lends it to a `with` block, with no copy.

        It blocks and raises as `get` does. The item's arrays view the queue's own memory. Use them
        on the default stream, or on the stream that is current when the block begins or ends. A
        view that outlives the block stays valid. If such views would leave the queue short of room,
        you get copies instead.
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
        """Gives a `with` block an array in the queue's own memory, and puts it when the block ends.

        It blocks and raises as `put` does. If the block raises an exception, nothing is put. The
        rules for streams are those of `borrow`.

        Args:
            shape: The shape of the array, whose contents are undefined at first.
            dtype: A PyTorch dtype gives a tensor. Any other gives a NumPy array on the CPU. On a
                GPU it gives a CuPy array, or a tensor if the program has imported only PyTorch.
            block: Whether to wait for room.
            timeout: How many seconds to wait, or None for no limit.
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
        """Calls `put` with `block=False`, and so raises `queue.Full` if there is no room."""
        self.put(obj, block=False)

    def get_nowait(self) -> Any:
        """Returns `get(block=False)`, and so raises `queue.Empty` if there is no item."""
        return self.get(block=False)

    def _count(self, *states: str) -> int:
        status = _core.status(self._name)
        return sum(status["slots"][state] for state in states) if status else 0

    def qsize(self) -> int:
        """Returns the number of items in the queue, which other processes may change at once."""
        return self._count("queued")

    def empty(self) -> bool:
        """Returns whether the queue has no item at this moment."""
        return self.qsize() == 0

    def full(self) -> bool:
        """Returns whether the queue has `maxsize` items, counting those still being written."""
        return self._count("queued", "writing") >= self.maxsize

    def close(self) -> None:
        """Closes this object. Other processes can still get the items that it put.

        Closing a process's last object for the queue blocks until its GPU copies have finished.
        """
        self._closed = True
        self._link.drop(self)

    def join_thread(self) -> None:
        """Does nothing. There is no feeder thread, as `put` sends the item before it returns."""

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
