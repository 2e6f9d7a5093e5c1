"""The process that runs a Pool's jobs."""

from __future__ import annotations

import os
import pickle
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from baton import _core
from baton._parcel import NOTE_BYTES, Parcel, Unpacker, copied, padded, still_in_place, viewed
from baton.errors import CudaError, OwnerLost

ISOLATED = 1 << 63
"""Set in the tag of a job that must be the only one in flight in its worker."""


def _has_arrays(value: object, arrays: list[Any]) -> bool:
    if any(value is array for array in arrays):
        return True
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(_has_arrays(part, arrays) for part in value)


def _changed_arguments(arguments: tuple[Any, ...], arrays: list[Any]) -> Any:
    changed = tuple(argument for argument in arguments if _has_arrays(argument, arrays))
    return changed[0] if len(changed) == 1 else changed or None


def _run(job: _core.Job, copy: bool) -> bytes:
    unpacker = Unpacker(job, job.user_bytes, copied if copy else viewed)
    function, arguments, keywords = unpacker.load()
    present = unpacker.views()
    result = function(*arguments, **keywords)
    if result is None:
        result = _changed_arguments((*arguments, *keywords.values()), unpacker.arrays)
    parcel = Parcel((True, result), still_in_place(present))
    if parcel.arrays or len(parcel.note) > NOTE_BYTES:
        used = sum(padded(tensor.nbytes) for tensor in job.tensors().values())
        if used + parcel.nbytes > job.capacity:
            # The result takes the arguments' place, and may be a view of them.
            parcel = Parcel((True, result))
            parcel.require_room(job.capacity, "the result")
            parcel.arrays = [a._replace(value=a.framework.clone(a.value)) for a in parcel.arrays]
            job.clear_tensors()
    return parcel.write(job)


def _report(error: BaseException) -> bytes:
    """Fits beside the slot, whatever the exception holds."""
    text = (
        "".join(traceback.format_exception(error))
        .encode(errors="replace")[-NOTE_BYTES // 2 :]
        .decode(errors="replace")
    )
    with suppress(Exception):
        note = pickle.dumps((False, (error, text)))
        pickle.loads(note)
        if len(note) <= NOTE_BYTES:
            return note
    return pickle.dumps((False, (RuntimeError(repr(error)[:500]), text)))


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
