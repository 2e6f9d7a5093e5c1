"""Runs PyTorch's default collation so that its tensors are made in a slot, not in /dev/shm."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as rules

from baton import _core
from baton._values.payload import padded
from baton._values.torch_adapter import TORCH

NUMBER_BYTES = 16
"""The largest element type, complex128."""
LARGE_ROW_BYTES = 64 << 10
LARGE_BATCH_BYTES = 4 << 20


def batch_bytes(sample: Any, count: int) -> int:
    """Returns how much room the default collation needs for `count` samples like this one."""
    if isinstance(sample, torch.Tensor):
        return padded(sample.nbytes * count) if _is_plain(sample) else 0
    if isinstance(sample, int | float):
        return padded(NUMBER_BYTES * count)
    if isinstance(sample, str | bytes):
        return 0
    if isinstance(sample, Mapping):
        return sum(batch_bytes(sample[key], count) for key in sample)
    if isinstance(sample, Sequence):
        return sum(batch_bytes(part, count) for part in sample)
    numpy = sys.modules.get("numpy")
    is_array = numpy and isinstance(sample, numpy.ndarray | numpy.generic)
    return padded(sample.nbytes * count) if is_array else 0


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_cpu and _is_dense(tensor)


def _stack_into(out: torch.Tensor, batch: Sequence[torch.Tensor]) -> torch.Tensor:
    """One core cannot fill the memory's bus, so a large batch also takes cores that are spare."""
    first = batch[0]
    is_large = first.nbytes >= LARGE_ROW_BYTES and out.nbytes >= LARGE_BATCH_BYTES
    if not (is_large and all(_is_row_like(first, sample) for sample in batch)):
        return torch.stack(batch, out=out)
    rows = [sample.data_ptr() for sample in batch]
    _core.stack_rows(out.data_ptr(), rows, first.nbytes, get_worker_info().num_workers)
    return out


def _is_row_like(first: torch.Tensor, sample: torch.Tensor) -> bool:
    """Whether stacking the sample is just a copy of its bytes."""
    return (
        _is_plain(sample)
        and (sample.dtype, sample.shape) == (first.dtype, first.shape)
        and sample.is_contiguous()
        and not sample.requires_grad
        and TORCH.describe(sample) is not None
    )


def _stack_privately(batch: Sequence[torch.Tensor], **options: Any) -> Any:
    """As PyTorch's rule does in a worker, gives a row-major stack of the first sample's type."""
    first = batch[0]
    if not _is_dense(first):
        return rules.collate_tensor_fn(batch, **options)
    return torch.stack(batch, out=first.new_empty((len(batch), *first.shape)))


def avoid_shared_memory() -> None:
    """Changes this process's rule for tensors, for a `collate_fn` that calls `default_collate`."""
    if rules.default_collate_fn_map[torch.Tensor] is rules.collate_tensor_fn:
        rules.default_collate_fn_map[torch.Tensor] = _stack_privately


class Arena:
    """Hands out the memory of a region as tensors, and private memory once that is used up."""

    def __init__(self, region: _core.Region) -> None:
        self._room = region.nbytes
        self._bytes = region.view(0, "uint8", (self._room,)).torch()
        self._used = 0

    def collate(self, samples: list[Any]) -> Any:
        own = {kind: self._in_arena(rule) for kind, rule in rules.default_collate_fn_map.items()}
        return rules.collate(samples, collate_fn_map=own)

    def _in_arena(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        if rule is _stack_privately:
            return self._stack
        if rule in (rules.collate_int_fn, rules.collate_float_fn, rules.collate_numpy_scalar_fn):
            return lambda batch, **options: self._copy(rule(batch, **options))
        if rule == rules.collate_numpy_array_fn:
            return rule
        # A program's own rule might keep what it collates, and with it the slot.
        return lambda batch, **_: rule(batch, collate_fn_map=rules.default_collate_fn_map)

    def _take(self, nbytes: int, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor | None:
        start = self._used
        if not 0 < nbytes <= self._room - start:
            return None
        self._used += padded(nbytes)
        return self._bytes[start : start + nbytes].view(dtype).view(shape)

    def _stack(self, batch: Sequence[torch.Tensor], **options: Any) -> Any:
        first, count = batch[0], len(batch)
        if _is_plain(first):
            out = self._take(first.nbytes * count, first.dtype, (count, *first.shape))
            if out is not None:
                return _stack_into(out, batch)
        return _stack_privately(batch, **options)

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        out = self._take(tensor.nbytes, tensor.dtype, tensor.shape) if tensor.is_cpu else None
        return tensor if out is None else out.copy_(tensor)
