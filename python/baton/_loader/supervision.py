"""The trainer's side of one worker: its process, its tasks, and its replacement."""

from __future__ import annotations

import os
import signal
import time
import warnings
from collections import deque
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from baton._loader.messages import TaskSender, encode
from baton._loader.sharing import DatasetSharing
from baton._loader.worker import Setup, work
from baton.errors import WorkerLost

MAX_DEATHS = 3
"""Of one worker in a row, with no new batch in between."""


def _warn(message: str) -> None:
    """No line of the program is to blame, so it names none."""
    warnings.warn_explicit(message, RuntimeWarning, "baton.DataLoader", 0)


class Worker:
    """Stands in for a worker's process, and replaces that if it dies.

    A replacement starts from the last random state that the worker saved, and repeats every task
    since then, so it draws the same numbers. The trainer drops the answers that it already has.
    """

    daemon = True

    def __init__(
        self, context: Any, sharing: DatasetSharing, channel: str, number: int, is_replaceable: bool
    ) -> None:
        self._context = context
        self._sharing = sharing
        self._channel = channel
        self.number = number
        self._is_replaceable = is_replaceable
        self.loop: tuple[Callable[..., None], tuple[Any, ...]]
        """PyTorch's worker loop and its arguments."""
        self._process: BaseProcess | None = None
        self._sender = TaskSender()
        self._log: deque[tuple[int, bytes]] = deque()
        """The tasks since `_random_state`, by serial number."""
        self._random_state: bytes | None = None
        self._last_sent = self._last_answered = 0
        self._deaths = 0
        self.culprit = ""
        """What it was last known to be loading."""
        self.error: str | None = None
        """Why it will answer no more tasks."""

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        setup = Setup(
            self._channel,
            os.getpid(),
            self.number,
            self._sender.far_end,
            self._is_replaceable,
            self._random_state,
            self._last_sent,
        )
        process = self._context.Process(target=work, args=(setup, *self.loop), daemon=True)
        with self._sender.far_end, self._sharing.while_pickling():
            process.start()
        self._process = process

    def send(self, serial: int, task: object) -> None:
        self._sharing.forget_copies()  # All workers have started.
        message = encode(serial, task)
        self._last_sent = serial
        if self._is_replaceable:
            self._log.append((serial, message))
        self._sender.send(message)

    def note_result(self, serial: int) -> None:
        self.culprit = ""
        if serial > self._last_answered:
            self._last_answered = serial
            self._deaths = 0

    def note_random_state(self, serial: int, state: bytes) -> None:
        self._random_state = state
        while self._log and self._log[0][0] <= serial:
            self._log.popleft()

    def send_backlog(self) -> None:
        self._sender.send()

    def has_died(self) -> bool:
        """Whether it has died with tasks to answer, and nothing has been done about that yet."""
        owes = self._last_answered < self._last_sent and not self.error
        return bool(owes and self._process and not self._process.is_alive())

    def replace(self) -> bool:
        """Starts another process in the place of a dead one, or else sets `error`."""
        name, end = self._describe_death()
        self._deaths += 1
        if not self._is_replaceable:
            self.error = (
                f"{name} {end}; a new worker cannot know where an IterableDataset had got to, so "
                "the epoch cannot go on without losing or repeating samples"
            )
        elif self._deaths >= MAX_DEATHS:
            when = f"while loading {self.culprit}" if self.culprit else "before loading a sample"
            self.error = f"{name} died {MAX_DEATHS} times in a row; the last one {end} {when}"
        else:
            self._sender.close()
            self._sender = TaskSender()
            self.culprit = ""
            self.start()
            self._sender.send(*(message for _, message in self._log))
            _warn(f"{name} {end}, and has been replaced")
        return not self.error

    def can_start_epoch(self) -> bool:
        if self.error:
            return False
        if self._is_replaceable or (self._process and self._process.is_alive()):
            return True
        _warn(" ".join(self._describe_death()) + ", so this epoch starts with new workers")
        return False

    def _describe_death(self) -> tuple[str, str]:
        assert self._process and self._process.exitcode is not None
        code = self._process.exitcode
        name = f"DataLoader worker {self.number} (pid {self._process.pid})"
        if code >= 0:
            return name, f"exited with code {code}"
        return name, f"was killed by signal {-code} ({signal.strsignal(-code)})"

    def raise_if_lost(self) -> None:
        if self.error:
            raise WorkerLost(self.error)

    def ask_to_end(self) -> None:
        """It ends after the batch that it is loading."""
        self._sender.close()
        self._last_sent = 0

    def end_by(self, deadline: float) -> None:
        if self._process:
            self._process.join(max(deadline - time.monotonic(), 0))
            self._process.kill()
            self._process.join()
