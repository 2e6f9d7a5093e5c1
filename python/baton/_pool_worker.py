"""The processes that run a Pool's jobs."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any

from baton import _core
from baton._pool_call import run
from baton.errors import CudaError, OwnerLost

MOST_EARLY_DEATHS = 3
ISOLATED = 1 << 63
"""Set in the tag of a job that must be the only one in flight in its worker."""


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(consumer: _core.Consumer) -> None:
    for job in consumer:
        isolated = job.tag & ISOLATED
        if isolated:
            consumer.flush()
        # A function that keeps its arguments must not use up the pool.
        job.reply = run(job, copy=consumer.viewed > 0)
        job.complete()
        if isolated:
            consumer.flush()


def work(
    name: str, initializer: Callable[..., object] | None, initargs: tuple[Any, ...], started: Any
) -> None:
    # Ctrl-C is for the parent, which then shuts the pool down.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if initializer:
        initializer(*initargs)
    try:
        with _core.Consumer(name, timeout=60) as consumer:
            started.value = True
            _serve(consumer)
    except OwnerLost:
        pass
    except CudaError:
        traceback.print_exc()
        # The context is dead, and frameworks may hang in their own clean-up.
        os._exit(1)


class Workers:
    """The worker processes, each replaced when it dies."""

    def __init__(self, count: int, *arguments: object) -> None:
        self._context = multiprocessing.get_context("spawn")
        self._arguments = arguments
        self._early_deaths = [0] * count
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
            self._early_deaths[index] = 0 if started.value else self._early_deaths[index] + 1
            if not started.value and process.exitcode >= 0:
                raise BrokenExecutor("a worker could not start; its traceback is on stderr")
            if self._early_deaths[index] == MOST_EARLY_DEATHS:
                cause = signal.strsignal(-process.exitcode)
                raise BrokenExecutor(f"a worker keeps dying as it starts: {cause}")
            self._running[index] = self._start()
            process.close()

    def end(self, gently: bool) -> None:
        """Call once the channel is closed."""
        for process, started in self._running:
            process.join(10 if gently and started.value else 0)
            process.kill()
            process.join()
