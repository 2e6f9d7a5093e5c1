"""Names private channels, and cleans up after them when their processes end."""

import multiprocessing.util
import os
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import resource_tracker
from pathlib import Path

from baton import _core
from baton.errors import Error

ATTACH_SECONDS = 10
SHARED_MEMORY = Path("/dev/shm")

_joining_threads: dict[int, multiprocessing.util.Finalize] = {}
"""By process id, the finalizer that joins that process's threads at its exit."""


def overflow_file(channel: str, tag: int | str) -> Path:
    """Where a Pool's worker leaves a result for which its slot has no room."""
    return SHARED_MEMORY / f"baton-result.{channel}.{tag}"


def private_name(kind: str) -> str:
    """Returns a unique channel name, and removes the private channels of killed processes.

    No later owner reuses such a name, so nothing else would remove them.
    """
    for name in _core.channels():
        if re.fullmatch(r"(queue|pool)-\d+-[0-9a-f]{8}", name):
            with suppress(Error):  # It may be another user's.
                _core.remove_if_dead(name)
    remove_overflow_files()
    return f"{kind}-{os.getpid()}-{secrets.token_hex(4)}"


def remove_overflow_files() -> None:
    """Removes the overflow files of pools that have ended."""
    for path in SHARED_MEMORY.glob(overflow_file("pool-*", "*").name):
        with suppress(Error, OSError):
            if _core.status(path.name.split(".")[1]) is None:
                path.unlink()


def track(name: str) -> Callable[[], None]:
    """Registers a host channel to be freed even if this process is killed.

    Returns a function to call once the channel has been closed.
    """
    status = _core.status(name)
    if not status or status["backend"] != "host":
        return lambda: None
    resource = (f"/baton.{name}", "shared_memory")
    resource_tracker.register(*resource)
    return lambda: resource_tracker.unregister(*resource)


def finalizer(
    owner: object, action: Callable[[], object], *, late: bool
) -> multiprocessing.util.Finalize:
    """Runs `action` once: when called, when `owner` is collected, or as this process ends.

    Unlike atexit it also runs in a multiprocessing child, and never in a fork of this process.
    With `late` it runs after the process's own children and threads have been joined.
    """
    joining = _joining_threads.get(os.getpid())
    if late and not (joining and joining.still_active()):
        # Before Python 3.12.4, a multiprocessing child runs its finalizers before it joins them.
        join = threading._shutdown  # type: ignore[attr-defined]
        _joining_threads[os.getpid()] = multiprocessing.util.Finalize(None, join, exitpriority=-1)
    return multiprocessing.util.Finalize(owner, action, exitpriority=-2 if late else 1)
