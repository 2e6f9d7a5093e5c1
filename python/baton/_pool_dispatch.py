"""A Pool's jobs, from their submission to their futures.

Threads that take turns at the GIL for every job halve the rate. So a thread that waits for a result
or for room collects by itself, and the Pool's own thread does only while no other has lately.
"""

from __future__ import annotations

import itertools
import logging
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from typing import Any

from baton import _core
from baton._frameworks import HOST
from baton._lifetime import finalizer, track
from baton._parcel import Parcel, copied, unpack, viewed
from baton._pool_call import RAISED
from baton._pool_worker import ISOLATED, Workers
from baton.errors import Closed, CollectFirst, Error, Timeout, WorkerLost

CHECK_SECONDS = 0.05
STAND_BACK_SECONDS = 0.002
STREAM_OF_JOBS = 4
"""With more in flight, the submitting thread is busy, and will soon want results or room."""


class RemoteTraceback(Exception):
    """The cause of a job's exception: where in the worker it was raised."""


class Task(Future[Any]):
    parcel: Parcel | None = None
    """The arguments, if they are kept so that the job can be run again."""

    value: tuple[Any, ...] = ()
    """The result, once there is one, to be had without the Future's lock."""

    def __init__(self, dispatch: Dispatch, tag: int, head: bytes) -> None:
        super().__init__()
        self.tag = tag
        self.head = head
        self._dispatch = dispatch
        self._versions: list[int | None] = []

    def result(self, timeout: float | None = None) -> Any:
        while timeout is None and self.tag in self._dispatch.tasks and self._dispatch.help():
            pass
        return self.value[0] if self.value else super().result(timeout)

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        # The thread that completes a job may be in the caller's own `submit`, holding its locks.
        super().add_done_callback(
            fn if self.done() else lambda _: self._dispatch.callbacks.put((fn, self))
        )

    def cancel(self) -> bool:
        withdrawn = False
        with suppress(Closed):
            withdrawn = not self.done() and self._dispatch.producer.cancel(self.tag) != 0
        return super().cancel() if withdrawn else self.cancelled()

    def keep(self, parcel: Parcel) -> None:
        """PyTorch tells whether a tensor has changed since; other arrays are copied."""
        self.parcel = parcel
        for array in parcel.arrays:
            counts = array.framework.name == "torch" and not array.value.is_inference()
            self._versions.append(array.value._version if counts else None)
            if not counts:
                array.make_private()

    def is_intact(self, parcel: Parcel) -> bool:
        pairs = zip(parcel.arrays, self._versions, strict=True)
        return all(version is None or version == array.value._version for array, version in pairs)


