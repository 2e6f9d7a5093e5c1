"""Moves a Pool's jobs from their submission to their futures.

Passing the GIL between threads for every job would halve the rate. So a thread that waits for a
result collects and sends jobs itself, which is called helping. The manager's thread does that work
only when no other thread has done it lately.

Ctrl-C may interrupt a helping thread between any two calls. So each step is safe to repeat: it
first does its work, and then removes the entry that asked for it. Steps that cannot be repeated,
such as notifying waiters or retrying a job, are left to the manager, which no signal interrupts.
"""

from __future__ import annotations

import itertools
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FuturesTimeout
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED
from contextlib import suppress
from typing import Any

from baton import _core
from baton._pool.backlog import Backlog
from baton._pool.future import PackedReply, Task
from baton._pool.line import Line
from baton._pool.worker import ISOLATED
from baton._values.budget import Budget
from baton._values.payload import Payload, make_room, new_stash
from baton._values.reply import Kind, open_reply
from baton.errors import Closed, Error, Misuse, WorkerLost

LONGEST_WAIT = 0.02
SHORTEST_WAIT = 0.0005
"""How often to poll for events that wake no thread, such as a copy finishing."""
MANY_JOBS = 4
"""With more jobs than this in flight, the submitting thread is expected to collect soon."""


