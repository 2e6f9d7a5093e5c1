"""Stacks requests into a batch, and splits the function's output into replies.

Tuples and dicts are structure, and are taken apart. Anything else is a leaf.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from baton.errors import InvalidArgument


class _ArrayForm(NamedTuple):
    home: str
    """"numpy", or a tensor's type of device."""
    dtype: object
    shape: tuple[int, ...]


def _holds_numbers(value: Any) -> bool:
    """Whether it is a NumPy value that a tensor can stand for, which a mask rules out."""
    return (
        isinstance(value, np.ndarray | np.generic)
        and value.dtype.kind in "biufc"
        and not isinstance(value, np.ma.MaskedArray)
    )


def _as_tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))


def form_of(request: Any) -> object:
    """Returns a value that is equal for requests that can be stacked together."""
    if _holds_numbers(request):
        return _ArrayForm("numpy", request.dtype, request.shape)
    if isinstance(request, torch.Tensor):
        return _ArrayForm(request.device.type, request.dtype, request.shape)
    if isinstance(request, Mapping):
        return dict, tuple(request), *map(form_of, request.values())
    if isinstance(request, tuple):
        return type(request), None, *map(form_of, request)
    return type(request)


def home_of(form: Any) -> str | None:
    """Returns where the first array of such a request lives, which is where its reply's will."""
    if isinstance(form, _ArrayForm):
        return form.home
    return next(filter(None, map(home_of, form[2:])), None) if isinstance(form, tuple) else None


def _rebuild(like: tuple[Any, ...], parts: Any) -> tuple[Any, ...]:
    return type(like)(*parts) if hasattr(like, "_fields") else tuple(parts)


def stack(requests: Sequence[Any], device: torch.device) -> Any:
    """Arrays and numbers become new tensors on the device, and other leaves become lists."""
    first = requests[0]
    if isinstance(first, Mapping):
        return {key: stack([each[key] for each in requests], device) for key in first}
    if isinstance(first, tuple):
        return _rebuild(first, (stack(parts, device) for parts in zip(*requests, strict=True)))
    if isinstance(first, int | float):
        dtype = torch.float64 if isinstance(first, float) else None
        return torch.tensor(requests, dtype=dtype, device=device)
    if not isinstance(form_of(first), _ArrayForm):
        return list(requests)
    like = first if isinstance(first, torch.Tensor) else _as_tensor(np.empty(0, first.dtype))
    if like.is_cuda:
        return torch.stack(requests).to(device)
    shape, pinned = (len(requests), *first.shape), device.type == "cuda"
    batch = torch.empty(shape, dtype=like.dtype, device="cpu", pin_memory=pinned)
    if like is first:
        torch.stack(requests, out=batch)
    else:
        np.stack(requests, out=batch.numpy())
    return batch.to(device, non_blocking=True)


def _require_rows(output: Any, count: int) -> None:
    shape = (len(output),) if isinstance(output, list) else None
    if isinstance(output, torch.Tensor | np.ndarray):
        shape = tuple(output.shape)
    if not shape or shape[0] != count:
        raise InvalidArgument(
            f"for a batch of {count} the server's function must return tensors or lists of that "
            f"length, or tuples or dicts of those, but it returned a {type(output).__name__}"
            + ("" if shape is None else f" of shape {shape}")
        )


def _bring_home(value: Any, home: str) -> Any:
    """Returns the value with all of its arrays turned into the request's kind."""
    if isinstance(value, torch.Tensor):
        if home == "numpy":
            return (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
        return value.detach() if value.device.type == home else value.detach().to(home)
    if isinstance(value, np.ndarray) and home != "numpy" and _holds_numbers(value):
        return _as_tensor(value).to(home)
    if type(value) is dict:
        return {key: _bring_home(part, home) for key, part in value.items()}
    if type(value) is list:
        return [_bring_home(part, home) for part in value]
    if isinstance(value, tuple):
        return _rebuild(value, (_bring_home(part, home) for part in value))
    return value


def split(output: Any, count: int, home: str) -> Sequence[Any]:
    """Returns each request's row of the output."""
    if output is None:
        return [None] * count
    if isinstance(output, Mapping):
        rows = split(tuple(output.values()), count, home)
        return [dict(zip(output, row, strict=True)) for row in rows]
    if isinstance(output, tuple):
        columns = [split(part, count, home) for part in output]
        return [_rebuild(output, (column[row] for column in columns)) for row in range(count)]
    _require_rows(output, count)
    return list(_bring_home(output, home))