class Dispatch:
    """Holds no reference to the Pool, so that one which is dropped can shut itself down."""

    def __init__(self, producer: _core.Producer, workers: Workers, spare: int) -> None:
        self.producer = producer
        self.tasks: dict[int, Task] = {}
        self._workers = workers
        self._spare = spare
        self._on_gpu = producer.device != HOST
        self._tags = itertools.count()
        self._refusal: Exception | None = None
        self._admitting = threading.RLock()
        self._collecting = threading.RLock()
        self._standing_back = False
        self._repeats: deque[tuple[Task, Parcel]] = deque()
        self._thread = threading.Thread(target=self._watch, name="baton.Pool", daemon=True)
        self.callbacks: queue.SimpleQueue[tuple[Callable[[Task], object], Task] | None] = (
            queue.SimpleQueue()
        )
        self._caller = threading.Thread(
            target=self._call_back, name="baton.Pool callbacks", daemon=True
        )
        self._aborted = False
        self._ended = threading.Event()
        self._untrack = track(producer.name)
        self._at_exit = finalizer(self, self._shut_down_at_exit, late=False)
        self._thread.start()
        self._caller.start()

    def submit(self, head: bytes, parcel: Parcel) -> Task:
        task = Task(self, next(self._tags), head)
        with self._acquire() as slot:
            slot.tag = task.tag
            slot.user_bytes = head + parcel.write(slot)
            if self._on_gpu:
                task.keep(parcel)
            with self._admitting:
                if self._refusal:
                    raise self._refusal
                self.tasks[task.tag] = task
                slot.submit()
        if len(self.tasks) > STREAM_OF_JOBS:
            self._standing_back = True
        return task

    def _acquire(self) -> _core.Slot:
        try:
            while (slot := self.producer._acquire_now()) is None:
                if not (self.producer.outstanding and self.help()):
                    with suppress(Timeout, CollectFirst):
                        return self.producer.acquire(STAND_BACK_SECONDS)
        except Closed:
            raise self._refusal or BrokenExecutor() from None
        return slot

    def help(self) -> bool:
        """Collects one result on the calling thread, unless another thread is at it."""
        self._standing_back = True
        if not self._collecting.acquire(blocking=False):
            return False
        try:
            self._collect()
        except Error:
            return False  # The Pool's own thread meets it too, and fails every job with it.
        finally:
            self._collecting.release()
        return True

    def shut_down(self, wait: bool = True, cancel: bool = False, abort: bool = False) -> None:
        """With `abort`, or if the wait is interrupted, the workers are killed."""
        with self._admitting:
            self._refusal = self._refusal or RuntimeError("the pool was shut down")
        self._aborted = self._aborted or abort
        for task in list(self.tasks.values()) if cancel else ():
            task.cancel()
        try:
            if wait:
                self._ended.wait()
            if wait and not self._aborted and threading.current_thread() is not self._caller:
                self._caller.join()
        except KeyboardInterrupt:
            self._aborted = True
            self._ended.wait()
            raise

    def _shut_down_at_exit(self) -> None:
        self.shut_down(abort=isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))

    def _call_back(self) -> None:
        while call := self.callbacks.get():
            try:
                call[0](call[1])
            except Exception:
                logging.getLogger("concurrent.futures").exception("a done-callback raised")
            del call

    def _watch(self) -> None:
        try:
            check_at = 0.0
            while not self._refusal or (self.tasks and not self._aborted):
                if self._standing_back:
                    self._standing_back = False
                    time.sleep(STAND_BACK_SECONDS)
                elif self._collecting.acquire(timeout=CHECK_SECONDS):
                    try:
                        self._collect()
                        self._fail_interrupted()
                    finally:
                        self._collecting.release()
                if time.monotonic() > check_at:
                    check_at = time.monotonic() + CHECK_SECONDS
                    self._workers.replace_the_dead()
        except Exception as error:
            self._refusal = error if isinstance(error, BrokenExecutor) else BrokenExecutor(error)
        with self._admitting, suppress(Error):
            self.producer.close(0)
        with self._collecting:
            abandoned = bool(self.tasks)
            self._fail_all(self._refusal)
        self._workers.end(gently=not abandoned)
        self.producer._leave()
        self._untrack()
        self.callbacks.put(None)
        self._ended.set()
        self._at_exit.cancel()

    def _fail_interrupted(self) -> None:
        """Ctrl-C can strike a thread between collecting a result and passing it on."""
        if self.tasks and not self.producer.outstanding and not self._repeats:
            with self._admitting:
                if not self.producer.outstanding:
                    self._fail_all(InterruptedError("an interrupt cost this job its result"))

    def _fail_all(self, error: BaseException) -> None:
        tasks, self.tasks = self.tasks, {}
        for task in tasks.values():
            if not task.done():
                task.set_exception(error)

    def _collect(self) -> None:
        if self._repeats:
            self._repeat()
        try:
            result = self.producer.collect(CHECK_SECONDS)
        except Timeout:
            return
        task = self.tasks[result.tag & ~ISOLATED]
        parcel, task.parcel = task.parcel, None
        with result:
            outcome = result.outcome
            # If its function had returned, or a kernel faulted, it may only have shared a worker
            # with the culprit. Run by itself, it will show.
            suspect = outcome == "lost" and (bool(result.reply) or "faulted" in result.message)
            if suspect and parcel:
                self._repeats.append((task, parcel))
                return
            value, error = (
                self._open(result) if outcome == "done" else (None, WorkerLost(result.message))
            )
        del self.tasks[task.tag]
        if outcome == "cancelled":
            Future.cancel(task)
            task.set_running_or_notify_cancel()
        elif error is not None:
            task.set_exception(error)
        else:
            task.set_result(value)
            task.value = (value,)

    def _open(self, result: _core.Result) -> tuple[Any, BaseException | None]:
        try:
            reply = result.reply
            if reply.startswith(RAISED):
                error, text = unpack(result, reply[1:], copied)[0]
                error.__cause__ = RemoteTraceback(f"\n{text}")
                return None, error
            result._park_after_fork()
            make = viewed if self.producer.viewed < self._spare else copied
            return unpack(result, reply[1:], make)[0], None
        except Exception as error:
            return None, error

    def _repeat(self) -> None:
        with suppress(Timeout, CollectFirst), self.producer.acquire(0) as slot:
            task, parcel = self._repeats.popleft()
            slot.tag = task.tag | ISOLATED
            slot.user_bytes = task.head + parcel.write(slot)
            if not task.is_intact(parcel):
                slot.release()
                del self.tasks[task.tag]
                task.set_exception(
                    WorkerLost("its worker died, and its arguments have changed since")
                )
