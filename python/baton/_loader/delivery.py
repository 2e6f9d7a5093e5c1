"""Turns a worker's job into the batch that the program gets: on the CPU, pinned, or on a GPU.

Each kind of delivery has two steps. `start` may run some batches ahead, and returns the function
that finishes the batch when the program asks for it.
"""

from __future__ import annotations

import io
import os
import pickle
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeAlias

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data._utils.pin_memory import pin_memory

from baton import _core
from baton._core import LARGE_BYTES, Delivery, Reader
from baton._loader.stats import LoaderStats
from baton._values.payload import read
from baton.errors import NoDevice, OutOfMemory

Finish: TypeAlias = Callable[[], Any]

MAX_KEPT_VIEWS = 32
"""In a process. Each keeps a slot and its channel's descriptors, so later batches are copied."""
STAGING_BYTES = 256 << 20
"""A loader has two staging buffers on the GPU, or as many as fit in this."""

_viewed: set[_core.Consumer] = set()
"""The consumers, open or closed, of whose slots the program may have views."""
os.register_at_fork(after_in_child=_viewed.clear)


def _unpack(job: _core.Job, delivery: Delivery) -> Any:
    try:
        return read(Reader(job, delivery))
    finally:
        job.release()


class CpuDelivery:
    """Large tensors view the slot, as PyTorch's view its shared memory. The rest are copied."""

    ahead = 0
    gpu = ""
    """The GPU for which the channel's memory is pinned."""

    def start(self, job: _core.Job, consumer: _core.Consumer) -> Finish:
        delivery = Delivery.COPIES
        if job.capacity >= LARGE_BYTES:
            kept = {each: each.viewed for each in tuple(_viewed)}
            _viewed.difference_update(each for each in kept if not kept[each])
            if sum(kept.values()) < MAX_KEPT_VIEWS:
                _viewed.add(consumer)
                delivery = Delivery.LARGE_VIEWS
        return lambda: _unpack(job, delivery)

    def close(self) -> None:
        """Ends any threads."""


class PinnedDelivery(CpuDelivery):
    """Copies into PyTorch's own pinned memory, which it guards during non-blocking uploads."""

    ahead = 2

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Any] | None] = queue.SimpleQueue()
        self._threads = 0

    def start(self, job: _core.Job, consumer: _core.Consumer) -> Finish:
        unpack = super().start(job, consumer)
        if job.capacity < LARGE_BYTES:
            return lambda: pin_memory(unpack())
        if self._threads < self.ahead:
            device = torch.accelerator.current_device_index()
            threading.Thread(target=self._pin, args=(device,), daemon=True).start()
            self._threads += 1
        pinned: Future[Any] = Future()
        self._jobs.put((pinned, unpack()))
        return pinned.result

    def _pin(self, device: int) -> None:
        torch.set_num_threads(1)
        torch.accelerator.set_device_index(device)
        while job := self._jobs.get():
            try:
                job[0].set_result(pin_memory(job[1]))
            except BaseException as error:
                job[0].set_exception(error)
            del job

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)


class GpuDelivery:
    """Uploads from the pinned slot to a staging buffer, on a stream of Baton's own.

    The batch is then copied out on the current stream. So its tensors are PyTorch's own, and no
    other stream has ever touched them. A small batch is copied straight from its slot instead.
    """

    ahead = 1

    def __init__(self, device: int, stats: LoaderStats) -> None:
        self._device = device
        self._stats = stats
        self._used: deque[_core.Region] = deque()
        """The buffers of delivered batches, oldest first, which the GPU may have yet to read."""
        self._used_bytes = 0

    @property
    def gpu(self) -> str:
        return str(gpu_named(self._device)["uuid"])

    def start(self, job: _core.Job, consumer: _core.Consumer) -> Finish:
        if job.capacity < LARGE_BYTES:
            return lambda: _unpack(job, Delivery.UPLOADS)
        try:
            buffer = self._take_buffer(job.capacity)
        except OutOfMemory:  # PyTorch's cache may have it all.
            consumer.flush()
            return lambda: _unpack(job, Delivery.UPLOADS)
        main, host = job._regions()
        reader = Reader(job.user_bytes, (buffer, host), Delivery.UPLOADS, buffer)
        buffer.copy_in(main)
        job.release()

        def finish() -> Any:
            self._used.append(buffer)
            self._used_bytes += buffer.nbytes
            # The worker then finds its memory free for its next task, and so needs no more.
            buffer.wait_until_idle()
            return read(reader)

        return finish

    def _take_buffer(self, nbytes: int) -> _core.Region:
        """If the program has run far ahead of the GPU, this waits until an earlier step starts."""
        used = self._used
        while used and (used[0].is_idle() or self._used_bytes + 2 * nbytes > STAGING_BYTES):
            buffer = used.popleft()
            self._used_bytes -= buffer.nbytes
            began = time.perf_counter()
            buffer.wait_until_idle()
            self._stats.training_seconds += time.perf_counter() - began
            if nbytes <= buffer.nbytes <= 4 * nbytes:
                return buffer
        return _core.Region(nbytes + nbytes // 8, self._device)

    def close(self) -> None:
        self._used.clear()


def gpu_named(device: int) -> dict[str, Any]:
    gpus = _core.gpus()
    if device >= len(gpus):
        raise NoDevice(f"there is no GPU {device}; this process sees {len(gpus)}")
    return gpus[device]


class _UploadingPickler(pickle.Pickler):
    device: int
    moved: dict[int, tuple[Any, Any]]
    """By the id of each tensor, its copy, and itself so that the id is not reused."""

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, torch.Tensor | PackedSequence):
            return None
        if id(value) not in self.moved:
            # The dataset may reuse pinned memory of its own as soon as this returns.
            self.moved[id(value)] = value.to(self.device, non_blocking=not value.is_pinned()), value
        return id(value)


class _UploadUnpickler(pickle.Unpickler):
    moved: dict[int, tuple[Any, Any]]

    def persistent_load(self, key: int) -> Any:
        return self.moved[key][0]


def upload(batch: Any, device: int) -> Any:
    """Moves a batch that this process made. Pickling finds its tensors, as it does a worker's."""
    stream = io.BytesIO()
    pickler = _UploadingPickler(stream, 5)
    pickler.device, pickler.moved = device, {}
    pickler.dump(batch)
    stream.seek(0)
    unpickler = _UploadUnpickler(stream)
    unpickler.moved = pickler.moved
    return unpickler.load()
