"""A worker process, which runs PyTorch's worker loop on stand-ins for its queues."""

from __future__ import annotations

import enum
import gc
import pickle
import random
import reprlib
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch._utils import ExceptionWrapper
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import default_collate

from baton import _core
from baton._lifetime import ATTACH_SECONDS
from baton._loader.collate import Arena, avoid_shared_memory, batch_bytes
from baton._loader.messages import (
    POLL_SECONDS,
    Answer,
    TaskReceiver,
    asks_for_batch,
    decode,
    make_tag,
)
from baton._values.payload import Payload, make_room
from baton.errors import Closed, OwnerLost

CHECKPOINT_SECONDS = 0.1
"""How often a worker saves its random state, and so how much work its replacement repeats."""


class Role(enum.Enum):
    """Marks an argument of the worker loop that the worker replaces."""

    LINK = enum.auto()


class Setup(NamedTuple):
    channel: str
    trainer_pid: int
    number: int
    tasks: socket.socket
    is_replaceable: bool
    random_state: bytes | None
    """Where the worker that this one replaces had got to."""
    last_repeated: int
    """The serial number of the last task that an earlier worker was given too."""


def _save_random_state() -> bytes:
    numpy = sys.modules.get("numpy")
    states = random.getstate(), torch.get_rng_state(), numpy and numpy.random.get_state(False)
    return pickle.dumps(states)


def _restore_random_state(saved: bytes) -> None:
    python_state, torch_state, numpy_state = pickle.loads(saved)
    random.setstate(python_state)
    torch.set_rng_state(torch_state)
    if numpy_state:
        sys.modules["numpy"].random.set_state(numpy_state)


class _TracedIndices(list[Any]):
    """A batch's indices, which report each one as the dataset takes it."""

    report: Callable[[str], None]

    def __iter__(self) -> Iterator[Any]:
        for index in super().__iter__():
            self.report(_describe(index))
            yield index
        self.report(_describe(self[:]))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """The dataset may put them into its batch."""
        return list, (self[:],)


def _describe(index: object) -> str:
    shortened = reprlib.Repr()
    shortened.maxlist = 1024
    return f"{'the batch of samples' if type(index) is list else 'sample'} {shortened.repr(index)}"


def _rebuild_packed(data: Any, batch_sizes: list[int], *indices: Any) -> PackedSequence:
    return PackedSequence(data, torch.tensor(batch_sizes, device="cpu"), *indices)


def _reduce_packed(packed: PackedSequence) -> tuple[Any, ...]:
    """PyTorch requires `batch_sizes` on the CPU, so they must not travel as a tensor."""
    return _rebuild_packed, (packed.data, packed.batch_sizes.tolist(), *packed[2:])


class TrainerLink:
    """Is the worker loop's index queue, its data queue and its event for the end."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._tasks = TaskReceiver(setup.tasks)
        self._producer = _core.Producer.attach(setup.channel, timeout=ATTACH_SECONDS)
        self._random_state = setup.random_state
        self._serial = 0
        self._slot: _core.Slot | None = None
        """The slot that the present batch was collated into."""
        self._next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS

    def get(self, timeout: float) -> Any:
        """Waits for a task with no limit, as this process ends with the trainer in any case."""
        if (message := self._tasks.receive()) is None:
            return None
        self._serial, task = decode(message)
        # By now the loop has seeded the generators and called `worker_init_fn`.
        if self._random_state:
            _restore_random_state(self._random_state)
            self._random_state = None
        if self._serial <= self._setup.last_repeated and asks_for_batch(task):
            return task[0], self._traced(task[1])
        return task

    def _traced(self, index: Any) -> Any:
        def report(culprit: str) -> None:
            self._send_bytes(Answer.PROGRESS, culprit.encode(errors="replace"))

        report(_describe(index))
        if type(index) is not list:
            return index
        traced = _TracedIndices(index)
        traced.report = report
        return traced

    def collate(self, samples: Any) -> Any:
        """Does what `default_collate` does, straight into a slot."""
        if not (type(samples) is list and samples):
            return default_collate(samples)
        if not (nbytes := batch_bytes(samples[0], len(samples))):
            return default_collate(samples)
        self._slot = self._acquire(nbytes, 0)
        return Arena(self._slot._regions()[0]).collate(samples)

    def put(self, result: tuple[object, object]) -> None:
        try:
            self._send_result(result[1])
        except (Closed, OwnerLost):
            raise
        except Exception:
            where = f"while DataLoader worker process {self._setup.number} sent a batch"
            self._send_result(ExceptionWrapper(where=where))
        if self._setup.is_replaceable and time.monotonic() >= self._next_checkpoint:
            self._send_bytes(Answer.RANDOM_STATE, _save_random_state())
            self._next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS

    def _send_result(self, value: object) -> None:
        slot, self._slot = self._slot, None
        payload = Payload(value, None)
        if not (slot and (note := payload.note_in_place(slot._regions()))):
            slot = self._acquire(payload.nbytes, payload.host_nbytes)
            payload.write(slot._regions())
            note = payload.note
        self._submit(slot, Answer.RESULT, note)

    def _send_bytes(self, kind: Answer, data: bytes) -> None:
        self._submit(self._acquire(0, 0), kind, data)

    def _acquire(self, nbytes: int, host_nbytes: int) -> _core.Slot:
        while (slot := self._producer._acquire_quietly(POLL_SECONDS)) is None:
            if self._tasks.check_for_end():
                raise Closed("the trainer wants no more batches")
        make_room(slot, nbytes, host_nbytes, None)
        return slot

    def _submit(self, slot: _core.Slot, kind: Answer, note: bytes) -> None:
        slot.tag = make_tag(self._setup.number, self._serial, kind)
        slot.user_bytes = note
        slot.submit()

    def is_set(self) -> bool:
        return self._tasks.has_ended

    def cancel_join_thread(self) -> None:
        """Does nothing, as there is no feeder thread."""

    def close(self) -> None:
        self._producer._leave()


def work(setup: Setup, loop: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    _core.exit_with(setup.trainer_pid)
    _core.keep_freed_memory()
    # A collection would copy every page of inherited objects, and run the trainer's finalizers.
    gc.freeze()
    avoid_shared_memory()
    ForkingPickler.register(PackedSequence, _reduce_packed)
    with suppress(Closed, OwnerLost, KeyboardInterrupt):
        link = TrainerLink(setup)
        own = {id(Role.LINK): link, id(default_collate): link.collate}
        loop(*(own.get(id(argument), argument) for argument in arguments))
