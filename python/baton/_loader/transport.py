"""Stands in for `multiprocessing` under PyTorch's iterator.

The iterator still draws the indices and the seeds, and decides which worker gets which task, so the
batches are PyTorch's own. Only the way in which tasks and batches travel is Baton's.
"""

from __future__ import annotations

import itertools
import os
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from multiprocessing.util import is_exiting
from typing import Any

import torch.multiprocessing
from torch._utils import ExceptionWrapper
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.worker import _IterableDatasetStopIteration

from baton import _core
from baton._frameworks import HOST
from baton._lifetime import ATTACH_SECONDS, channel_closer, private_name
from baton._loader.delivery import MAX_KEPT_VIEWS, CpuDelivery, Finish, GpuDelivery
from baton._loader.messages import POLL_SECONDS, Answer, asks_for_batch, split_tag
from baton._loader.sharing import DatasetSharing
from baton._loader.stats import LoaderStats
from baton._loader.supervision import Worker
from baton._loader.worker import Role
from baton._values.channel import NO_BUDGET, open_channel
from baton.errors import Misuse

JOIN_SECONDS = 5
"""How long a worker may take to finish its last batch, as in PyTorch."""


@dataclass(slots=True)
class _Task:
    worker: Worker
    key: object
    """What PyTorch's iterator expects beside the result."""
    job: _core.Job | None = None
    finish: Finish | None = None


class _TaskQueue:
    """A worker's index queue."""

    def __init__(self, transport: Transport, worker: Worker) -> None:
        self._transport = transport
        self.worker = worker

    def put(self, task: object) -> None:
        if task is None:
            self.worker.ask_to_end()
        else:
            self._transport.send(self.worker, task)

    def cancel_join_thread(self) -> None:
        """Does nothing, as there is no feeder thread."""


