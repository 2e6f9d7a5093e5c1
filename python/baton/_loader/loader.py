"""A stand-in for torch.utils.data.DataLoader that can deliver its batches on a GPU."""

from __future__ import annotations

import dataclasses
import queue
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import Dataset, dataloader
from torch.utils.data._utils import signal_handling

from baton._frameworks import HOST, parse_device
from baton._loader.delivery import CpuDelivery, GpuDelivery, PinnedDelivery, gpu_named, upload
from baton._loader.stats import LoaderStats
from baton._loader.transport import Transport

T_co = TypeVar("T_co", covariant=True)


def _copy_of(loader: DataLoader[Any]) -> Any:
    """For PyTorch's iterator to read. `copy.copy` fails on a subclass with a `__getattr__`."""
    view = object.__new__(type(loader))
    vars(view).update(vars(loader))
    return view


class _Timed:
    """Adds an iterator's time to its loader's statistics."""

    _stats: LoaderStats
    _num_yielded: int
    _returned_at = 0.0

    def __next__(self) -> Any:
        stats, began = self._stats, time.perf_counter()
        is_first = self._num_yielded == 0
        if not is_first:
            stats.training_seconds += began - self._returned_at
        waited, trained = stats.waiting_seconds, stats.training_seconds
        try:
            batch = super().__next__()  # type: ignore[misc]
            stats.batches += 1
            return batch
        finally:
            self._returned_at = time.perf_counter()
            spent = self._returned_at - began - (stats.training_seconds - trained)
            if is_first:
                stats.waiting_seconds = waited
                stats.starting_seconds += spent
            else:
                stats.uploading_seconds += spent - (stats.waiting_seconds - waited)


class _LocalIterator(_Timed, dataloader._SingleProcessDataLoaderIter):  # type: ignore[misc]
    def __init__(self, loader: DataLoader[Any], device: int) -> None:
        self._stats = loader._stats
        self._device = device
        view = _copy_of(loader)
        view.pin_memory = loader.pin_memory and device == HOST
        super().__init__(view)

    def _next_data(self) -> Any:
        began = time.perf_counter()
        try:
            batch = super()._next_data()
        finally:
            self._stats.waiting_seconds += time.perf_counter() - began
        return batch if self._device == HOST else upload(batch, self._device)


class _WorkerIterator(_Timed, dataloader._MultiProcessingDataLoaderIter):  # type: ignore[misc]
    transport: Transport | None = None

    def __init__(self, loader: DataLoader[Any], device: int) -> None:
        self._stats = loader._stats
        view = _copy_of(loader)
        delivery: CpuDelivery | GpuDelivery = CpuDelivery()
        if device != HOST:
            delivery, view.pin_memory = GpuDelivery(device, self._stats), False
        elif loader.pin_memory and torch.accelerator.is_available():
            delivery, view.pin_memory = PinnedDelivery(), False
        view.multiprocessing_context = self.transport = Transport(loader, delivery, self._stats)
        try:
            super().__init__(view)
        except BaseException:
            self._shutdown_workers()
            raise

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        if first_iter:
            # PyTorch's handler for SIGCHLD would raise an error when a worker dies.
            signal_handling._remove_worker_pids(id(self))
        super()._reset(loader, first_iter)

    def _try_get_data(self, timeout: float = 5) -> tuple[bool, Any]:
        """PyTorch's own would go on to look for dead workers."""
        try:
            return True, self._data_queue.get(timeout)
        except queue.Empty:
            return False, None

    def _shutdown_workers(self) -> None:
        if self.transport:
            self.transport.close()

    def __next__(self) -> Any:
        try:
            return super().__next__()
        except BaseException:
            if self.transport and self.transport.is_broken:
                self._shutdown_workers()
            raise


class DataLoader(dataloader.DataLoader[T_co]):  # type: ignore[misc]
    """A `torch.utils.data.DataLoader` that gives the same batches sooner, and survives its workers.

    For the same seed it gives the same batches in the same order as PyTorch's, random augmentations
    included. A worker that dies is replaced, with a `RuntimeWarning`. Iterating blocks until each
    batch has been loaded. It raises what the dataset raised, or `WorkerLost` if a sample keeps
    killing its worker or a worker of an `IterableDataset` dies.
    """

    def __init__(
        self, dataset: Dataset[T_co], *args: Any, device: object = None, **kwargs: Any
    ) -> None:
        """Creates the loader. No worker starts until you iterate over it.

        Args:
            dataset: A map-style or iterable dataset.
            *args: PyTorch's arguments, with the same meanings.
            device: With "cuda" (the GPU that is current when the workers start) or "cuda:N", every
                tensor of a batch arrives on that GPU, ready on the current stream. With None or
                "cpu", batches stay on the CPU, and are pinned if `pin_memory` is set.
            **kwargs: PyTorch's keyword arguments, with the same meanings.

        Raises:
            InvalidArgument: `device` names neither the CPU nor a CUDA GPU.
            ValueError: PyTorch does not accept the other arguments.
        """
        # Lightning reads the public one to make the loader anew. A subclass may have its own.
        self._target = device
        self.__dict__.setdefault("device", device)
        self._ordinal()
        self._stats = LoaderStats()
        super().__init__(dataset, *args, **kwargs)

    def _ordinal(self) -> int:
        return HOST if self._target is None else parse_device(self._target)

    def _get_iterator(self) -> Iterator[Any]:
        if (device := self._ordinal()) != HOST:
            gpu_named(device)
        if self.num_workers == 0:
            return _LocalIterator(self, device)
        self.check_worker_number_rationality()
        return _WorkerIterator(self, device)

    def __iter__(self) -> Iterator[Any]:
        stats, began = self._stats, time.perf_counter()
        waited = stats.waiting_seconds
        persistent: _WorkerIterator | None = self._iterator
        if persistent is not None and not (
            persistent.transport and persistent.transport.is_usable()
        ):
            persistent._shutdown_workers()
            self._iterator: _WorkerIterator | None = None
        try:
            return super().__iter__()  # type: ignore[no-any-return]
        finally:
            stats.waiting_seconds = waited
            stats.starting_seconds += time.perf_counter() - began

    def stats(self) -> LoaderStats:
        """Returns where the time has gone, over all epochs so far. It does not block."""
        return dataclasses.replace(self._stats)
