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


def form_of(request: Any) -> object:
    """Returns a value that is equal for requests that can be stacked together."""
    if isinstance(request, np.ndarray | np.number | np.bool_):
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
        return torch.tensor(requests, device=device)
    if not isinstance(form_of(first), _ArrayForm):
        return list(requests)
    rows = [torch.as_tensor(each) for each in requests]
    if rows[0].is_cuda or device.type == "cpu":
        return torch.stack(rows).to(device)
    shape = len(rows), *rows[0].shape
    pinned = torch.empty(shape, dtype=rows[0].dtype, device="cpu", pin_memory=True)
    return torch.stack(rows, out=pinned).to(device, non_blocking=True)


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
    if isinstance(output, torch.Tensor):
        output = output.detach() if home == "cuda" else output.detach().cpu()
        if home == "numpy":
            output = (output.float() if output.dtype is torch.bfloat16 else output).numpy(
                force=True
            )
    return list(output)
