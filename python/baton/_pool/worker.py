"""The processes that run a Pool's jobs."""

from __future__ import annotations

import enum
import itertools
import logging
import multiprocessing
import operator
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

from baton import _core
from baton._frameworks import has_cuda_context
from baton._values.adapter import Delivery, Reader
from baton._values.payload import read
from baton._values.reply import answer, answer_with_error
from baton.errors import Closed, CudaError, Ended, OwnerLost

MAX_EARLY_DEATHS = 3
ISOLATED = 1 << 63
"""Set in the tag of a job that must be the only one in flight in its worker."""
THREADS_VARIABLE = "OMP_NUM_THREADS"
"""OpenMP, MKL and OpenBLAS all read it, and each prefers its own variable if that is set."""


class WorkerSetup(NamedTuple):
    channel: str
    on_gpu: bool
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    most_jobs: int | None


class Stage(enum.IntEnum):
    IMPORTING = 0
    INITIALIZING = 1
    SERVING = 2


def _jobs(consumer: _core.Consumer) -> Iterator[_core.Job]:
    with suppress(Ended):
        while job := consumer._receive_quietly(None, False):
            yield job


def _call(job: _core.Job, delivery: Delivery) -> Any:
    function, arguments, keywords = read(Reader(job, delivery))
    return function(*arguments, **keywords)


def _serve(consumer: _core.Consumer, setup: WorkerSetup) -> None:
    for job in itertools.islice(_jobs(consumer), setup.most_jobs):
        isolated = job.tag & ISOLATED
        if isolated:
            consumer.flush()
        # A function that keeps its arguments must not use up the pool.
        delivery = Delivery.COPIES if consumer.viewed else Delivery.VIEWS
        try:
            answer(job, partial(_call, job, delivery), setup.on_gpu)
        except BaseException as error:
            answer_with_error(job, error, setup.on_gpu)
        # A kernel that faults must fail its own job, even if that has no array on the GPU.
        if setup.on_gpu and has_cuda_context():
            job._follow_current_streams()
        job.complete()
        if isolated:
            consumer.flush()
    consumer.flush()


def work(setup: WorkerSetup, stage: Any, threads: int | None, forked: bool) -> None:
    # Ctrl-C is for the parent, which then shuts the pool down. Unlike an ignored signal, a handler
    # is not inherited by the programs that a job starts.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    if parent := multiprocessing.parent_process():
        _core.exit_with(parent.pid or 0)
    if threads:
        os.environ.setdefault(THREADS_VARIABLE, str(threads))
        if forked and "torch" in sys.modules and "MKL_NUM_THREADS" not in os.environ:
            sys.modules["torch"].set_num_threads(threads)
    stage.value = Stage.INITIALIZING
    try:
        if setup.initializer:
            setup.initializer(*setup.initargs)
    except BaseException:
        logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
        return
    try:
        with _core.Consumer(setup.channel, timeout=60, start_cuda=False) as consumer:
            stage.value = Stage.SERVING
            _serve(consumer, setup)
    except (Closed, OwnerLost):
        pass
    except CudaError:
        traceback.print_exc()
        # The context is dead, and frameworks may hang in their own clean-up.
        os._exit(1)


class _Call(NamedTuple):
    """Makes a call as it is unpickled."""

    function: Callable[..., object]
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class _NameThatLimitsThreads(str):
    """A worker's name, which sets the worker's thread count as it is unpickled.

    Libraries read that count as they load. The name is the only object of ours that a new process
    unpickles before it imports the main module, and we must not change the parent's environment.
    """

    threads: int

    def __reduce__(self) -> tuple[Any, ...]:
        limit = _Call(os.putenv, (THREADS_VARIABLE, str(self.threads)))
        return operator.getitem, ((str(self), limit), 0)


class Workers:
    """The worker processes, each replaced when it ends."""

    def __init__(self, context: Any, count: int, setup: WorkerSetup) -> None:
        self._context = context
        self._setup = setup
        share = max(len(os.sched_getaffinity(0)) // count, 1)
        self._threads = None if THREADS_VARIABLE in os.environ else share
        self._main_file = getattr(sys.modules["__main__"], "__file__", None)
        self._early_deaths = [0] * count
        self._running: list[tuple[Any, Any]] = []

    def start(self) -> None:
        while len(self._running) < len(self._early_deaths):
            self._start(len(self._running))

    def _start(self, index: int) -> None:
        method = self._context.get_start_method()
        if self._main_file:
            # Python deletes it after the script's last line, and a new worker imports that file.
            vars(sys.modules["__main__"]).setdefault("__file__", self._main_file)
        stage = self._context.RawValue("b", Stage.IMPORTING)
        process = self._context.Process(
            target=work, args=(self._setup, stage, self._threads, method != "spawn")
        )
        if self._threads and method != "fork":
            process.name = _NameThatLimitsThreads(process.name)
            process.name.threads = self._threads
        # Starting the tracker unblocks the signal, and a fork server would hand the mask on to all.
        resource_tracker.ensure_running()
        masked = [] if method == "forkserver" else [signal.SIGINT]
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        try:
            # The worker inherits the mask, and so survives a Ctrl-C that comes as it starts.
            signal.pthread_sigmask(signal.SIG_BLOCK, masked)
            process.start()
            self._running[index : index + 1] = [(process, stage)]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def replace_the_ended(self) -> None:
        for index, (process, stage) in enumerate(self._running):
            if process.exitcode is None:
                continue
            started = stage.value == Stage.SERVING
            self._early_deaths[index] = 0 if started else self._early_deaths[index] + 1
            if not started and process.exitcode >= 0:
                raise BrokenProcessPool("a worker could not start; its traceback is on stderr")
            if self._early_deaths[index] == MAX_EARLY_DEATHS:
                cause = signal.strsignal(-process.exitcode)
                raise BrokenProcessPool(f"a worker keeps dying as it starts: {cause}")
            self._start(index)

    def by_pid(self) -> dict[int, Any]:
        return {process.pid: process for process, _ in self._running}

    def kill(self, up_to: Stage = Stage.SERVING) -> None:
        for process, stage in self._running:
            if stage.value <= up_to:
                process.kill()

    def join(self) -> None:
        for process, _ in self._running:
            process.join()
        self._running = []
