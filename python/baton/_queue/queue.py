"""A stand-in for multiprocessing.Queue whose arrays stay on the device."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from multiprocessing.util import is_exiting
from typing import Any, NoReturn, TypeVar

from baton import _core
from baton._frameworks import HOST, parse_device
from baton._lifetime import private_name
from baton._queue.link import link_to
from baton._values.adapter import Delivery, Reader
from baton._values.budget import Budget, is_used_up
from baton._values.channel import MAX_SLOTS, open_channel
from baton._values.payload import (
    Payload,
    ReservedArray,
    is_permanent_failure,
    make_room,
    read,
)
from baton._waiting import deadline_after, retry
from baton.errors import Closed, ItemLost, Misuse, OwnerLost, QueueClosed

T = TypeVar("T")
MAX_KEPT_VIEWS = 64
"""Per process and direction. Each can pin a chunk outside the budget, and chunks are limited."""
FENCE_SECONDS = 0.1
"""How long a call that must not block waits for a copy that is already under way."""

_COPIES = Delivery.COPIES
"""Looking a member up on its enum costs more than a call."""
_Settings = tuple[str, int, int | None, bool, Budget]
"""A queue's name, `maxsize` and `slot_bytes`, whether it is on a GPU, and its budget."""


def _deadline(block: bool, timeout: float | None) -> float | None:
    if not block:
        return 0
    return None if timeout is None else time.monotonic() + timeout


def _wait_for_room(slot: _core.Slot, nbytes: int, host_nbytes: int, deadline: float | None) -> None:
    for sizes in (nbytes, 0), (0, host_nbytes):
        left = None if deadline is None else max(deadline - time.monotonic(), 0)
        if not make_room(slot, *sizes, left):
            raise queue.Full


async def _await_room(slot: _core.Slot, nbytes: int, host_nbytes: int, deadline: float) -> None:
    await retry(lambda: _wait_for_room(slot, nbytes, host_nbytes, 0), queue.Full, None, deadline)


def _read_again(job: _core.Job, delivery: Delivery) -> Any:
    return read(Reader(job, delivery))


