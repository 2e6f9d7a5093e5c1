"""Runs one job in a Pool's worker, and puts its result into the job's slot."""

from __future__ import annotations

import copy
import traceback
from contextlib import suppress
from typing import Any

from baton import _core
from baton._pool.reply import HEADER, Kind
from baton._values.adapter import Delivery, Reader
from baton._values.payload import Payload, padded, payload_bytes, read
from baton.errors import InvalidArgument, OutOfMemory

MAX_TRACEBACK_BYTES = 8 << 10


def _call(job: _core.Job, delivery: Delivery) -> Any:
    function, arguments, keywords = read(Reader(job, delivery))
    return function(*arguments, **keywords)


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


def run(job: _core.Job, delivery: Delivery, on_gpu: bool) -> None:
    """Runs the job's call, and sets the reply. `on_gpu` says where the pool's channel is."""
    try:
        job.reply = _return(job, Payload(_call(job, delivery), job if on_gpu else None))
    except BaseException as error:
        try:
            job.reply = _report(job, error, on_gpu)
        except (InvalidArgument, OutOfMemory) as too_large:
            job.reply = _report(job, too_large.with_traceback(None), on_gpu)
