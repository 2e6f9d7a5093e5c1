"""A stand-in for ProcessPoolExecutor whose arguments and results stay on the device."""

from __future__ import annotations

import multiprocessing
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from multiprocessing.context import BaseContext
from types import FunctionType
from typing import Any, SupportsIndex

from baton import _core
from baton._frameworks import HOST, parse_device
from baton._lifetime import private_name
from baton._pool.dispatch import Dispatch
from baton._pool.manager import Manager
from baton._pool.worker import WorkerSetup
from baton._values.payload import NOTE_BYTES, Payload, is_permanent_failure
from baton.errors import InvalidArgument

DEFAULT_WORKERS = 4
MAX_WORKERS = 512
"""Half of a channel's peers, as a dead worker still counts while its replacement attaches."""
DEFAULT_POOL_BYTES = 256 << 20


class _Unset:
    """The default of an argument for which None has a meaning."""

    def __repr__(self) -> str:
        return "..."


_UNSET: Any = _Unset()


def _count_workers(workers: int | None, max_workers: int | None, on_host: bool) -> int:
    if max_workers is not _UNSET:
        if workers is not _UNSET:
            raise TypeError("give workers or max_workers, not both")
        if max_workers is not None and max_workers < 1:
            raise InvalidArgument(f"max_workers must be greater than 0, not {max_workers}")
        workers = max_workers
    if workers is None and on_host:
        return min(len(os.sched_getaffinity(0)), MAX_WORKERS)
    if workers is None or workers is _UNSET:
        return DEFAULT_WORKERS
    if not 1 <= workers <= MAX_WORKERS:
        raise InvalidArgument(f"workers must be from 1 to {MAX_WORKERS}, not {workers}")
    return operator.index(workers)


def _count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if (count := operator.index(value)) < least:
        raise InvalidArgument(f"{name} must be >= {least}, not {value}")
    return count


