"""Holds a Pool's jobs that wait for a slot, and frees slots by moving results out of them."""

from __future__ import annotations

from collections import deque
from concurrent.futures._base import FINISHED

from baton import _core
from baton._pool.future import Task
from baton._pool.worker import ISOLATED
from baton._values.payload import copy_regions, make_room
from baton.errors import InvalidArgument, OutOfMemory


class Backlog:
    """Use it with the Dispatch's lock held. Each step is safe to repeat after an interrupt."""

    def __init__(
        self, producer: _core.Producer, tasks: dict[int, Task], workers: int, retries: int
    ) -> None:
        self.waiting: deque[Task] = deque()
        self.still_packed: dict[int, Task] = {}
        """The finished jobs whose result still lies in its slot."""
        self._producer = producer
        self._tasks = tasks
        self._workers = workers
        self._retries = retries
        status = producer.status()
        self._half_the_slots: int = status["slots"]["total"] // 2
        allowed = status["memory"]["allowed"], status["host_memory"]["allowed"]
        self._most_bytes: int = min(filter(None, allowed)) // 2
        self.pending_bytes = 0
        """At least the size of the unfinished jobs' arguments."""

    def has_room_for(self, nbytes: int) -> bool:
        """Whether a job may wait here. Its arguments count against the jobs' half of the budget."""
        if self.pending_bytes + nbytes <= self._most_bytes:
            return True
        # Adding up takes long, so it is done only as often as much room has come free.
        pending = sum(task.nbytes for task in list(self._tasks.values()))
        if pending + nbytes > self._most_bytes * 7 // 8:
            return False
        self.pending_bytes = pending
        return True

    def may_move_soon(self) -> bool:
        """Whether it waits for a copy to finish, rather than for a result."""
        return bool(self.waiting) and self._producer.outstanding < self._half_the_slots

    def send(self, as_manager: bool) -> None:
        """Sends the jobs that there are slots for."""
        while self.waiting:
            task = self.waiting[0]
            try:
                if not self._send(task):
                    return
            except OutOfMemory as error:
                # A job that is still running may yet free a slot for this one.
                hopeless = as_manager and not self._producer.outstanding
                if not (hopeless and task.try_to_end(FINISHED, None, error, if_watched=True)):
                    return
            except InvalidArgument as error:
                if not (as_manager and task.try_to_end(FINISHED, None, error, if_watched=True)):
                    return
            if task.has_ended():
                self._tasks.pop(task.tag, None)
            self.waiting.popleft()

    def _send(self, task: Task) -> bool:
        """Tries to send the job, and returns whether it can leave the backlog."""
        call, slot = task.call, task.slot
        if call is None or task.tag not in self._tasks:
            return True
        note, arguments = call
        if slot is None:
            if not arguments[0].is_ready() or (slot := self._free_slot()) is None:
                return False
            task.slot = slot
        if not slot._has_ended():
            if not make_room(slot, arguments[0].nbytes, arguments[1].nbytes, 0):
                self.stash_results(keep=0)
                return False
            # Another job may have crashed this one's worker. Running it alone tells which did.
            slot.tag = task.tag | (ISOLATED if task.runs_lost else 0)
            slot.user_bytes = note
            copy_regions(slot._regions(), arguments)
            slot.submit()
        task.is_sent = True
        if not self._retries:
            task.call = None
        return True

    def _free_slot(self) -> _core.Slot | None:
        if (slot := self._producer._acquire_quietly(0)) is None and self.still_packed:
            all_are_busy = self._producer.outstanding >= self._workers
            self.stash_results(keep=self._half_the_slots if all_are_busy else 0)
            slot = self._producer._acquire_quietly(0)
        return slot

    def stash_results(self, keep: int) -> None:
        """Frees the slots of the newest packed results, which will be wanted last."""
        for tag, task in list(self.still_packed.items())[keep:]:
            if task.has_ended() and task.leave_slot():
                self.still_packed.pop(tag, None)