class Queue:
    """A `multiprocessing.Queue` whose arrays stay on the device.

    It carries any value that can be pickled. Pass it to child processes as you would the standard
    queue, and use it from any thread. It ends for all processes when the one that made it exits or
    leaves its `with` block. Putting or getting then raises `QueueClosed`, or `OwnerLost` if that
    process was killed. A method does not block unless it says so.
    """

    def __init__(
        self,
        maxsize: int | None = None,
        slot_bytes: int | None = None,
        device: object = "cuda",
        *,
        max_bytes: int | None = None,
    ) -> None:
        """Creates the queue. It allocates memory as items need it, and frees what falls idle.

        Args:
            maxsize: The most items that the queue holds. With 0 or less, `max_bytes` is the limit.
                The default is 0, or 8 if `slot_bytes` is given.
            slot_bytes: Allocates room for `2 * maxsize + 1` items of this size at once. Larger
                items still work. It is ignored if `maxsize` is 0 or less.
            device: Where GPU arrays travel: "cuda" (the current GPU), "cuda:N" or "cpu". CPU arrays
                always stay on the host.
            max_bytes: The most memory that the queue allocates for items, on the GPU and again on
                the host. The default is a quarter of each. Room for `slot_bytes` comes on top.

        Raises:
            InvalidArgument: An argument is not acceptable.
            NoDevice: The GPU or its driver is missing.
            OutOfMemory: The memory for `slot_bytes` is not available.
        """
        maxsize = max((8 if slot_bytes else 0) if maxsize is None else maxsize, 0)
        # The slots beyond `maxsize` are for items that are being read, or that views still show.
        slots = min(2 * maxsize + 1, MAX_SLOTS) if maxsize else MAX_SLOTS
        ordinal = parse_device(device)
        channel = open_channel(
            private_name("queue"),
            ordinal,
            slots,
            slot_bytes=slot_bytes if maxsize else None,
            max_bytes=max_bytes,
            results=False,
            ordered=True,
            max_queued=maxsize if maxsize < slots else 0,
        )
        budget = Budget.of_new_channel(channel.status())
        self._open((channel.name, maxsize, slot_bytes, ordinal != HOST, budget), channel)

    def _open(self, settings: _Settings, channel: _core.Channel | None = None) -> None:
        self._settings = settings
        self._name, self.maxsize, self.slot_bytes, self._on_gpu, self._budget = settings
        self._closed = False
        self._made_it = channel is not None
        self._link = link_to(self._name, self, channel)

    def __getstate__(self) -> tuple[_Settings, object]:
        return self._settings, self._link.lend()

    def __setstate__(self, state: tuple[_Settings, object]) -> None:
        self._open(state[0])
        self._link.redeem(state[1])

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
        if isinstance(error, Misuse) and self._link.is_open():
            raise error
        # A daemon thread should not report that its own process, in exiting, closed the queue.
        if is_exiting() and threading.current_thread().daemon:
            threading.Event().wait()
        if isinstance(error, OwnerLost | QueueClosed):
            raise error
        raise QueueClosed("the queue is closed") from None

    def _acquire(self, producer: _core.Producer, block: bool, timeout: float | None) -> _core.Slot:
        slot = producer._acquire_quietly(timeout if block else 0)
        if slot is None and not block and not self._has_maxsize_items():
            slot = producer._acquire_quietly(FENCE_SECONDS)
        if slot is None:
            raise queue.Full
        return slot

    def _receive(self, block: bool, timeout: float | None) -> _core.Job:
        """Returns the next job, which goes back to the queue unless it is marked as taken."""
        try:
            consumer = self._consumer()
            job = consumer._receive_quietly(timeout if block else 0, True)
            if job is None and not block and consumer.slots()["queued"]:
                job = consumer._receive_quietly(FENCE_SECONDS, True)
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
            InvalidArgument: The item takes more than `max_bytes`.
            OutOfMemory: The device has too little memory for it. The queue goes on.
            QueueClosed: The queue is closed.
        """
        try:
            producer = self._producer()
            deadline = _deadline(block, timeout)
            # Pack only after the wait, as the arrays could be given other memory during it.
            with self._acquire(producer, block, timeout) as slot:
                self._write(obj, slot, deadline)
            if is_exiting():
                producer.flush()
        except (Closed, OwnerLost, Misuse) as error:
            self._raise(error)

    def _write(self, item: object, slot: _core.Slot, deadline: float | None) -> None:
        for sizes in self._fill(item, slot):
            _wait_for_room(slot, *sizes, deadline)

    def _fill(self, item: object, slot: _core.Slot) -> Iterator[tuple[int, int]]:
        """Writes the item. Whenever the slot lacks memory, it yields the sizes to wait for."""
        gpu = slot if self._on_gpu else None
        payload = Payload(item, gpu)
        if payload.host_nbytes:  # The channel checks each region, but not the two together.
            self._budget.require_fit(payload)
        while not slot._try_to_fill(payload):
            yield payload.nbytes, payload.host_nbytes
            # A descriptor must be pickled just once.
            if payload.arrays and not payload.has_descriptors:
                payload = Payload(item, gpu)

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
            item = self._unpack(job, _COPIES)
        except BaseException:
            job.release()
            raise
        # No call follows, so an interrupt finds the item either in the queue or with the caller.
        job._taken = True
        return item

    @staticmethod
    def _unpack(job: _core.Job, delivery: Delivery) -> Any:
        try:
            return read(Reader(job, delivery))
        except BaseException as error:
            job._taken = is_permanent_failure(error, _read_again, job, delivery)
            raise

    def _delivery_for(self, lease: _core.Lease, kept_views: int) -> Delivery:
        """Chooses views, unless many are kept, or they would leave fewer than `maxsize` slots."""
        if kept_views >= MAX_KEPT_VIEWS:
            return Delivery.COPIES
        most = self.maxsize + 1 if self.maxsize else MAX_SLOTS
        return Delivery.VIEWS if lease._keep(most) else Delivery.COPIES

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
            delivery = self._delivery_for(job, self._consumer().viewed)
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
        with self._own_errors():
            producer = self._producer()
            reserved = ReservedArray(shape, dtype, producer.device)
            deadline = _deadline(block, timeout)
            slot = self._acquire(producer, block, timeout)
        try:
            with self._own_errors():
                _wait_for_room(slot, reserved.nbytes, 0, deadline)
            out = reserved.make(slot._regions(), self._delivery_for(slot, producer.viewed))
            yield out
            self._put_reserved(out, slot)
        finally:
            slot.release()

    def _put_reserved(self, out: object, slot: _core.Slot) -> None:
        with self._own_errors():
            if note := Payload(out, slot if self._on_gpu else None).note_in_place(slot._regions()):
                slot.user_bytes = note
            else:
                self._write(out, slot, None)
            slot.submit()

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except (Closed, OwnerLost, Misuse) as error:
            self._raise(error)

    def fileno(self) -> int:
        """Returns a descriptor that is readable while `get` would not block.

        Pass it, or the queue, to `select` or a selector, and do not read or close it. Another
        process may still be quicker, so follow it with `get_nowait`. It lasts until this process
        has closed the queue.
        """
        with self._own_errors():
            return self._consumer().fileno()

    async def _await_item(self, take: Callable[[], T], timeout: float | None) -> T:
        try:
            # Holding the consumer keeps its descriptor open, even if another task closes the queue.
            return await retry(take, queue.Empty, self._consumer().fileno, deadline_after(timeout))
        except Closed as error:
            self._raise(error)

    async def _await_slot(self, deadline: float) -> _core.Slot:
        producer = self._producer()
        attempt = partial(self._acquire, producer, True, 0)
        return await retry(attempt, queue.Full, producer.acquire_fileno, deadline)

    async def get_async(self, timeout: float | None = None) -> Any:
        """The awaitable form of `get`. If it is cancelled, the item stays in the queue."""
        return await self._await_item(lambda: self.get(True, 0), timeout)

    async def put_async(self, obj: object, timeout: float | None = None) -> None:
        """The awaitable form of `put`. If it is cancelled, nothing is put."""
        deadline = deadline_after(timeout)
        with self._own_errors(), await self._await_slot(deadline) as slot:
            for sizes in self._fill(obj, slot):
                await _await_room(slot, *sizes, deadline)
        if is_exiting():
            with self._own_errors():
                self._producer().flush()

    @asynccontextmanager
    async def borrow_async(self, timeout: float | None = None) -> AsyncIterator[Any]:
        """The form of `borrow` for `async with`."""
        with ExitStack() as stack:
            yield await self._await_item(lambda: stack.enter_context(self.borrow(True, 0)), timeout)

    @asynccontextmanager
    async def reserve_async(
        self, shape: int | Sequence[int], dtype: object, timeout: float | None = None
    ) -> AsyncIterator[Any]:
        """The form of `reserve` for `async with`."""
        deadline = deadline_after(timeout)
        with self._own_errors():
            producer = self._producer()
            reserved = ReservedArray(shape, dtype, producer.device)
            slot = await self._await_slot(deadline)
        try:
            with self._own_errors():
                await _await_room(slot, reserved.nbytes, 0, deadline)
            out = reserved.make(slot._regions(), self._delivery_for(slot, producer.viewed))
            yield out
            self._put_reserved(out, slot)
        finally:
            slot.release()

    async def __aiter__(self) -> AsyncIterator[Any]:
        """Yields each item, until the queue is closed."""
        with suppress(QueueClosed):
            while True:
                yield await self.get_async()

    def put_nowait(self, obj: object) -> None:
        """Calls `put` with `block=False`, and so raises `queue.Full` if there is no room."""
        self.put(obj, block=False)

    def get_nowait(self) -> Any:
        """Returns `get(block=False)`, and so raises `queue.Empty` if there is no item."""
        return self.get(block=False)

    def qsize(self) -> int:
        """Returns the number of items in the queue, which other processes may change at once."""
        return self._link.count("queued")

    def empty(self) -> bool:
        """Returns whether the queue has no item at this moment."""
        return self.qsize() == 0

    def full(self) -> bool:
        """Returns whether the queue has `maxsize` items, counting those still being written.

        It is also full if `max_bytes` has no room for another item of their average size.
        """
        return self._has_maxsize_items() or is_used_up(_core.status(self._name))

    def _has_maxsize_items(self) -> bool:
        return 0 < self.maxsize <= self._link.count("queued", "writing")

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
        """In the process that made the queue, this ends it for all, and frees its memory."""
        try:
            self.close()
        finally:
            if self._made_it and self._link.owned:
                self._link.owned.end()
