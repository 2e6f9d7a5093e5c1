"""Datasets whose samples show every source of randomness, and a comparison of batches."""

import dataclasses
import os
import random
import signal
import time
from collections import namedtuple
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_sequence
from torch.utils.data import IterableDataset, default_collate, get_worker_info

Pair = namedtuple("Pair", "left right")
OFFSET = 0
"""Set by `worker_init_fn`."""


@dataclasses.dataclass
class Padded:
    tokens: torch.Tensor
    lengths: np.ndarray
    packed: PackedSequence


def draws():
    info = get_worker_info()
    worker = (info.id, info.num_workers, info.seed % 1000) if info else (-1, 0, 0)
    return [random.random(), np.random.rand(), torch.rand(()).item(), OFFSET, *worker]


SAMPLES = {
    "tensor": lambda i: torch.tensor([i, *draws()]),
    "large": lambda i: (torch.rand(70_000) + i, i),
    "dict": lambda i: {"x": np.array(draws()), "id": str(i), "y": {"z": np.float32(i), "t": i > 2}},
    "pair": lambda i: Pair(torch.rand(2, 3).t(), [i, draws(), b"raw", torch.empty(0)]),
    "types": lambda i: (torch.rand(3).bfloat16(), torch.tensor(i % 2 == 0), torch.rand(1) * 1j),
    "promoted": lambda i: torch.tensor([i], dtype=torch.int32 if i % 3 else torch.float64),
    "ragged": lambda i: torch.rand(1 + i // 7),
    "refused": lambda i: (torch.rand(1), None),
}


class Samples:
    def __init__(self, kind, length, fails_at=()):
        self.kind, self.length, self.fails_at = kind, length, fails_at

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if (index := int(index)) in self.fails_at:
            raise KeyError(f"no sample {index}")
        return SAMPLES[self.kind](index)


class BatchedSamples(Samples):
    def __getitems__(self, indices):
        return [self[index] for index in reversed(indices)]


class Stream(IterableDataset):
    """Each worker has a share of another length."""

    def __init__(self, *arguments):
        self.samples = Samples(*arguments)

    def __iter__(self):
        info = get_worker_info()
        return map(
            self.samples.__getitem__, range(0, len(self.samples), 1 + (info.id if info else 0))
        )


class LazySampler:
    """Draws from the global generator as it goes, so it shows how far ahead it is read."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __iter__(self):
        return (torch.randint(self.length, ()) for _ in range(self.length))


def set_offset(worker):
    global OFFSET
    OFFSET = worker + random.random()


def fail_to_start(worker):
    raise OSError(f"worker {worker} cannot start")


def mixed_up(samples):
    return {"batch": default_collate(samples), "weight": torch.rand(())}


def padded(samples):
    rows = [torch.arange(random.randrange(1, 9)) for _ in samples]
    lengths = np.array([len(row) for row in rows])
    return Padded(pad_sequence(rows), lengths, pack_sequence(rows, enforce_sorted=False))


def as_given(samples):
    return samples


def facts(batch, device="cpu"):
    """What must be equal in two batches, whose tensors must be on the device."""
    if isinstance(batch, torch.Tensor):
        assert batch.device.type == device
        values = batch.cpu().reshape(-1).contiguous().clone().view(torch.uint8).numpy().tobytes()
        return type(batch), batch.dtype, batch.shape, batch.is_contiguous(), hash(values)
    if isinstance(batch, np.ndarray):
        return batch.dtype, batch.tolist()
    if isinstance(batch, PackedSequence):
        return facts(batch.batch_sizes), facts([batch.data, *batch[2:]], device)
    if dataclasses.is_dataclass(batch):
        return type(batch), facts(vars(batch), device)
    if isinstance(batch, Mapping):
        return type(batch), [(key, facts(value, device)) for key, value in batch.items()]
    if isinstance(batch, list | tuple):
        return type(batch), [facts(part, device) for part in batch]
    return batch


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class Deadly(Samples):
    """Kills its process at some samples: once each if it has a folder to remember that in."""

    def __init__(self, length, at, folder=None, how=signal.SIGKILL, seconds=0):
        super().__init__("tensor", length)
        self.at, self.folder, self.how, self.seconds = at, folder, how, seconds

    def __getitem__(self, index):
        sample = super().__getitem__(index)
        time.sleep(self.seconds)
        if index in self.at and not (self.folder and Path(self.folder, str(index)).exists()):
            if self.folder:
                Path(self.folder, str(index)).touch()
            os.kill(os.getpid(), self.how)
        return sample


class Filled:
    """Sample i is `sizes[i]` bytes, each i modulo 251."""

    def __init__(self, sizes):
        self.sizes = sizes

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, index):
        return torch.full((self.sizes[index],), index % 251, dtype=torch.uint8), index


def is_intact(batch):
    data, indices = batch
    return bool((data == (indices % 251).to(torch.uint8)[:, None]).all())
