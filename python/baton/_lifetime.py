"""Names for private channels, and tidy ends for the processes that use them."""

import multiprocessing.util
import os
import secrets
from collections.abc import Callable


def private_name(kind: str) -> str:
    return f"{kind}-{os.getpid()}-{secrets.token_hex(4)}"


def finalizer(
    owner: object, action: Callable[[], object], *, late: bool
) -> multiprocessing.util.Finalize:
    """Runs `action` once: when called, when `owner` is collected, or as this process ends.

    Unlike atexit it also runs in a multiprocessing child, and never in a fork of this process.
    With `late` it runs after the process's own children have been joined.
    """
    return multiprocessing.util.Finalize(owner, action, exitpriority=-1 if late else 1)
