"""Runs one job in a Pool's worker, and puts its result into the job's slot."""

from __future__ import annotations

import copy
import gc
import os
import traceback
from contextlib import suppress
from typing import Any

from baton import _core
from baton._frameworks import HOST
from baton._lifetime import overflow_file
from baton._pool.reply import HEADER, Kind
from baton._values.adapter import Delivery
from baton._values.payload import MAX_NOTE_BYTES, Payload, padded, payload_bytes, unpack


def _call(job: _core.Job, delivery: Delivery) -> Any:
    function, arguments, keywords = unpack(job.user_bytes, job._region(), delivery)[0]
    return function(*arguments, **keywords)


def _write(job: _core.Job, payload: Payload, kind: Kind, start: int) -> bytes:
    payload.write(job._region().part(start, payload.nbytes))
    return HEADER.pack(kind, start, payload.nbytes) + payload.note


def _free_start(job: _core.Job, payload: Payload, viewed: bool) -> int | None:
    """Returns an offset at which the payload overwrites nothing still in use, or None."""
    after = padded(payload_bytes(job.user_bytes)) if payload.nbytes else 0
    if after + payload.nbytes <= job.capacity:
        return after
    return None if viewed or payload.nbytes > job.capacity else 0


def _return(job: _core.Job, payload: Payload, channel: str) -> bytes:
    """Stores the result, and returns the reply.

    The payload holds the last references to the result, which may view the job's arguments.
    """
    payload.require_room(job.capacity, "the result")
    region = job._region()
    # A pipe or a socket must be fetched from this process while it lives.
    kind = Kind.ON_GPU if payload.is_on_gpu() and not payload.has_descriptors else Kind.RETURNED
    in_place = payload.note_in_place(region) if payload.nbytes else None
    if in_place:
        payload.forget_arrays()
    # A function that has kept an argument could change it before the result is read.
    viewed = job._is_viewed()
    if in_place and not viewed:
        return HEADER.pack(kind, 0, in_place[1]) + in_place[0]
    if (start := _free_start(job, payload, viewed)) is not None:
        return _write(job, payload, kind, start)

    stash = _core.Region(payload.nbytes, region.device)
    payload.write(stash)
    payload.forget_arrays()
    if job._is_viewed():
        gc.collect()
    if not job._is_viewed():
        region.copy_in(stash)
        return HEADER.pack(kind, 0, payload.nbytes) + payload.note
    # This happens once at most while the argument is kept, as later jobs then get copies.
    path = overflow_file(channel, job.tag)
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(stash.read_bytes())
    return HEADER.pack(Kind.IN_FILE, 0, payload.nbytes) + payload.note


def _report(job: _core.Job, error: BaseException) -> bytes:
    """Returns a reply with the exception, or failing that its pickling error or its text."""
    lines = "".join(traceback.format_exception(error)).encode(errors="replace")
    text = lines[-MAX_NOTE_BYTES // 2 :].decode(errors="replace")
    traceback.clear_frames(error.__traceback__)
    with suppress(Exception):
        copy.copy(error)  # Fails for a class that its own arguments cannot make again.
        try:
            payload = Payload((error, text), job.device)
        except Exception as unpicklable:
            payload = Payload((unpicklable, text), job.device)
        if (start := _free_start(job, payload, job._is_viewed())) is not None:
            return _write(job, payload, Kind.RAISED, start)
    summary = "".join(traceback.format_exception_only(error)).strip()[:500]
    return _write(job, Payload((RuntimeError(summary), text), HOST), Kind.RAISED, 0)


def run(job: _core.Job, delivery: Delivery, channel: str) -> bytes:
    """Runs the job's call, and returns the reply."""
    try:
        return _return(job, Payload(_call(job, delivery), job.device), channel)
    except BaseException as error:
        return _report(job, error)
