"""What the trainer and a worker say to each other, and the socket that carries the trainer's side.

Each worker has a socket for its tasks. All workers answer through one channel, where a job's tag
names the task and the kind of answer.
"""

from __future__ import annotations

import enum
import marshal
import os
import socket
from collections import deque
from contextlib import suppress
from typing import Any

from baton import _core
from baton._frameworks import HOST
from baton._values.adapter import Delivery
from baton._values.payload import Payload, new_stash, unpack

POLL_SECONDS = 0.05
"""How often each side checks on the other while it waits."""
MAX_INLINE_BYTES = 32 << 10
"""A longer task travels as a descriptor, so that it always fits the socket's buffer."""
_NO_REGIONS = new_stash(0, 0, None)
_ONE_DESCRIPTOR = socket.CMSG_SPACE(4)


class Answer(enum.IntEnum):
    """The kinds of job that a worker sends."""

    RESULT = 0
    RANDOM_STATE = 1
    """The worker's random generators after this task, from which a replacement goes on."""
    PROGRESS = 2
    """What the worker is about to load, so that the trainer knows what killed it."""


def asks_for_batch(task: object) -> bool:
    """PyTorch's iterator sends a key with a batch's indices, or else starts a new epoch."""
    return type(task) is tuple


def make_tag(worker: int, serial: int, kind: Answer) -> int:
    return serial << 16 | worker << 2 | kind


def split_tag(tag: int) -> tuple[int, int, int]:
    return (tag & 0xFFFF) >> 2, tag >> 16, tag & 3


def encode(serial: int, task: object) -> bytes:
    # Plain pickle would copy a whole permutation for each index that is a view of it.
    payload = Payload(task, None, whole_note=True)
    arrays = b""
    if payload.nbytes:
        regions = new_stash(payload.nbytes, 0, None)
        payload.write(regions)
        arrays = regions[0].read_bytes()
    return marshal.dumps((serial, payload.note, arrays))


def decode(message: bytes) -> tuple[int, Any]:
    serial, note, arrays = marshal.loads(message)
    regions = _NO_REGIONS
    if arrays:
        regions = _core.Region(len(arrays), HOST), regions[1]
        regions[0].write_bytes(arrays)
    return serial, unpack(note, regions, Delivery.COPIES, regions[0])[0]


class TaskSender:
    """The trainer's end of a worker's socket. It never blocks, even if the worker is stopped."""

    def __init__(self) -> None:
        self._socket, self.far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        self._unsent: deque[bytes] = deque()

    def send(self, *messages: bytes) -> None:
        """Sends what the socket has room for, and keeps the rest for the next call."""
        self._unsent.extend(messages)
        # The tasks of a dead worker go to its replacement.
        with suppress(BlockingIOError, ConnectionError):
            while self._unsent:
                self._send_one(self._unsent[0])
                self._unsent.popleft()

    def _send_one(self, message: bytes) -> None:
        if len(message) <= MAX_INLINE_BYTES:
            self._socket.send(message, socket.MSG_NOSIGNAL)
            return
        with os.fdopen(os.memfd_create("baton-task"), "w+b") as file:
            file.write(message)
            file.seek(0)
            socket.send_fds(self._socket, [b"\0"], [file.fileno()], socket.MSG_NOSIGNAL)

    def close(self) -> None:
        """Tells the worker to end, even though forked children have this descriptor too."""
        self._unsent.clear()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        self._socket.close()
        self.far_end.close()


class TaskReceiver:
    """The worker's end."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        end.setblocking(True)
        end.set_inheritable(False)
        self._received: deque[bytes] = deque()
        self.has_ended = False

    def receive(self) -> bytes | None:
        """Waits for the next message. After the trainer's close it is None, whatever is left."""
        if not (self._received or self.has_ended):
            self._receive_one(0)
        return None if self.check_for_end() else self._received.popleft()

    def check_for_end(self) -> bool:
        try:
            while not self.has_ended:
                self._receive_one(socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        return True

    def _receive_one(self, flags: int) -> None:
        message, ancillary, _, _ = self._socket.recvmsg(MAX_INLINE_BYTES, _ONE_DESCRIPTOR, flags)
        if ancillary:
            with os.fdopen(memoryview(ancillary[0][2]).cast("i")[0], "rb") as file:
                message = file.read()
        self._received.append(message)
        self.has_ended = not message
