"""Keeps a dataset that is pickled for a new worker from filling /dev/shm."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import rebuild_storage_fd, reduce_storage


class DatasetSharing:
    """PyTorch moves each tensor to /dev/shm. One that would fill half of it is copied instead."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], Any] = {}
        """By the original's address and size, so that workers which start together share one."""

    @contextmanager
    def while_pickling(self) -> Iterator[None]:
        ForkingPickler.register(torch.UntypedStorage, self._reduce)
        try:
            yield
        finally:
            ForkingPickler.register(torch.UntypedStorage, reduce_storage)

    def forget_copies(self) -> None:
        self._copies.clear()

    def _reduce(self, storage: torch.UntypedStorage) -> Any:
        nbytes, address = storage.nbytes(), storage.data_ptr()
        if storage.device.type != "cpu" or storage.is_shared() or not nbytes:
            return reduce_storage(storage)
        copy = self._copies.get((address, nbytes))
        if copy is None:
            room = shutil.disk_usage("/dev/shm")
            if room.used + nbytes < room.total / 2:
                return reduce_storage(storage)
            with os.fdopen(os.memfd_create("baton-dataset"), "wb") as file:
                file.truncate(nbytes)
                copy = torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), nbytes)
            self._copies[address, nbytes] = copy.copy_(storage)
        # As a descriptor, whatever the program's sharing strategy.
        return rebuild_storage_fd, (type(copy), DupFd(copy._get_shared_fd()), nbytes)
