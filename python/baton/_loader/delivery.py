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
from functools import cache
from typing import Any, TypeAlias

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data._utils.pin_memory import pin_memory

from baton import _core
from baton._core import LARGE_BYTES, Delivery, Reader
from baton._loader.stats import LoaderStats
from baton._values.payload import read
from baton._values.torch_adapter import TORCH
from baton.errors import NoDevice

Finish: TypeAlias = Callable[[], Any]

MAX_KEPT_VIEWS = 32
"""In a process. Each keeps a slot and its channel's descriptors, so later batches are copied."""
MARK_BYTES = 64 << 20
MAX_MARKS = 2
"""The program may run this many marks ahead of the GPU, which bounds the memory of its batches."""

_viewed: set[_core.Consumer] = set()
"""The consumers, open or closed, of whose slots the program may have views."""
os.register_at_fork(after_in_child=_viewed.clear)


def _unpack(job: _core.Job, delivery: Delivery) -> tuple[Any, Reader]:
    try:
        reader = Reader(job, delivery)
        # A batch that is made ahead under inference mode could not be trained on.
        return TORCH.outside_inference_mode(read, reader), reader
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
        batch = _unpack(job, delivery)[0]
        return lambda: batch

    def close(self) -> None:
        """Ends any threads."""


class PinnedDelivery(CpuDelivery):
    """Copies into PyTorch's own pinned memory, which it guards during non-blocking uploads."""

    ahead = 2

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Any] | None] = queue.SimpleQueue()
        self._threads = 0

    def start(self, job: _core.Job, consumer: _core.Consumer) -> Finish:
        is_large = job.capacity >= LARGE_BYTES
        batch = super().start(job, consumer)()
        if not is_large:
            return lambda: pin_memory(batch)
        if self._threads < self.ahead:
            device = torch.accelerator.current_device_index()
            threading.Thread(target=self._pin, args=(device,), daemon=True).start()
            self._threads += 1
        pinned: Future[Any] = Future()
        self._jobs.put((pinned, batch))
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


@cache
def _upload_stream(device: int) -> Any:
    """One for the process, as PyTorch reuses freed memory only on the stream that allocated it."""
    return torch.cuda.ExternalStream(_core.side_stream(device), device)


class GpuDelivery:
    """Uploads from the pinned slot on a stream of its own. The slot's fence covers the copy."""

    ahead = 2

    def __init__(self, device: int, stats: LoaderStats) -> None:
        self._device = device
        self._stats = stats
        self._unmarked_bytes = 0
        self._marks: deque[tuple[Any, Any]] = deque()
        """The end of an upload, and the end of all steps before that batch."""

    @property
    def gpu(self) -> str:
        return str(gpu_named(self._device)["uuid"])

    def start(self, job: _core.Job, consumer: _core.Consumer) -> Finish:
        nbytes = job.capacity
        stream = _upload_stream(self._device)
        with torch.cuda.stream(stream):
            batch, reader = _unpack(job, Delivery.UPLOADS)
        uploaded = stream.record_event()
        copies = reader.on_gpu

        def finish() -> Any:
            current = torch.cuda.current_stream(self._device)
            uploaded.wait(current)
            for adapter, array, device, _ in copies:
                adapter.share(array, device)
            self._unmarked_bytes += nbytes
            if self._unmarked_bytes >= MARK_BYTES:
                self._keep_pace(uploaded, current.record_event())
            return batch

        return finish

    def _keep_pace(self, uploaded: Any, stepped: Any) -> None:
        self._unmarked_bytes = 0
        self._marks.append((uploaded, stepped))
        if len(self._marks) > MAX_MARKS:
            uploaded, stepped = self._marks.popleft()
            uploaded.synchronize()
            began = time.perf_counter()
            stepped.synchronize()
            self._stats.training_seconds += time.perf_counter() - began

    def close(self) -> None:
        self._marks.clear()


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
