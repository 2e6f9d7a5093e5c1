"""Runs one job in a Pool's worker, and puts its result into the job's slot."""

from __future__ import annotations

import copy
import gc
import os
import traceback
from contextlib import suppress
from typing import Any

from baton import _core
from baton._carrier import Delivery
from baton._frameworks import HOST
from baton._lifetime import overflow_file
from baton._parcel import LONGEST_NOTE, Parcel, padded, parcel_bytes, unpack
from baton._pool_reply import HEADER, Kind


def _call(job: _core.Job, delivery: Delivery) -> Any:
    function, arguments, keywords = unpack(job.user_bytes, job._region(), delivery)[0]
    return function(*arguments, **keywords)


def _write(job: _core.Job, parcel: Parcel, kind: Kind, start: int) -> bytes:
    parcel.write(job._region().part(start, parcel.nbytes))
    return HEADER.pack(kind, start, parcel.nbytes) + parcel.note


def _free_start(job: _core.Job, parcel: Parcel, viewed: bool) -> int | None:
    """Where the parcel overwrites nothing that can still be read, if anywhere."""
    after = padded(parcel_bytes(job.user_bytes)) if parcel.nbytes else 0
    if after + parcel.nbytes <= job.capacity:
        return after
    return None if viewed or parcel.nbytes > job.capacity else 0


def _return(job: _core.Job, parcel: Parcel, channel: str) -> bytes:
    """The parcel holds the last references to the result, which may view the job's arguments."""
    parcel.require_room(job.capacity, "the result")
    region = job._region()
    # A pipe or a socket must be fetched from this process while it lives.
    kind = Kind.ON_GPU if parcel.is_on_gpu() and not parcel.has_descriptors else Kind.RETURNED
    in_place = parcel.note_in_place(region) if parcel.nbytes else None
    if in_place:
        parcel.forget_arrays()
    # A function that has kept an argument could change it before the result is read.
    viewed = job._is_viewed()
    if in_place and not viewed:
        return HEADER.pack(kind, 0, in_place[1]) + in_place[0]
    if (start := _free_start(job, parcel, viewed)) is not None:
        return _write(job, parcel, kind, start)

    stash = _core.Region(parcel.nbytes, region.device)
    parcel.write(stash)
    parcel.forget_arrays()
    if job._is_viewed():
        gc.collect()
    if not job._is_viewed():
        region.copy_in(stash)
        return HEADER.pack(kind, 0, parcel.nbytes) + parcel.note
    # This happens once at most while the argument is kept, as later jobs then get copies.
    path = overflow_file(channel, job.tag)
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(stash.read_bytes())
    return HEADER.pack(Kind.IN_FILE, 0, parcel.nbytes) + parcel.note


def _report(job: _core.Job, error: BaseException) -> bytes:
    """Sends the exception, or else why it cannot be sent, or else what it says."""
    lines = "".join(traceback.format_exception(error)).encode(errors="replace")
    text = lines[-LONGEST_NOTE // 2 :].decode(errors="replace")
    traceback.clear_frames(error.__traceback__)
    with suppress(Exception):
        copy.copy(error)  # Fails for a class that its own arguments cannot make again.
        try:
            parcel = Parcel((error, text), job.device)
        except Exception as unpicklable:
            parcel = Parcel((unpicklable, text), job.device)
        if (start := _free_start(job, parcel, job._is_viewed())) is not None:
            return _write(job, parcel, Kind.RAISED, start)
    summary = "".join(traceback.format_exception_only(error)).strip()[:500]
    return _write(job, Parcel((RuntimeError(summary), text), HOST), Kind.RAISED, 0)


def run(job: _core.Job, delivery: Delivery, channel: str) -> bytes:
    """Runs the job's call, and returns the reply."""
    try:
        return _return(job, Parcel(_call(job, delivery), job.device), channel)
    except BaseException as error:
        return _report(job, error)
