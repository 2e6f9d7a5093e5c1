"""A concurrent.futures.Executor whose arguments and results stay on the device."""

from __future__ import annotations

import itertools
import multiprocessing
import pickle
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from typing import Any

from baton import _core
from baton._frameworks import HOST
from baton._lifetime import finalizer, private_name
from baton._parcel import (
    DEFAULT_SLOT_BYTES,
    DESCRIPTION_BYTES,
    NOTE_BYTES,
    Parcel,
    copied,
    unpack,
    viewed,
)
from baton._pool_worker import ISOLATED, RAISED, pack_call, work
from baton.errors import Closed, CollectFirst, InvalidArgument, Timeout, WorkerLost

CHECK_SECONDS = 0.05
MOST_WORKERS = 127
"""Half a channel's seats, as a dead worker keeps its own for a moment."""
USUAL_POOL_BYTES = 256 << 20


class RemoteTraceback(Exception):
    """The cause of a job's exception: where in the worker it was raised."""


class _Task(Future[Any]):
    def __init__(self, producer: _core.Producer, tag: int, head: bytes) -> None:
        super().__init__()
        self.head = head
        self.tag = tag
        self._producer = producer
        self._parcel: Parcel | None = None
        self._versions: list[int | None] = []

    def cancel(self) -> bool:
        withdrawn = not self.done() and self._producer.cancel(self.tag) != 0
        return super().cancel() if withdrawn else self.cancelled()

    def keep_arguments(self, parcel: Parcel) -> None:
        """So that the job can be run again. PyTorch tells of changes; other arrays are copied."""
        self._parcel = parcel
        for index, array in enumerate(parcel.arrays):
            counts = array.framework.name == "torch" and not array.value.is_inference()
            self._versions.append(array.value._version if counts else None)
            if not counts:
                parcel.arrays[index] = array._replace(value=array.framework.clone(array.value))

    def drop_arguments(self) -> None:
        self._parcel = None

    def take_arguments(self) -> Parcel | None:
        """None if they were not kept, or have changed since."""
        parcel, self._parcel = self._parcel, None
        pairs = zip(parcel.arrays, self._versions, strict=True) if parcel else ()
        intact = all(version is None or version == a.value._version for a, version in pairs)
        return parcel if intact else None


class _Workers:
    """The worker processes, each replaced when it dies."""

    def __init__(self, count: int, *arguments: object) -> None:
        self._context = multiprocessing.get_context("spawn")
        self._arguments = arguments
        self._running = [self._start() for _ in range(count)]

    def _start(self) -> tuple[Any, Any]:
        started = self._context.RawValue("b", False)
        process = self._context.Process(target=work, args=(*self._arguments, started))
        process.start()
        return process, started

    def replace_the_dead(self) -> None:
        for index, (process, started) in enumerate(self._running):
            if process.exitcode is None:
                continue
            if not started.value and process.exitcode >= 0:
                raise BrokenExecutor("a worker could not start; its traceback is on stderr")
            self._running[index] = self._start()
            process.close()

    def end(self, gently: bool) -> None:
        """Call once the channel is closed."""
        for process, started in self._running:
            process.join(10 if gently and started.value else 0)
            process.kill()
            process.join()


class _Dispatch:
    """A Pool's channel and its collecting thread, which hold no reference to the Pool."""

    def __init__(self, producer: _core.Producer, workers: _Workers, spare: int) -> None:
        self.producer = producer
        self.tasks: dict[int, _Task] = {}
        self.refusal: Exception | None = None
        self.admitting = threading.Lock()
        self._workers = workers
        self._spare = spare
        self._repeats: deque[tuple[_Task, Parcel]] = deque()
        self.thread = threading.Thread(target=self._collect, name="baton.Pool", daemon=True)
        self._at_exit = finalizer(self, self.shut_down, late=False)
        self.thread.start()

    def shut_down(self, wait: bool = True, cancel: bool = False) -> None:
        with self.admitting:
            self.refusal = self.refusal or RuntimeError("cannot submit to a pool after shutdown")
        for task in list(self.tasks.values()) if cancel else ():
            task.cancel()
        if wait and threading.current_thread() is not self.thread:
            self.thread.join()

    def _collect(self) -> None:
        try:
            check_at = 0.0
            while self.tasks or not self.refusal:
                try:  # noqa: SIM105 - suppress() costs a tenth of the loop
                    self._settle(self.producer.collect(CHECK_SECONDS))
                except Timeout:
                    pass
                if self._repeats:
                    self._repeat()
                if time.monotonic() > check_at:
                    check_at = time.monotonic() + CHECK_SECONDS
                    self._workers.replace_the_dead()
        except Exception as error:
            self.refusal = error if isinstance(error, BrokenExecutor) else BrokenExecutor(error)
        with self.admitting:
            abandoned, self.tasks = self.tasks, {}
            self.producer.close(0)
        for task in abandoned.values():
            if not task.done():
                task.set_exception(self.refusal)
        self._workers.end(gently=not abandoned)
        self.producer._leave()
        self._at_exit.cancel()

    def _settle(self, result: _core.Result) -> None:
        task = self.tasks.pop(result.tag & ~ISOLATED)
        outcome = result.outcome
        if outcome == "cancelled":
            result.release()
            Future.cancel(task)
            task.set_running_or_notify_cancel()
            return
        if outcome != "done":
            # Its function had returned, or a kernel faulted: it may only have shared a worker with
            # the culprit. Run by itself, it will show.
            suspect = outcome == "lost" and (bool(result.reply) or "faulted" in result.message)
            if (parcel := task.take_arguments()) and suspect:
                self.tasks[task.tag] = task
                self._repeats.append((task, parcel))
            else:
                task.set_exception(WorkerLost(result.message))
            return
        task.drop_arguments()
        try:
            with result:
                reply = result.reply
                if reply.startswith(RAISED):
                    error, text = pickle.loads(reply[1:])
                    raise error from RemoteTraceback(f"\n{text}")
                make = viewed if self.producer.viewed < self._spare else copied
                value = unpack(result, reply[1:], make)[0]
        except BaseException as error:
            task.set_exception(error)
        else:
            task.set_result(value)

    def _repeat(self) -> None:
        with suppress(Timeout, CollectFirst), self.producer.acquire(0) as slot:
            task, parcel = self._repeats.popleft()
            slot.tag = task.tag | ISOLATED
            slot.user_bytes = task.head + parcel.write(slot)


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
        self._tags = itertools.count()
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
        self._on_gpu = producer.device != HOST
        crew = _Workers(workers, producer.name, initializer, initargs)
        self._dispatch = _Dispatch(producer, crew, max_pending)
        weakref.finalize(self, self._dispatch.shut_down, wait=False)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Copies the arrays into the pool, on the current stream, before it returns."""
        dispatch = self._dispatch
        head, parcel = pack_call(fn, args, kwargs)
        parcel.require_room(self.slot_bytes, "the arguments")
        task = _Task(dispatch.producer, next(self._tags), head)
        try:
            with dispatch.producer.acquire() as slot:
                slot.tag = task.tag
                slot.user_bytes = task.head + parcel.write(slot)
                if self._on_gpu:
                    task.keep_arguments(parcel)
                with dispatch.admitting:
                    if dispatch.refusal:
                        raise dispatch.refusal
                    dispatch.tasks[task.tag] = task
                    slot.submit()
        except Closed:
            raise dispatch.refusal or BrokenExecutor() from None
        return task

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._dispatch.shut_down(wait, cancel_futures)
