"""A Pool's own threads: one sees the pool through from its start to its end, one runs callbacks."""

from __future__ import annotations

import os
import queue
import sys
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.util import is_exiting
from typing import Any

from baton._lifetime import finalizer, remove_overflow_files, track
from baton._pool_dispatch import LONGEST_WAIT, SHORTEST_WAIT, Dispatch
from baton._pool_worker import Stage, Workers, WorkerSetup
from baton.errors import Error

CHECK_SECONDS = 0.02
STAND_BACK_SECONDS = 0.002
ABORT_SECONDS = 10


class Manager:
    def __init__(self, dispatch: Dispatch, context: Any, count: int, setup: WorkerSetup) -> None:
        self._dispatch = dispatch
        self._count = count
        self.workers = Workers(context, count, setup)
        self._aborted = False
        self._has_ended = False
        self._untrack = track(setup.channel)
        # Held until the last callback has run. An interrupted Thread.join would spoil later ones.
        self._working = threading.Lock()
        self._working.acquire()
        self._caller = threading.Thread(
            target=self._call_back, name="baton.Pool callbacks", daemon=True
        )
        thread = threading.Thread(target=self._manage, name="baton.Pool", daemon=True)
        try:
            self.workers.start()
            self._at_exit = finalizer(self, self._shut_down_at_exit, late=False)
            thread.start()
        except BaseException:
            self._aborted = True
            if thread.ident is None:
                self._has_ended = True
                self._end(BrokenProcessPool())
            raise

    def _refuse(self, error: Exception) -> None:
        with self._dispatch.lock:
            self._dispatch.refusal = self._dispatch.refusal or error
        self._dispatch.alarm.put(None)

    def _refuse_after_shutdown(self) -> None:
        when = "interpreter shutdown" if is_exiting() else "shutdown"
        self._refuse(
            RuntimeError(f"cannot schedule new futures after {when}: the pool was shut down")
        )

    def shut_down(self, wait: bool = True, cancel: bool = False) -> None:
        """If the wait is interrupted, the workers are killed."""
        if self._dispatch.pid != os.getpid():
            return
        try:
            self._refuse_after_shutdown()
            # As in the standard library, a job that has a worker to itself counts as begun.
            waiting = list(self._dispatch.tasks.values())[self._count :] if cancel else []
            for task in reversed(waiting):
                task.cancel()
            if wait and threading.current_thread() is not self._caller:
                with self._working:
                    pass
        except KeyboardInterrupt:
            self.abort()
            raise

    def abort(self) -> None:
        if self._dispatch.pid != os.getpid():
            return
        self._aborted = True
        self._refuse_after_shutdown()
        self.workers.kill()
        deadline = time.monotonic() + ABORT_SECONDS
        while not self._has_ended and time.monotonic() < deadline:
            time.sleep(SHORTEST_WAIT)

    def _shut_down_at_exit(self) -> None:
        interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        self.abort() if interrupted or self._aborted else self.shut_down()

    def _call_back(self) -> None:
        try:
            while task := self._dispatch.callbacks.get():
                # Only SystemExit and the like get past it, and later callbacks must still run.
                with suppress(BaseException):
                    task._invoke_callbacks()  # type: ignore[attr-defined]
                del task
        finally:
            self._at_exit.cancel()
            self._working.release()

    def _manage(self) -> None:
        dispatch = self._dispatch
        try:
            self._caller.start()
            self._serve()
            cause: Exception = BrokenProcessPool("the pool's workers were killed")
        except Exception as error:
            cause = error if isinstance(error, BrokenProcessPool) else BrokenProcessPool(error)
            self._aborted = True
        self._refuse(cause)
        try:
            self._end(cause)
        finally:
            self._has_ended = True
            dispatch.callbacks.put(None)
            if self._caller.ident is None:
                self._call_back()

    def _serve(self) -> None:
        dispatch = self._dispatch
        check_at = 0.0
        watched = False
        while not self._aborted and (dispatch.tasks or not dispatch.refusal):
            stands_back = dispatch.is_helped and not watched
            dispatch.is_helped = False
            if stands_back or not dispatch.collect(LONGEST_WAIT):
                self._nap(STAND_BACK_SECONDS)
            if not stands_back or dispatch.needs_manager():
                dispatch.collect(0)
                watched = dispatch.advance(as_manager=True)
            if time.monotonic() > check_at and not self._aborted:
                check_at = time.monotonic() + CHECK_SECONDS
                self.workers.replace_the_ended()

    def _nap(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._dispatch.alarm.get(timeout=seconds)

    def _end(self, cause: Exception) -> None:
        dispatch = self._dispatch
        producer = dispatch.producer
        try:
            # Workers leave when they hear of this. One that has run none of the user's set-up yet
            # is not worth waiting for.
            producer.finish()
            self.workers.kill(Stage.SERVING if self._aborted else Stage.IMPORTING)
            dispatch.fail_all(cause)
            # A result that finds no room, or that is being opened, keeps the pool's memory instead.
            with dispatch.lock, suppress(Error):
                dispatch.stash_results(keep=0)
            dispatch.unopened.clear()
            self.workers.join()
        finally:
            with suppress(Error):
                producer.close(0)
            producer._leave()
            self._untrack()
            remove_overflow_files()