class Pool(Executor):
    """A `concurrent.futures.ProcessPoolExecutor` whose arrays stay on the device.

    A worker that dies is replaced, and only its jobs raise `WorkerLost`. Workers are spawned by
    default, so functions must be importable. Leaving a `with` block calls `shutdown`, or
    `kill_workers` after Ctrl-C.
    """

    def __init__(
        self,
        workers: int | None = _UNSET,
        slot_bytes: int | None = None,
        device: object = "cuda",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        max_pending: int | None = None,
        *,
        max_workers: int | None = _UNSET,
        mp_context: BaseContext | None = None,
        max_tasks_per_child: int | None = None,
        retries: int = 0,
        max_bytes: int | None = None,
    ) -> None:
        """Starts the workers, without waiting until they are ready.

        Args:
            workers: The number of worker processes, up to 512. The default is 4. On the CPU, None
                means one for each core.
            slot_bytes: Allocates room for jobs of this size at once. By default, and for larger
                ones, memory is allocated as jobs and results need it.
            device: Where GPU arrays travel: "cuda" (the current GPU), "cuda:N" or "cpu". CPU arrays
                always stay on the host.
            initializer: A function that each worker runs before its first job.
            initargs: The arguments of `initializer`.
            max_pending: `submit` blocks while this many jobs are unfinished. None means no limit,
                and a value below `workers` counts as `workers`.
            max_workers: Another name for `workers`.
            mp_context: How workers are started. The default is "spawn", and "fork" works only on
                the CPU.
            max_tasks_per_child: A worker is replaced after this many jobs.
            retries: How many times a job is run again, on its original arguments, if its worker
                dies.
            max_bytes: The most memory that the pool allocates, on the GPU and again on the host.
                The arguments of unfinished jobs get half of it. The default is a quarter of each.

        Raises:
            InvalidArgument: An argument's value is not acceptable.
            NoDevice: The GPU or its driver is missing.
            OutOfMemory: The memory for `slot_bytes` is not available.
        """
        self._device = parse_device(device)
        self._max_workers = workers = _count_workers(workers, max_workers, self._device == HOST)
        if isinstance(slot_bytes, BaseContext):
            raise TypeError("the second argument is slot_bytes; give mp_context by keyword")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        retries = _count("retries", retries, 0)
        if max_pending is not None:
            max_pending = _count("max_pending", max_pending, 1)
        context = mp_context or multiprocessing.get_context("spawn")
        forks = context.get_start_method() == "fork"
        if max_tasks_per_child is not None:
            max_tasks_per_child = _count("max_tasks_per_child", max_tasks_per_child, 1)
        if forks and max_tasks_per_child is not None:
            raise InvalidArgument(
                "max_tasks_per_child is incompatible with the 'fork' start method"
            )
        if forks and self._device != HOST:
            raise InvalidArgument("a forked worker cannot use CUDA; use 'spawn' or 'forkserver'")

        self.slot_bytes = slot_bytes
        usual = max(2 * workers, min(DEFAULT_POOL_BYTES // max(slot_bytes or 1, 1), 64))
        producer = _core.Producer(
            private_name("pool"),
            device="cpu" if self._device == HOST else self._device,
            # For jobs, for as many results, and for an argument that each worker may keep.
            slots=2 * (max_pending if max_pending and slot_bytes else usual) + workers,
            slot_bytes=slot_bytes,
            max_bytes=max_bytes,
            leave_room_for_results=True,
            start_cuda=False,
            max_peers=2 * MAX_WORKERS,
            user_bytes=NOTE_BYTES,
            description_bytes=0,
            drain_timeout=0,
        )
        self._dispatch = Dispatch(producer, workers, max_pending, retries)
        self._gpu = None if self._device == HOST else self._dispatch
        setup = WorkerSetup(
            producer.name, self._gpu is not None, initializer, tuple(initargs), max_tasks_per_child
        )
        self._manager = Manager(self._dispatch, context, workers, setup)
        weakref.finalize(self, self._manager.shut_down, wait=False).atexit = False

    @property
    def _processes(self) -> dict[int, Any]:
        """The workers by pid. Programs rely on this private attribute of ProcessPoolExecutor."""
        return self._manager.workers.by_pid()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Schedules `fn(*args, **kwargs)`, and returns its future.

        The arrays are copied now, on the current stream, so you can change or free them at once. It
        blocks only while `max_pending` jobs are unfinished, or while their arguments fill half of
        `max_bytes`. The future raises whatever the function or its pickling raised, or `WorkerLost`
        if its worker died.

        Raises:
            InvalidArgument: The arguments take more than `max_bytes`.
            OutOfMemory: The device has too little memory for them.
            RuntimeError: The pool was shut down, or its workers cannot start.
        """
        self._dispatch.require_open()
        if self._manager.forks_later:
            self._manager.fork_workers()
        # Pack only after any wait, as the arrays could be given other memory during it.
        return self._dispatch.with_room(partial(self._submit, fn, args, kwargs))

    def _submit(self, fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        # A plain function of one array, the commonest call, is quicker to pack without a pickle.
        plain = type(fn) is FunctionType and len(args) == 1 and not kwargs
        call = (args[0], self._gpu, fn) if plain else ((fn, args, kwargs), self._gpu, None)
        try:
            payload = Payload(*call)
        except Exception as error:
            if not is_permanent_failure(error, Payload, *call):
                raise
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed
        return self._dispatch.submit(payload, lambda: Payload(*call))

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[Any]:
        """Submits `fn` for each set of items, and returns an iterator over the results in order.

        It blocks and raises as `submit` does. The iterator blocks until each result is ready, and
        raises a job's exception, or `concurrent.futures.TimeoutError` once `timeout` seconds have
        passed since this call. Each call is a job of its own, whatever the `chunksize`.
        """
        _count("chunksize", chunksize, 1)
        return super().map(fn, *iterables, timeout=timeout, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses new jobs, and ends the workers once the submitted jobs have finished.

        Args:
            wait: Whether to block until then. Interrupting the wait kills the workers.
            cancel_futures: Whether to cancel the jobs that have not begun.
        """
        self._manager.shut_down(wait, cancel_futures)

    def kill_workers(self) -> None:
        """Kills the workers and shuts the pool down, blocking for up to 10 s until that is done.

        The futures of unfinished jobs raise `BrokenProcessPool`.
        """
        self._manager.abort()

    terminate_workers = kill_workers

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self.kill_workers()
        else:
            self.shutdown()
