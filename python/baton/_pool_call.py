"""One job of a Pool: how its call is sent, run and answered."""

from __future__ import annotations

import gc
import io
import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

from baton import _core
from baton._parcel import LONGEST_PICKLE, Label, Parcel, can_view, copied, padded, unpack, viewed
from baton.errors import InvalidArgument

RETURNED, RAISED = b"=", b"!"
"""A reply is one of these, and then the note of a value, or of an exception and its traceback."""


def pack_call(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[bytes, Parcel]:
    """What goes before the parcel's note, and the parcel.

    A plain function of one argument is named there, as pickling it for each job costs more than the
    rest of the job.
    """
    simple = type(function) is FunctionType and len(arguments) == 1 and not keywords
    if simple and (head := _head_for(function)):
        return head, Parcel(arguments[0])
    return b"\0", Parcel((function, arguments, keywords))


@lru_cache(maxsize=256)
def _head_for(function: Callable[..., Any]) -> bytes | None:
    reference = pickle.dumps(function)
    return bytes([len(reference)]) + reference if len(reference) < 256 else None


_function_at = lru_cache(maxsize=256)(pickle.loads)


class _ArrayFinder(ForkingPickler):
    found = False

    def persistent_id(self, value: object) -> bool | None:
        if hasattr(type(value), "__dlpack__"):
            self.found = True
        return self.found or None


def _has_arrays(value: object) -> bool:
    finder = _ArrayFinder(io.BytesIO())
    finder.dump(value)
    return finder.found


def _placement(array: Any) -> tuple[Any, ...]:
    """Changes if a function reshapes an array in place, or gives it other memory."""
    if hasattr(array, "data_ptr"):
        return array.data_ptr(), array.dtype, array.shape, array.stride()
    return array.dtype, array.shape


def _used(job: _core.Job) -> int:
    return sum(padded(tensor.nbytes) for tensor in job.tensors().values())


def _call(job: _core.Job, copy: bool) -> tuple[bytes | Parcel, bool]:
    """The result's note, or the result itself if it must take the arguments' place; and whether it
    shares their memory. No view of the job outlives this call, unless the function keeps it."""
    placements: dict[int, tuple[Any, ...]] = {}

    def view(tensor: _core.Tensor, label: Label) -> Any:
        array = viewed(tensor, label)
        if can_view(tensor, label):
            placements[label.position] = _placement(array)
        return array

    sent = job.user_bytes
    head, note = sent[1 : 1 + sent[0]], sent[1 + sent[0] :]
    call, arrays = unpack(job, note, copied if copy else view)
    function, arguments, keywords = (_function_at(head), (call,), {}) if head else call
    result = function(*arguments, **keywords)

    # An argument that is still a view of the slot goes back with no copy.
    in_place = {at: arrays[at] for at, was in placements.items() if _placement(arrays[at]) == was}
    if result is None and 0 in in_place and in_place[0] is call:
        return note, True
    if result is None:
        changed = [each for each in (*arguments, *keywords.values()) if _has_arrays(each)]
        result = changed[0] if len(changed) == 1 else tuple(changed) or None
    parcel = Parcel(result, [in_place.get(at) for at in range(len(job.tensors()))])
    if not parcel.nbytes or _used(job) + parcel.nbytes <= job.capacity:
        return parcel.write(job), parcel.refers_back
    parcel = Parcel(result)
    parcel.require_room(job.capacity, "the result")
    for array in parcel.arrays:
        array.make_private()
    return parcel, True


def _write_apart(job: _core.Job, result: bytes | Parcel) -> bytes:
    """For a function that has kept an argument, and so can still read or change it."""
    value = unpack(job, result, viewed)[0] if isinstance(result, bytes) else None
    parcel = Parcel(value, [None] * len(job.tensors())) if isinstance(result, bytes) else result
    if (needed := _used(job) + parcel.nbytes) > job.capacity:
        raise InvalidArgument(
            "the function keeps an argument, so its result needs memory of its own; "
            f"keep a copy instead, or ask for slot_bytes={needed} or more"
        )
    return parcel.write(job)


def _report(job: _core.Job, error: BaseException) -> bytes:
    lines = "".join(traceback.format_exception(error)).encode(errors="replace")
    text = lines[-LONGEST_PICKLE // 2 :].decode(errors="replace")
    with suppress(Exception):
        pickle.loads(pickle.dumps(error))
        return Parcel((error, text), [None] * len(job.tensors())).write(job)
    return Parcel((RuntimeError(repr(error)[:500]), text)).note


def run(job: _core.Job, copy: bool) -> bytes:
    """Runs the job's call, on copies of its arrays if `copy`, and returns the reply."""
    try:
        result, shares = _call(job, copy)
        if shares and job._is_viewed() and (gc.collect(), job._is_viewed())[1]:
            return RETURNED + _write_apart(job, result)
        if isinstance(result, Parcel):
            job.clear_tensors()
            result = result.write(job)
        return RETURNED + result
    except BaseException as error:
        return RAISED + _report(job, error)
