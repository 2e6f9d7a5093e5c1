"""The datasets of the DataLoader benchmarks. Each is as long as a run needs, and lies in memory."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

ENDLESS = 1 << 30
IMAGE = 3, 224, 224


class Cycle:
    """Goes round its items, and labels each sample with its index."""

    def __init__(self, items: Sequence[Any], transform: Callable[[Any], Any] | None = None) -> None:
        self.items = list(items)
        self.transform = transform

    def __len__(self) -> int:
        return ENDLESS

    def __getitem__(self, index: int) -> tuple[Any, int]:
        item = self.items[index % len(self.items)]
        return self.transform(item) if self.transform else item, index


class Workload(NamedTuple):
    dataset: Cycle
    batch_size: int
    collate_fn: Callable[[Any], Any] | None = None


def float_images() -> Workload:
    return Workload(Cycle(torch.rand(509, *IMAGE)), 64)


def byte_images() -> Workload:
    return Workload(Cycle(torch.randint(256, (2039, *IMAGE), dtype=torch.uint8)), 64)


def tokens() -> Workload:
    return Workload(Cycle(torch.randint(50_000, (20_011, 1024))), 64)


def few_bytes() -> Workload:
    return Workload(Cycle(torch.rand(101, 2)), 1)


def pad(samples: list[tuple[torch.Tensor, int]]) -> list[torch.Tensor]:
    rows, indices = zip(*samples, strict=True)
    padded = pad_sequence(rows, batch_first=True)
    return [padded, (padded != 0).long(), torch.tensor(indices)]


def indices_only(samples: list[tuple[Any, int]]) -> list[torch.Tensor]:
    """Drops the samples, which leaves only the time that it takes to make them."""
    return [torch.tensor([index for _, index in samples])]


def padded_text() -> Workload:
    lengths = torch.randint(16, 513, (20_011,)).tolist()
    return Workload(Cycle([torch.randint(1, 50_000, (n,)) for n in lengths]), 32, pad)


def jpegs(width: int = 256, height: int = 256) -> Workload:
    """Smooth noise, with ImageNet's usual augmentation in the form that torchvision recommends."""
    from torchvision.io import decode_jpeg, encode_jpeg
    from torchvision.transforms import v2

    def encoded() -> Any:
        coarse = torch.randint(256, (3, height // 6, width // 6), dtype=torch.uint8)
        return encode_jpeg(v2.functional.resize(coarse, [height, width]), quality=90)

    steps = [
        decode_jpeg,
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True),
    ]
    return Workload(Cycle([encoded() for _ in range(61)], v2.Compose(steps)), 64)


def large_jpegs() -> Workload:
    return jpegs(500, 375)
