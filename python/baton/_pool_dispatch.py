"""A Pool's jobs, from their submission to their futures.

Threads that take turns at the GIL for every job halve the rate. So a thread that waits for a result
does the pool's work by itself, and the manager's thread does it only while no other has lately.

Such a helper may be interrupted between any two calls. Each of its steps can therefore be repeated,
and first does its work and then removes the entry that asked for it. What cannot be done that way,
such as telling waiters or retrying a job, is left to the manager, which no signal interrupts.
"""

from __future__ import annotations

import itertools
import math
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import TimeoutError as FuturesTimeout
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED
from contextlib import suppress
from typing import Any

from baton import _core
from baton._lifetime import overflow_file
from baton._parcel import Parcel
from baton._pool_future import Sealed, Task
from baton._pool_reply import HEADER, Kind
from baton._pool_worker import ISOLATED
from baton.errors import Closed, Error, Misuse, WorkerLost

LONGEST_WAIT = 0.02
SHORTEST_WAIT = 0.0005
"""For what no result announces, such as a copy that has finished."""
STREAM_OF_JOBS = 4
"""With more in flight, the submitting thread is busy, and will soon want results."""


class Dispatch:
    """Holds no reference to the Pool, so that one which is dropped can shut itself down."""

    def __init__(self, producer: _core.Producer, most_pending: int | None, retries: int) -> None:
        self.producer = producer
        self.tasks: dict[int, Task] = {}
        """The jobs that have not ended."""
        self.unopened: dict[int, Task] = {}
        """Those whose result still lies in its slot."""
        self.callbacks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self.alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        """Wakes the manager."""
        self.refusal: Exception | None = None
        self.is_helped = False
        self.lock = threading.RLock()
        self.pid = os.getpid()
        self._device = producer.device
        self._most_unopened = producer.status()["slots"]["total"] // 2
        self._most_pending = most_pending
        self._retries = retries
        self._tags = itertools.count()
        self._backlog: deque[Task] = deque()
        """The jobs that wait for a slot."""
        self._arrived: dict[int, _core.Result] = {}
        """What has been collected, and has not reached its future."""
        self._admitting = threading.RLock()
        self._collector: object = None
        self._collected_at = 0.0

    def require_open(self) -> None:
        if self.refusal:
            raise type(self.refusal)(*self.refusal.args)

    def submit(self, parcel: Parcel) -> Task:
        if self._most_pending is None:
            return self._submit(parcel)
        with self._admitting:
            while not self._has_room():
                self.require_open()
                if not self._help(self._has_room, LONGEST_WAIT):
                    self._require_own_process()
                    time.sleep(SHORTEST_WAIT)
            return self._submit(parcel)

    def _has_room(self) -> bool:
        return self._most_pending is None or len(self.tasks) < self._most_pending

    def _submit(self, parcel: Parcel) -> Task:
        task = Task(self, next(self._tags))
        slot = None
        try:
            slot = None if self._backlog else self.producer._acquire_quietly(0)
            if slot is None or self._retries:
                self._require_own_process()
                task.call = parcel.note, _core.Region(parcel.nbytes, self._device)
                parcel.write(task.call[1])
            if slot is not None:
                slot.tag = task.tag
                slot.user_bytes = parcel.note
                parcel.write(slot._region())
            with self.lock:
                self.require_open()
                if slot is None:
                    self._backlog.append(task)
                else:
                    slot.submit()
                    task.is_sent = True
                # Last: a job that an interrupt keeps from getting here is simply ignored.
                self.tasks[task.tag] = task
        except Closed:
            self.require_open()
            raise
        finally:
            if slot is not None:
                slot.release()
        if len(self.tasks) > STREAM_OF_JOBS:
            self.is_helped = True
        elif slot is None:
            self._help(task.has_ended, 0)
        return task

    def _require_own_process(self) -> None:
        if self.pid != os.getpid():
            raise Misuse("this pool was made before a fork, and cannot be used in the child")

    def is_running(self, task: Task) -> bool:
        with suppress(Error):
            return task.is_sent and not self.producer._is_queued(task.tag)
        return False

    def withdraw(self, task: Task) -> bool:
        """Takes the job out of the queue if it is there, and says whether it has never started."""
        if task.runs_lost or self.pid != os.getpid():
            return False
        with suppress(Error):
            is_sent = task.is_sent or (task.slot is not None and task.slot._has_ended())
            return not is_sent or self.producer.cancel(task.tag) != 0
        return False

    def wait_for(self, task: Task, timeout: float | None) -> None:
        """Helps until the task has ended. Raises TimeoutError."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        nap = SHORTEST_WAIT
        while True:
            left = max(deadline - time.monotonic(), 0)
            if not self._help(task.has_ended, min(left, LONGEST_WAIT)):
                self._require_own_process()
                task.sleep(min(left, nap))
                nap = min(2 * nap, LONGEST_WAIT)
            if task.has_ended():
                return
            if not left:
                raise FuturesTimeout

    def _help(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Takes a turn at the work. False if it is for the manager, or another thread is at it."""
        self.is_helped = True
        try:
            collected = self.collect(seconds, is_over)
            if self._arrived or self._backlog:
                self.advance(as_manager=False)
        except Error:
            return False  # The manager meets it too, and fails every job with it.
        if self._arrived:
            self.alarm.put(None)
        return collected and not self._arrived

    def collect(self, seconds: float, is_over: Callable[[], bool] = bool) -> bool:
        """Waits for results, unless `is_over()` by now, and says whether it could.

        One thread does so at a time, as a second could sleep on while its own result was taken.
        """
        turn = object()
        try:
            if self._collector is None:
                self._collector = turn
            if self._collector is not turn:
                return False
            if is_over():
                seconds = 0
            elif self._arrived or (self._backlog and self._has_few_in_flight()):
                seconds = min(seconds, SHORTEST_WAIT)
            self.producer._collect_into(self._arrived, seconds)
            self._collected_at = time.monotonic()
            return True
        finally:
            if self._collector is turn:
                self._collector = None

    def needs_manager(self) -> bool:
        """Whether the helpers have left something undone, or have not collected lately."""
        waited = time.monotonic() - self._collected_at
        return bool(self._arrived or self._backlog) or waited > LONGEST_WAIT / 2

    def _has_few_in_flight(self) -> bool:
        return bool(self.producer.outstanding < self._most_unopened)

    def advance(self, as_manager: bool) -> bool:
        """Ends the jobs that have arrived, and sends those that wait.

        Tells the manager whether one of them was watched.
        """
        watched = False
        with self.lock:
            for tag in list(self._arrived):
                task = self.tasks.get(tag & ~ISOLATED)
                watched = watched or (as_manager and task is not None and task.is_watched())
                if task is None or self._settle(task, self._arrived[tag], as_manager):
                    del self._arrived[tag]
            while self._backlog and self._send_first():
                self._backlog.popleft()
        return watched

    def _settle(self, task: Task, result: _core.Result, as_manager: bool) -> bool:
        """Passes a result on to its future, and says whether it has."""
        outcome = result.outcome
        value: Any = None
        error: BaseException | None = None
        if task.has_ended():
            pass
        elif outcome == "done":
            reply = result.reply
            kind, start, nbytes = HEADER.unpack_from(reply)
            if not as_manager and (kind != Kind.RETURNED or task.is_watched()):
                return False
            if kind == Kind.IN_FILE:
                value = Sealed(kind, reply[HEADER.size :], self._read_overflow(result.tag))
            else:
                value = Sealed(kind, reply[HEADER.size :], result._region().part(start, nbytes))
            if kind == Kind.RAISED or not nbytes:
                value, error = self._open_now(task, value, as_manager)
            elif kind == Kind.RETURNED:
                self.unopened[task.tag] = task
        elif not as_manager:
            return False
        elif outcome == "lost" and task.call and task.runs_lost < self._retries:
            task.runs_lost += 1
            task.slot = None
            self._backlog.appendleft(task)
            return True
        elif outcome != "cancelled":
            error = WorkerLost(result.message)
        state = CANCELLED_AND_NOTIFIED if outcome == "cancelled" else FINISHED
        if not task.try_to_end(state, value, error, if_watched=as_manager):
            return False
        self.tasks.pop(task.tag, None)
        if type(value) is Sealed and value.kind == Kind.IN_FILE:
            overflow_file(self.producer.name, result.tag).unlink()
        return True

    @staticmethod
    def _open_now(task: Task, sealed: Sealed, as_manager: bool) -> tuple[Any, BaseException | None]:
        try:
            return task.open(sealed)
        except BaseException as error:
            if not as_manager:
                raise
            return None, error.with_traceback(None)

    def _read_overflow(self, tag: int) -> _core.Region:
        contents = overflow_file(self.producer.name, tag).read_bytes()
        stash = _core.Region(len(contents), self._device)
        stash.write_bytes(contents)
        return stash

    def _send_first(self) -> bool:
        """Sends the first job of the backlog, and says whether it has left it."""
        task = self._backlog[0]
        if task.has_ended():
            self.tasks.pop(task.tag, None)
        elif task.call is not None and task.tag in self.tasks:
            note, arguments = task.call
            if task.slot is None:
                if not arguments.is_ready() or (slot := self._free_slot()) is None:
                    return False
                task.slot = slot
            if not task.slot._has_ended():
                # A lost job may only have shared a worker with the culprit. Run alone, it shows.
                task.slot.tag = task.tag | (ISOLATED if task.runs_lost else 0)
                task.slot.user_bytes = note
                task.slot._region().copy_in(arguments)
                task.slot.submit()
            task.is_sent = True
            if not self._retries:
                task.call = None
        return True

    def _free_slot(self) -> _core.Slot | None:
        if (slot := self.producer._acquire_quietly(0)) is None:
            self.stash_results(keep=self._most_unopened if self.producer.outstanding else 0)
            slot = self.producer._acquire_quietly(0)
        return slot

    def stash_results(self, keep: int) -> None:
        """Frees the slots of the newest unopened results, which will be wanted last."""
        for tag, task in list(self.unopened.items())[keep:] if len(self.unopened) > keep else ():
            if task.has_ended() and task.leave_slot():
                self.unopened.pop(tag, None)

    def fail_all(self, error: Exception) -> None:
        """Ends every job that is left, for the manager."""
        with self.lock:
            self._backlog.clear()
            self._arrived.clear()
        while self.tasks:
            for tag, task in list(self.tasks.items()):
                if task.try_to_end(FINISHED, None, type(error)(*error.args), if_watched=True):
                    self.tasks.pop(tag, None)
            time.sleep(SHORTEST_WAIT)
