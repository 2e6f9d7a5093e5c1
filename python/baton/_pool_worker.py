"""The processes that run a Pool's jobs."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import lru_cache
from types import FunctionType
from typing import Any

from baton import _core
from baton._parcel import LONGEST_PICKLE, Label, Parcel, can_view, copied, padded, unpack, viewed
from baton.errors import CudaError, OwnerLost

ISOLATED = 1 << 63
"""Set in the tag of a job that must be the only one in flight in its worker."""


RETURNED, RAISED = b"=", b"!"
"""A reply is one of these, and then a parcel's note or a pickled exception."""


def pack_call(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[bytes, Parcel]:
    """What goes before the parcel's note, and the parcel.

    A plain function of one argument is named there, as pickling it for each job costs more than the
    rest of the job.
    """
    if (
        type(function) is FunctionType
        and len(arguments) == 1
        and not keywords
        and (head := _head_for(function))
    ):
        return head, Parcel(arguments[0])
    return b"\0", Parcel((function, arguments, keywords))


@lru_cache(maxsize=256)
def _head_for(function: FunctionType) -> bytes | None:
    reference = pickle.dumps(function)
    return bytes([len(reference)]) + reference if len(reference) < 256 else None


_function_at = lru_cache(maxsize=256)(pickle.loads)


def _has_arrays(value: object, arrays: dict[int, Any]) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(_has_arrays(part, arrays) for part in value)
    return any(value is array for array in arrays.values())


def _changed_arguments(arguments: tuple[Any, ...], arrays: dict[int, Any]) -> Any:
    changed = [argument for argument in arguments if _has_arrays(argument, arrays)]
    return changed[0] if len(changed) == 1 else tuple(changed) or None


def _placement(array: Any) -> tuple[Any, ...]:
    """Changes if a function reshapes an array in place, or gives it other memory."""
    if hasattr(array, "data_ptr"):
        return array.data_ptr(), array.dtype, array.shape, array.stride()
    return array.dtype, array.shape


def _run(job: _core.Job, copy: bool) -> bytes:
    placements: dict[int, tuple[Any, ...]] = {}

    def view(tensor: _core.Tensor, label: Label) -> Any:
        array = viewed(tensor, label)
        if can_view(tensor, label):
            placements[label.position] = _placement(array)
        return array

    note = job.user_bytes
    call, arrays = unpack(job, note[1 + note[0] :], copied if copy else view)
    function, arguments, keywords = (
        (_function_at(note[1 : 1 + note[0]]), (call,), {}) if note[0] else call
    )
    result = function(*arguments, **keywords)
    # An argument that is still a view of the slot goes back with no copy.
    in_place = {at: arrays[at] for at, was in placements.items() if _placement(arrays[at]) == was}
    if result is None and in_place.get(0, False) is call:
        return RETURNED + note[1 + note[0] :]
    if result is None:
        result = _changed_arguments((*arguments, *keywords.values()), arrays)
    tensors = job.tensors().values()
    present = [in_place.get(position) for position in range(len(tensors))]
    parcel = Parcel(result, present)
    if (
        parcel.nbytes
        and sum(padded(each.nbytes) for each in tensors) + parcel.nbytes > job.capacity
    ):
        # The result takes the arguments' place, and may be a view of them.
        parcel = Parcel(result)
        parcel.require_room(job.capacity, "the result")
        parcel.arrays = [a._replace(value=a.framework.clone(a.value)) for a in parcel.arrays]
        job.clear_tensors()
    return RETURNED + parcel.write(job)


def _report(error: BaseException) -> bytes:
    """Fits beside the slot, whatever the exception holds."""
    lines = "".join(traceback.format_exception(error)).encode(errors="replace")
    text = lines[-LONGEST_PICKLE // 2 :].decode(errors="replace")
    with suppress(Exception):
        note = pickle.dumps((error, text))
        pickle.loads(note)
        if len(note) <= LONGEST_PICKLE:
            return RAISED + note
    return RAISED + pickle.dumps((RuntimeError(repr(error)[:500]), text))


def _serve(consumer: _core.Consumer) -> None:
    for job in consumer:
        isolated = job.tag & ISOLATED
        if isolated:
            consumer.flush()
        try:
            # A function that keeps its arguments must not use up the pool.
            job.reply = _run(job, copy=consumer.viewed > 0)
        except BaseException as error:
            job.reply = _report(error)
        job.complete()
        if isolated:
            consumer.flush()


def work(
    name: str, initializer: Callable[..., object] | None, initargs: tuple[Any, ...], started: Any
) -> None:
    # Ctrl-C is for the parent, which then shuts the pool down.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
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
            if not started.value and process.exitcode >= 0:
                raise BrokenExecutor("a worker could not start; its traceback is on stderr")
            self._running[index] = self._start()
            process.close()

    def end(self, gently: bool) -> None:
        """Call once the channel is closed."""
        for process, started in self._running:
            process.join(10 if gently and started.value else 0)
            process.kill()
            process.join()