class Transport(BaseContext):
    """Is the iterator's multiprocessing context, its result queue, and its event for the end."""

    def __init__(
        self, loader: DataLoader[Any], delivery: CpuDelivery | GpuDelivery, stats: LoaderStats
    ) -> None:
        self._context = loader.multiprocessing_context or torch.multiprocessing
        self._sharing = DatasetSharing()
        self._is_replaceable = not isinstance(loader.dataset, IterableDataset)
        self._in_order = getattr(loader, "in_order", True)
        self._delivery = delivery
        self._stats = stats
        slots = 2 * (loader.prefetch_factor + 1) * loader.num_workers + 2 * MAX_KEPT_VIEWS
        # `prefetch_factor` bounds the memory. With a budget, later batches could starve the next.
        channel = open_channel(
            private_name("loader"), HOST, slots, max_bytes=NO_BUDGET, results=False, ordered=True
        )
        self._name = channel.name
        self._close_channel = channel_closer(self, channel)
        self._consumer: _core.Consumer | None = None
        self._workers: list[Worker] = []
        self._has_result_queue = False
        self._serials = itertools.count(1)
        self._wanted: dict[int, _Task] = {}
        """The tasks that are yet to be delivered, in the order in which they were sent."""
        self._arrived: dict[int, _Task] = {}
        """Those of them that have been answered, in the order of their answers."""
        self._next_check = 0.0
        self._looks_ahead = False
        self._is_closed = False
        self._pid = os.getpid()
        self.is_broken = False
        """Set during `send` and `get`, except while they only wait. If an exception leaves it set,
        a task or an answer may have been lost, so the epoch must end rather than hang."""

    # As the context.

    def Queue(self) -> Transport | _TaskQueue:  # type: ignore[override]
        if not self._has_result_queue:
            self._has_result_queue = True
            return self
        worker = Worker(
            self._context, self._sharing, self._name, len(self._workers), self._is_replaceable
        )
        self._workers.append(worker)
        return _TaskQueue(self, worker)

    def Event(self) -> Transport:  # type: ignore[override]
        return self

    def Process(self, target: Callable[..., None], args: tuple[Any, ...]) -> Worker:
        stand_ins = Transport, _TaskQueue
        worker = self._workers[-1]
        worker.loop = target, tuple(Role.LINK if type(each) in stand_ins else each for each in args)
        return worker

    # As the event.

    def is_set(self) -> bool:
        return self._is_closed

    # For the loader.

    def is_usable(self) -> bool:
        """Whether its workers can serve another epoch of this process."""
        if self.is_broken or self._is_closed or self._pid != os.getpid():
            return False
        return all(worker.can_start_epoch() for worker in self._workers)

    def close(self) -> None:
        """Drops the batches that were not delivered, and waits for the workers to end."""
        # At the exit, multiprocessing ends the workers and then runs the finalizer.
        if self._is_closed or self._pid != os.getpid() or is_exiting():
            return
        self._is_closed = True
        for worker in self._workers:
            worker.ask_to_end()
        self._wanted.clear()
        self._arrived.clear()
        self._delivery.close()
        deadline = time.monotonic() + JOIN_SECONDS
        for worker in self._workers:
            worker.end_by(deadline)
        if self._consumer:
            self._consumer.close()
        self._close_channel()

    # As the queues.

    def send(self, worker: Worker, task: Any) -> None:
        self._begin()
        if not asks_for_batch(task):
            self._forget_tasks_of(worker)
        serial = next(self._serials)
        worker.send(serial, task)
        self._wanted[serial] = _Task(worker, task[0] if asks_for_batch(task) else task)
        self.is_broken = False

    def get(self, timeout: float) -> tuple[object, object]:
        """Returns the next result. Raises `queue.Empty` if no worker answers for `timeout`."""
        self._begin()
        serial = self._wait(timeout)
        del self._wanted[serial]
        task = self._arrived.pop(serial)
        finish = task.finish or self._start(task)
        # Pinning the memory of later batches must not hold up the first.
        if self._looks_ahead:
            self._start_ahead()
        self._looks_ahead = self._delivery.ahead > 0
        result = _result_of(finish)
        if type(result) is _IterableDatasetStopIteration:
            self._forget_tasks_of(task.worker)
        self.is_broken = False
        return task.key, result

    def _begin(self) -> None:
        if self.is_broken or self._is_closed:
            for worker in self._workers:
                worker.raise_if_lost()
            raise Misuse("this epoch was ended by an earlier error; iterate over the loader anew")
        self.is_broken = True

    def _forget_tasks_of(self, worker: Worker) -> None:
        for serial in [serial for serial, task in self._wanted.items() if task.worker is worker]:
            del self._wanted[serial]
            self._arrived.pop(serial, None)

    def _upcoming(self) -> dict[int, _Task]:
        return self._wanted if self._in_order else self._arrived

    def _wait(self, timeout: float) -> int:
        """Returns the serial number of the next task to deliver, once it has been answered."""
        began = now = time.perf_counter()
        deadline = now + timeout
        try:
            while (serial := next(iter(self._upcoming()), 0)) not in self._arrived:
                if now >= self._next_check:
                    self._next_check = now + POLL_SECONDS
                    self._supervise()
                elif self._receive(min(POLL_SECONDS, max(deadline - now, 0))):
                    deadline = time.perf_counter() + timeout
                elif now >= deadline:
                    self.is_broken = False
                    raise queue.Empty
                now = time.perf_counter()
        finally:
            self._stats.waiting_seconds += time.perf_counter() - began
        return serial

    def _supervise(self) -> None:
        for worker in self._workers:
            worker.send_backlog()
        # At the exit, multiprocessing ends the workers while a daemon thread may still iterate.
        if (dead := [worker for worker in self._workers if worker.has_died()]) and not is_exiting():
            while self._receive(0):  # What they sent before they died.
                pass
            for worker in dead:
                self._stats.replaced_workers += worker.has_died() and worker.replace()
        if self._arrived.keys().isdisjoint(itertools.islice(self._upcoming(), 1)):
            # A loss is reported at the place of the first batch that it took.
            for task in itertools.islice(self._wanted.values(), 1 if self._in_order else None):
                task.worker.raise_if_lost()

    def _receive(self, timeout: float) -> bool:
        """Files one answer, and returns whether there was one."""
        if self._consumer is None:
            # Attaching may start CUDA, which is better done after the workers have been forked.
            gpu = self._delivery.gpu
            self._consumer = _core.Consumer(self._name, timeout=ATTACH_SECONDS, gpu=gpu)
        # An interrupt here loses nothing, as a job that is dropped goes back to the channel.
        self.is_broken = False
        job = self._consumer._receive_quietly(timeout, True)
        self.is_broken = True
        if job is None:
            return False
        job._taken = True
        number, serial, kind = split_tag(job.tag)
        worker = self._workers[number]
        if kind == Answer.RESULT:
            worker.note_result(serial)
            if (task := self._wanted.get(serial)) and serial not in self._arrived:
                task.job = job
                self._arrived[serial] = task
        elif kind == Answer.RANDOM_STATE:
            worker.note_random_state(serial, job.user_bytes)
        else:
            worker.culprit = job.user_bytes.decode()
        return True

    def _start(self, task: _Task) -> Finish:
        assert task.job is not None and self._consumer
        try:
            task.finish = self._delivery.start(task.job, self._consumer)
        except Exception:
            failure = _failure()
            task.finish = lambda: failure
        return task.finish

    def _start_ahead(self) -> None:
        ahead = self._delivery.ahead
        while True:
            tasks = list(itertools.islice(self._upcoming().values(), ahead))
            for task in tasks:
                if task.job is not None and not task.finish:
                    self._start(task)
            if sum(bool(task.finish) for task in tasks) == ahead or not self._receive(0):
                return


def _failure() -> ExceptionWrapper:
    """The exception that is being handled, for the iterator to raise at its batch's place."""
    return ExceptionWrapper(where="while the DataLoader delivered a batch")


def _result_of(finish: Finish) -> object:
    try:
        return finish()
    except Exception:
        return _failure()