class Dispatch:
    """The state of a Pool's jobs. It does not refer to the Pool, so that one can be collected."""

    def __init__(
        self, producer: _core.Producer, workers: int, max_pending: int | None, retries: int
    ) -> None:
        self.producer = producer
        self.tasks: dict[int, Task] = {}
        """The jobs that have not ended."""
        self.backlog = Backlog(producer, self.tasks, workers, retries)
        self.callbacks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self.callbacks_due: set[int] = set()
        self.wake_manager: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.refusal: Exception | None = None
        self.is_helped = False
        self.lock = threading.RLock()
        self.pid = os.getpid()
        self._device: int | None = None
        self._most_pending = max_pending and max(max_pending, workers)
        self._retries = retries
        self._budget = Budget.of_new_channel(producer.status())
        self._line = Line()
        self._tags = itertools.count()
        self._waiting = self.backlog.waiting
        self._arrived: dict[int, _core.Result] = {}
        """What has been collected, and has not reached its future."""
        self._admitting = threading.RLock()
        self._turn_ends_at = 0.0
        """When the thread that is collecting, if any, should be back."""
        self._collected_at = 0.0

    @property
    def device(self) -> int:
        """The channel's device. Asking starts CUDA, so it is asked for late, and only once."""
        if self._device is None:
            self._device = self.producer.device
        return self._device

    def require_open(self) -> None:
        if self.refusal:
            raise type(self.refusal)(*self.refusal.args)

    def is_within_a_step(self) -> bool:
        """Whether this is a signal handler that has interrupted its thread's work on the pool."""
        return self.lock._is_owned()  # type: ignore[attr-defined, no-any-return]

    def with_room(self, submit: Callable[[], Future[Any]]) -> Future[Any]:
        """Calls `submit` once `max_pending` allows another job."""
        if self._most_pending is None:
            return submit()
        with self._admitting:
            while not self._has_room():
                self.require_open()
                if not self._help(self._has_room, LONGEST_WAIT):
                    self._require_progress()
                    time.sleep(SHORTEST_WAIT)
            return submit()

    def _has_room(self) -> bool:
        return self._most_pending is None or len(self.tasks) < self._most_pending

    def _make_room(self, slot: _core.Slot | None, payload: Payload) -> bool:
        if slot is None:
            return self.backlog.has_room_for(payload.nbytes + payload.host_nbytes)
        return make_room(slot, payload.nbytes, payload.host_nbytes, 0)

    def _wait_at_budget(self) -> None:
        """Collects results for a moment, and moves unclaimed ones out of the channel."""
        self.require_open()
        self._line.join()
        # Nothing wakes a thread when its turn comes.
        if not self._help(bool, SHORTEST_WAIT if self._line.has_others_ahead() else LONGEST_WAIT):
            self._require_progress()
            time.sleep(SHORTEST_WAIT)
        with self.lock:
            self.backlog.stash_results(keep=0)

    def submit(self, payload: Payload, pack_again: Callable[[], Payload]) -> Task:
        task = Task(self, next(self._tags))
        slot = None
        self._budget.require_fit(payload)
        try:
            is_stale = False
            while True:
                is_behind = slot is None and self._line.places and self._line.has_others_ahead()
                if slot is None and not (self._waiting or is_behind):
                    slot = self.producer._acquire_quietly(0)
                if is_behind or not self._make_room(slot, payload):
                    self._wait_at_budget()
                    # Its arrays could have been given other memory meanwhile.
                    is_stale = bool(payload.arrays) and not payload.has_descriptors
                elif is_stale:
                    payload, is_stale = pack_again(), False
                else:
                    break
            task.nbytes = payload.nbytes + payload.host_nbytes
            self.backlog.pending_bytes += task.nbytes
            if slot is None or self._retries:
                self._require_own_process()
                task.call = payload.note, new_stash(payload.nbytes, payload.host_nbytes, self)
                payload.write(task.call[1])
            if slot is not None:
                slot.tag = task.tag
                slot.user_bytes = payload.note
                payload.write(slot._regions())
            with self.lock:
                self.require_open()
                if slot is None:
                    self._waiting.append(task)
                else:
                    slot.submit()
                    task.is_sent = True
                # This comes last, so that the result of an interrupted submit is ignored.
                self.tasks[task.tag] = task
        except Closed:
            self.require_open()
            raise
        finally:
            if slot is not None:
                slot.release()
            if self._line.places:
                self._line.leave()
        if len(self.tasks) > MANY_JOBS:
            self.is_helped = True
        elif slot is None:
            self._help(task.has_ended, 0)
        return task

    def _require_own_process(self) -> None:
        if self.pid != os.getpid():
            raise Misuse("this pool was made before a fork, and cannot be used in the child")

    def _require_progress(self) -> None:
        """Raises if a wait could never end."""
        self._require_own_process()
        if self.is_within_a_step():
            raise Misuse("a signal handler cannot wait for a pool whose call it has interrupted")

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
        pause = SHORTEST_WAIT
        while True:
            left = max(deadline - time.monotonic(), 0)
            if not self._help(task.has_ended, min(left, LONGEST_WAIT)):
                self._require_progress()
                task.sleep(min(left, pause))
                pause = min(2 * pause, LONGEST_WAIT)
            if task.has_ended():
                return
            if not left:
                raise FuturesTimeout

    def _help(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Collects and sends jobs once. Returns False if the manager or another thread has to."""
        if self.is_within_a_step():
            return False
        self.is_helped = True
        try:
            collected = self.collect(seconds, is_over)
            if self._arrived or self._waiting:
                self.advance(as_manager=False)
        except (Error, MemoryError):
            return False  # The manager will get the same error, and fail the right jobs.
        if self._arrived and self.wake_manager.empty():
            self.wake_manager.put(None)
        return collected and not self._arrived

    def collect(self, seconds: float, is_over: Callable[[], bool] = bool) -> bool:
        """Waits for results, unless `is_over()` is true. Returns False if another thread is.

        Only one thread collects at a time, as a second could sleep on while the first took its
        result. A thread's turn expires, since a signal handler may never return to it.
        """
        now = time.monotonic()
        if now < self._turn_ends_at:
            return False
        try:
            self._turn_ends_at = now + 2 * LONGEST_WAIT
            if is_over():
                seconds = 0
            elif self._arrived or (self._waiting and self.backlog.may_move_soon()):
                seconds = min(seconds, SHORTEST_WAIT)
            self.producer._collect_into(self._arrived, seconds)
            self._collected_at = time.monotonic()
        finally:
            self._turn_ends_at = 0.0
        return True

    def needs_manager(self) -> bool:
        """Whether the helpers have left something undone, or have not collected lately."""
        waited = time.monotonic() - self._collected_at
        return bool(self._arrived or self._waiting) or waited > LONGEST_WAIT / 2

    def advance(self, as_manager: bool) -> bool:
        """Ends the jobs whose results have arrived, and sends those that wait for a slot.

        For the manager, returns whether any ended job had a waiter or a callback.
        """
        watched = False
        with self.lock:
            for tag in list(self._arrived):
                task = self.tasks.get(tag & ~ISOLATED)
                watched = watched or (as_manager and task is not None and task.is_watched())
                if task is None or self._settle(task, self._arrived[tag], as_manager):
                    result = self._arrived.pop(tag)
                    # Not left to the last reference, which a kept traceback's frames may hold.
                    if tag & ~ISOLATED not in self.backlog.still_packed:
                        result.release()
            if self._waiting:
                self.backlog.send(as_manager)
        return watched

    def _settle(self, task: Task, result: _core.Result, as_manager: bool) -> bool:
        """Passes a result on to its future, and says whether it has."""
        outcome = result.outcome
        value: Any = None
        error: BaseException | None = None
        if task.has_ended():
            pass
        elif outcome == "done":
            kind, note, regions = open_reply(result)
            if not as_manager and (kind >= Kind.RAISED or task.is_watched()):
                return False
            value = PackedReply(kind, note, regions, result)
            if kind == Kind.ON_GPU:
                self._device = self.device  # The result may be asked for after the close.
                self.backlog.still_packed[task.tag] = task
            else:
                value, error = self._open_now(task, value, as_manager)
        elif not as_manager:
            return False
        elif outcome == "lost" and task.call and task.runs_lost < self._retries:
            task.runs_lost += 1
            task.slot = None
            self._waiting.appendleft(task)
            return True
        elif outcome != "cancelled":
            error = WorkerLost(result.message)
        state = CANCELLED_AND_NOTIFIED if outcome == "cancelled" else FINISHED
        if not task.try_to_end(state, value, error, if_watched=as_manager):
            return False
        self.tasks.pop(task.tag, None)
        return True

    @staticmethod
    def _open_now(
        task: Task, packed: PackedReply, as_manager: bool
    ) -> tuple[Any, BaseException | None]:
        try:
            return task.open(packed)
        except BaseException as error:
            if not as_manager:
                raise
            return None, error.with_traceback(None)

    def fail_all(self, error: Exception) -> None:
        """Ends every job that is left, for the manager."""
        with self.lock:
            self._waiting.clear()
            self._arrived.clear()
        while self.tasks:
            for tag, task in list(self.tasks.items()):
                if task.try_to_end(FINISHED, None, type(error)(*error.args), if_watched=True):
                    self.tasks.pop(tag, None)
            time.sleep(SHORTEST_WAIT)
