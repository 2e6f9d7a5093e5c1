"""Puts a job's result or exception into its slot. The reply is a header and a payload's note."""

from __future__ import annotations

import copy
import enum
import struct
import traceback
from collections.abc import Callable
from concurrent.futures.process import _RemoteTraceback
from contextlib import suppress

from baton import _core
from baton._values.adapter import Regions
from baton._values.payload import Payload, padded, payload_bytes
from baton.errors import InvalidArgument, OutOfMemory

RemoteTraceback: type[Exception] = _RemoteTraceback
MAX_TRACEBACK_BYTES = 8 << 10
HEADER = struct.Struct("<BQQQ")
"""The kind of reply, the offset and size of its payload's main region, and its size on the host."""


class Kind(enum.IntEnum):
    RETURNED = 0
    ON_GPU = 1
    """A result that waits to be unpacked until it is asked for, on that caller's stream."""
    RAISED = 2
    """The payload holds the exception and the text of its traceback."""


def _find_room(job: _core.Job, nbytes: int) -> int:
    """Returns an offset in the job's main region at which nothing is still in use."""
    after = padded(payload_bytes(job.user_bytes)) if nbytes else 0
    if after + nbytes <= job.capacity:
        return after
    if nbytes > job.capacity or job._is_viewed():
        job.reallocate(nbytes)
    return 0


def _write(job: _core.Job, payload: Payload, kind: Kind) -> bytes:
    """Copies the payload into the job, waiting for memory if need be, and returns the reply."""
    start = _find_room(job, payload.nbytes)
    if payload.host_nbytes:
        job._try_to_reallocate(True, payload.host_nbytes, None)
    main, host = job._regions()
    payload.write((main.part(start, payload.nbytes), host))
    return HEADER.pack(kind, start, payload.nbytes, payload.host_nbytes) + payload.note


def _return(job: _core.Job, payload: Payload) -> bytes:
    """Stores the result, and returns the reply.

    The payload holds the last references to the result, which may view the job's arguments.
    """
    # A pipe or a socket must be fetched from this process while it lives.
    kind = Kind.ON_GPU if payload.is_on_gpu() and not payload.has_descriptors else Kind.RETURNED
    if payload.arrays and (in_place := payload.note_in_place(job._regions())):
        uses_main, uses_host = payload.nbytes, payload.host_nbytes
        payload.forget_arrays()
        # A function that has kept an argument could change it before the result is read.
        if not job._is_viewed():
            sizes = job.capacity if uses_main else 0, job._host_capacity if uses_host else 0
            return HEADER.pack(kind, 0, *sizes) + in_place
    return _write(job, payload, kind)


def _report(job: _core.Job, error: BaseException, on_gpu: bool) -> bytes:
    """Returns a reply with the exception, or failing that its pickling error or its text."""
    lines = "".join(traceback.format_exception(error)).encode(errors="replace")
    text = lines[-MAX_TRACEBACK_BYTES:].decode(errors="replace")
    traceback.clear_frames(error.__traceback__)
    gpu = job if on_gpu else None
    with suppress(Exception):
        copy.copy(error)  # Fails for a class that its own arguments cannot make again.
        try:
            payload = Payload((error, text), gpu, whole_note=True)
        except Exception as unpicklable:
            payload = Payload((unpicklable, text), gpu, whole_note=True)
        return _write(job, payload, Kind.RAISED)
    summary = "".join(traceback.format_exception_only(error)).strip()[:500]
    return _write(job, Payload((RuntimeError(summary), text), gpu, whole_note=True), Kind.RAISED)


def answer(job: _core.Job, produce: Callable[[], object], on_gpu: bool) -> None:
    """Replies with what `produce` returns. `on_gpu` says where the channel is.

    It takes a function so that no caller holds the value, which may view the job's arguments.
    """
    job.reply = _return(job, Payload(produce(), job if on_gpu else None))


def answer_with_error(job: _core.Job, error: BaseException, on_gpu: bool) -> None:
    try:
        job.reply = _report(job, error, on_gpu)
    except (InvalidArgument, OutOfMemory) as too_large:
        job.reply = _report(job, too_large.with_traceback(None), on_gpu)


def open_reply(result: _core.Result) -> tuple[int, bytes, Regions]:
    """Returns the Kind of a reply, and the note and the regions of its payload."""
    reply = result.reply
    kind, start, nbytes, host_nbytes = HEADER.unpack_from(reply)
    main, host = result._regions()
    return kind, reply[HEADER.size :], (main.part(start, nbytes), host.part(0, host_nbytes))


def as_exception(value: tuple[BaseException, str]) -> BaseException:
    """For the value of a reply whose kind is RAISED."""
    raised, text = value
    raised.__cause__ = RemoteTraceback(f'\n"""\n{text}"""')
    return raised
