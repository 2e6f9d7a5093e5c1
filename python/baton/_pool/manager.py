"""A Pool's two threads: one supervises its workers and jobs, and the other runs callbacks."""

from __future__ import annotations

import os
import queue
import sys
import threading
import time
import weakref
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.util import is_exiting
from typing import Any

from baton._lifetime import finalizer, track
from baton._pool.dispatch import LONGEST_WAIT, SHORTEST_WAIT, Dispatch
from baton._pool.worker import Stage, Workers, WorkerSetup
from baton.errors import Error, OutOfMemory

CHECK_SECONDS = 0.02
IDLE_SECONDS = 0.002
UNREAD_SECONDS = 1
"""An idle pool then moves unread results out of the channel, as their futures may be long gone."""
ABORT_SECONDS = 10

_managers: weakref.WeakSet[Manager] = weakref.WeakSet()


def _ends_by_interrupt() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def _finish_all_pending() -> None:
    for manager in list(_managers):
        manager.finish_pending()


# As the standard library's, this runs before the program's own exit handlers, which may use the
# results or remove the jobs' files. It is refused once they have begun.
with suppress(RuntimeError):
    threading._register_atexit(_finish_all_pending)  # type: ignore[attr-defined]


class Manager:
    def __init__(self, dispatch: Dispatch, context: Any, count: int, setup: WorkerSetup) -> None:
        self._dispatch = dispatch
        self._count = count
        self.workers = Workers(context, count, setup)
        self._aborted = False
        self._cancels = False
        self._has_ended = False
        self._untrack = track(setup.channel)
        # Held until the last callback has run. An interrupted Thread.join would spoil later ones.
        self._working = threading.Lock()
        self._working.acquire()
        self._caller = threading.Thread(
            target=self._call_back, name="baton.Pool callbacks", daemon=True
        )
        thread = threading.Thread(target=self._manage, name="baton.Pool", daemon=True)
        self.forks_later = context.get_start_method() == "fork"
        """As in the standard library, forked workers see the program as it is at the first job."""
        try:
            if not self.forks_later:
                self.workers.start()
            _managers.add(self)
            self._at_exit = finalizer(self, self._shut_down_at_exit, late=False)
            thread.start()
        except BaseException:
            self._aborted = True
            if thread.ident is None:
                self._has_ended = True
                self._end(BrokenProcessPool())
            raise

    def fork_workers(self) -> None:
        with self._dispatch.lock:
            self._dispatch.require_open()
            if self._dispatch.pid == os.getpid():
                self.workers.start()
            self.forks_later = False

    def _refuse(self, error: Exception) -> None:
        with self._dispatch.lock:
            self._dispatch.refusal = self._dispatch.refusal or error
        self._dispatch.wake_manager.put(None)

    def _refuse_after_shutdown(self) -> None:
        when = "interpreter shutdown" if is_exiting() else "shutdown"
        self._refuse(
            RuntimeError(f"cannot schedule new futures after {when}: the pool was shut down")
        )

    def shut_down(self, wait: bool = True, cancel: bool = False) -> None:
        """Refuses new jobs, and may wait for the rest. Interrupting that kills the workers."""
        if self._dispatch.pid != os.getpid():
            return
        try:
            self._refuse_after_shutdown()
            self._cancels = self._cancels or cancel
            # A signal handler cannot wait for the step that it has interrupted. The exit will.
            if self._dispatch.is_within_a_step():
                return
            self._cancel_if_asked()
            if wait and threading.current_thread() is not self._caller:
                with self._working:
                    pass
        except KeyboardInterrupt:
            self.abort()
            raise

    def _cancel_if_asked(self) -> None:
        if self._cancels:
            self._cancels = False
            # As in the standard library, a job that has a worker to itself counts as begun.
            for task in reversed(list(self._dispatch.tasks.values())[self._count :]):
                task.cancel()

    def abort(self) -> None:
        if self._dispatch.pid != os.getpid():
            return
        self._aborted = True
        self._refuse_after_shutdown()
        self.workers.kill()
        deadline = time.monotonic() + (0 if self._dispatch.is_within_a_step() else ABORT_SECONDS)
        while not self._has_ended and time.monotonic() < deadline:
            time.sleep(SHORTEST_WAIT)

    def finish_pending(self) -> None:
        """Waits for the jobs that there are now, and for their callbacks."""
        dispatch = self._dispatch
        if dispatch.pid != os.getpid() or _ends_by_interrupt():
            return
        try:
            for tag in [*dispatch.tasks, *dispatch.callbacks_due]:
                while not self._aborted and (
                    tag in dispatch.tasks or tag in dispatch.callbacks_due
                ):
                    time.sleep(IDLE_SECONDS)
        except KeyboardInterrupt:
            self.abort()
            raise

    def _shut_down_at_exit(self) -> None:
        self.abort() if _ends_by_interrupt() or self._aborted else self.shut_down()

    def _call_back(self) -> None:
        try:
            while task := self._dispatch.callbacks.get():
                # A callback may raise SystemExit or the like, and later ones must still run.
                with suppress(BaseException):
                    task._invoke_callbacks()  # type: ignore[attr-defined]
                self._dispatch.callbacks_due.discard(task.tag)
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
        check_at = idle_at = 0.0
        watched = False
        while not self._aborted and (dispatch.tasks or not dispatch.refusal):
            yields = dispatch.is_helped and not watched
            dispatch.is_helped = False
            if yields or not dispatch.collect(LONGEST_WAIT):
                self._sleep(IDLE_SECONDS)
            if not yields or dispatch.needs_manager():
                dispatch.collect(0)
                watched = dispatch.advance(as_manager=True)
            self._cancel_if_asked()
            if dispatch.tasks or not dispatch.backlog.still_packed:
                idle_at = time.monotonic() + UNREAD_SECONDS
            if dispatch.backlog.still_packed and (
                time.monotonic() > idle_at or dispatch.producer._memory_is_short()
            ):
                with dispatch.lock, suppress(OutOfMemory):
                    dispatch.backlog.stash_results(keep=0)
            if time.monotonic() > check_at and not self._aborted:
                check_at = time.monotonic() + CHECK_SECONDS
                self.workers.replace_the_ended()

    def _sleep(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._dispatch.wake_manager.get(timeout=seconds)

    def _end(self, cause: Exception) -> None:
        dispatch = self._dispatch
        producer = dispatch.producer
        try:
            # Workers exit when they get Finished. One that is still importing has run no
            # initializer, so it is killed rather than waited for.
            producer.finish()
            self.workers.kill(Stage.SERVING if self._aborted else Stage.IMPORTING)
            dispatch.fail_all(cause)
            # A result that finds no room, or that is being opened, keeps the pool's memory instead.
            with dispatch.lock, suppress(Error):
                dispatch.backlog.stash_results(keep=0)
            dispatch.backlog.still_packed.clear()
            self.workers.join()
        finally:
            with suppress(Error):
                producer.close(0)
            producer._leave()
            self._untrack()
