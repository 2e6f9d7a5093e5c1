"""The future of a Pool's job, which stays consistent if Ctrl-C interrupts it at any point."""

from __future__ import annotations

import _thread
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from baton import _core
from baton._values.adapter import Adapter, Delivery, Regions
from baton._values.payload import copy_regions, is_permanent_failure, new_stash, unpack
from baton._values.reply import Kind, as_exception
from baton._values.torch_adapter import TORCH

if TYPE_CHECKING:
    from baton._pool.dispatch import Dispatch

ENDED = (FINISHED, CANCELLED_AND_NOTIFIED)
_DEVICE_AND_STREAM = itemgetter(2, 3)
LOST_LOCK_SECONDS = 2
"""An interrupt in `concurrent.futures.wait` can leave a future locked for good."""


@dataclass(slots=True)
class PackedReply:
    """A reply that has not been unpacked. Its arrays are made on the stream that asks for them."""

    kind: int
    note: bytes
    regions: Regions
    lease: _core.Result


class _Condition(_thread.RLock):  # type: ignore[misc]
    """The part of threading.Condition that Future needs.

    No interrupt can come between its `__enter__` and the `with` block, and it is quicker to make.
    """

    sleepers: tuple[Any, ...] = ()

    def notify_all(self) -> None:
        sleepers, self.sleepers = self.sleepers, ()
        for sleeper in sleepers:
            sleeper.release()


class Task(Future[Any]):
    _condition: Any
    _state = PENDING
    _result: Any = None
    _exception: BaseException | None = None
    _locked_out_since: float | None = None
    _on_gpu: Sequence[tuple[Adapter, Any, int, int]] = ()
    """The result's `Reader.on_gpu`: the copies that streams are making of its arrays."""
    _copies: Sequence[_core.Completion] = ()

    call: tuple[bytes, Regions] | None = None
    """The note and the arguments, while the job waits for a slot or may be run again."""
    slot: _core.Slot | None = None
    """The job's slot, while it is being sent from the backlog."""
    nbytes = 0
    """The size of its arguments."""
    is_sent = False
    runs_lost = 0

    def __init__(self, dispatch: Dispatch, tag: int) -> None:
        self._condition = _Condition()
        self._waiters: list[Any] = []
        self._done_callbacks: list[Any] = []
        self._dispatch = dispatch
        self.tag = tag

    def has_ended(self) -> bool:
        return self._state in ENDED

    def is_watched(self) -> bool:
        return bool(self._waiters or self._done_callbacks)

    def running(self) -> bool:
        if self._state == PENDING and self._dispatch.is_running(self):
            with self._condition:
                self._state = RUNNING if self._state == PENDING else self._state
        return self._state == RUNNING

    def cancel(self) -> bool:
        if self._state == PENDING:
            with self._dispatch.lock, self._condition:
                if withdrawn := self._state == PENDING and self._dispatch.withdraw(self):
                    self._end(CANCELLED_AND_NOTIFIED, None, None)
                    self._dispatch.tasks.pop(self.tag, None)
            if withdrawn:
                self._invoke_callbacks()  # type: ignore[attr-defined]
        return self.cancelled()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._state not in ENDED:
            self._dispatch.wait_for(self, timeout)
        if self._state == CANCELLED_AND_NOTIFIED:
            raise CancelledError
        with self._condition:
            if type(packed := self._result) is PackedReply:
                self._result, self._exception = self.open(packed)
                packed.lease.release()
                self._dispatch.backlog.still_packed.pop(self.tag, None)
            elif self._on_gpu:
                self._share_with_current_streams()
        return self._exception

    def result(self, timeout: float | None = None) -> Any:
        try:
            if self.exception(timeout) is not None:
                raise self._exception  # type: ignore[misc]
            return self._result
        finally:
            del self  # The exception's traceback would otherwise keep the future in a cycle.

    def open(self, packed: PackedReply) -> tuple[Any, BaseException | None]:
        """Unpacks a reply, and returns the job's result and its exception."""
        arguments = packed.note, packed.regions, Delivery.COPIES, self._dispatch
        try:
            # The result must not inherit inference mode from whichever thread unpacks it.
            value, reader = TORCH.outside_inference_mode(unpack, *arguments)
        except BaseException as error:
            if not is_permanent_failure(error, unpack, *arguments):
                raise
            return None, error.with_traceback(None)  # Its frames would hold on to the slot.
        if reader.on_gpu:
            self._on_gpu = reader.on_gpu
            self._copies = [*starmap(_core.Completion, set(map(_DEVICE_AND_STREAM, reader.on_gpu)))]
        if packed.kind != Kind.RAISED:
            return value, None
        return None, as_exception(value)

    def _share_with_current_streams(self) -> None:
        for adapter, array, device, stream in self._on_gpu:
            if adapter.current_stream(device) != stream:
                for copy in self._copies:
                    copy.wait()
                self._copies = ()
                adapter.share(array, device)

    def _end(self, state: str, result: Any, error: BaseException | None) -> None:
        self._result, self._exception, self._state = result, error, state
        self.call = self.slot = None
        for waiter in self._waiters:
            if state != FINISHED:
                waiter.add_cancelled(self)
            elif error is None:
                waiter.add_result(self)
            else:
                waiter.add_exception(self)
        self._condition.notify_all()

    def try_to_end(
        self, state: str, result: Any, error: BaseException | None, *, if_watched: bool
    ) -> bool:
        """Ends it unless another thread has its lock, and says whether it has ended."""
        lock = self._condition
        try:
            if not lock.acquire(False):
                self._locked_out_since = self._locked_out_since or time.monotonic()
                if time.monotonic() - self._locked_out_since < LOST_LOCK_SECONDS:
                    return False
            if self._state not in ENDED and (if_watched or not self.is_watched()):
                self._end(state, result, error)
                if self._done_callbacks:
                    self._dispatch.callbacks_due.add(self.tag)
                    self._dispatch.callbacks.put(self)
            return self._state in ENDED
        finally:
            if lock._is_owned():
                lock.release()

    def leave_slot(self) -> bool:
        """Moves a result that is still packed into a stash, unless another thread has its lock."""
        lock = self._condition
        try:
            if not lock.acquire(False):
                return False
            if type(packed := self._result) is PackedReply:
                main, host = packed.regions
                stash = new_stash(main.nbytes, host.nbytes, self._dispatch)
                copy_regions(stash, packed.regions)
                packed.regions = stash
                packed.lease.release()
            return True
        finally:
            if lock._is_owned():
                lock.release()

    def sleep(self, seconds: float) -> None:
        """Blocks until the job ends, or for `seconds` at most."""
        sleeper = _thread.allocate_lock()
        sleeper.acquire()
        with self._condition:
            if self.has_ended():
                return
            self._condition.sleepers += (sleeper,)
        if not sleeper.acquire(timeout=seconds):
            with self._condition:
                others = (each for each in self._condition.sleepers if each is not sleeper)
                self._condition.sleepers = tuple(others)
