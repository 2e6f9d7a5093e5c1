"""Names private channels, and cleans up after them when their processes end."""

import multiprocessing.util
import os
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import resource_tracker

from baton import _core
from baton.errors import Error

ATTACH_SECONDS = 10

_joining_threads: dict[int, multiprocessing.util.Finalize] = {}
"""By process id, the finalizer that joins that process's threads at its exit."""


def private_name(kind: str) -> str:
    """Returns a unique channel name, and removes the private channels of killed processes.

    No later owner reuses such a name, so nothing else would remove them.
    """
    for name in _core.channels():
        if re.fullmatch(r"(queue|pool|loader|store)-\d+-[0-9a-f]{8}", name):
            with suppress(Error):  # It may be another user's.
                _core.remove_if_dead(name)
    return f"{kind}-{os.getpid()}-{secrets.token_hex(4)}"


def track(name: str) -> Callable[[], None]:
    """Registers a host channel to be freed even if this process is killed.

    Returns a function to call once the channel has been closed.
    """
    status = _core.status(name)
    if not status or status["backend"] != "host":
        return lambda: None
    files = f"/baton.{name}", f"/baton-socket.{name}"
    for file in files:
        resource_tracker.register(file, "shared_memory")

    def untrack() -> None:
        for file in files:
            resource_tracker.unregister(file, "shared_memory")

    return untrack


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


def channel_closer(owner: object, channel: _core.Channel) -> multiprocessing.util.Finalize:
    """Returns a late `finalizer` that closes the channel. It is freed even after a kill."""
    untrack = track(channel.name)

    def close() -> None:
        channel.close(0)
        channel._leave()
        untrack()

    return finalizer(owner, close, late=True)
