"""Private channels, and tidy ends for the processes that use them."""

import multiprocessing.util
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import resource_tracker

from baton import _core
from baton.errors import Error

ATTACH_SECONDS = 10


def private_name(kind: str) -> str:
    """No later owner takes over such a name, so this also removes those whose owner was killed."""
    for name in _core.channels():
        if re.fullmatch(r"(queue|pool)-\d+-[0-9a-f]{8}", name):
            with suppress(Error):  # It may be another user's.
                _core.remove_if_dead(name)
    return f"{kind}-{os.getpid()}-{secrets.token_hex(4)}"


def track(name: str) -> Callable[[], None]:
    """Has a host channel freed even if this process is killed. Call the result at its close."""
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
    With `late` it runs after the process's own children have been joined.
    """
    return multiprocessing.util.Finalize(owner, action, exitpriority=-1 if late else 1)


os.register_at_fork(before=_core._note_fork)
