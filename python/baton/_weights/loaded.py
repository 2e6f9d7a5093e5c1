"""Shared weights as a state dict, in which each version has arrays of its own."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

from baton import _core
from baton._frameworks import HOST
from baton._values.adapter import Delivery
from baton._values.ndarray_adapters import CUPY, NUMPY
from baton._values.payload import unpack
from baton._values.torch_adapter import TORCH
from baton._weights.follower import Follower
from baton._weights.note import Note

PRIVATE_BYTES = 64 << 10
"""On a GPU, a smaller tensor is copied. It may be a buffer, which a module writes to."""


class Weights(Follower, dict[str, Any]):
    """A state dict whose arrays are views of shared weights. Call `load` to get one.

    A version stays in memory while any of its arrays is alive.
    """

    def __init__(
        self, name: str, timeout: float | None, socket: str | os.PathLike[str] | None
    ) -> None:
        super().__init__()
        self._next: _core.WeightsVersion | None = None
        self._fill(self._follow(name, socket, timeout))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict."""
        return dict, (dict(self),)

    def refresh(self, timeout: float | None = 0) -> bool:
        """Replaces the entries with those of the newest version, and returns whether it was new.

        It blocks for up to `timeout` seconds for a new version: by default not at all, and with
        None for ever. That version may come from a later publisher of the same name. Arrays that
        you took from the dict earlier still show their own version.
        """
        with self._refreshing:
            # A version that an exception kept from being unpacked is tried again.
            self._next = self._reader.receive(0 if self._next else timeout) or self._next
            if self._next is None:
                return False
            self._fill(self._next)
            self._next = None
            return True

    def _fill(self, version: _core.WeightsVersion) -> None:
        entries, metadata = TORCH.outside_inference_mode(_unpack, version)
        self.clear()
        self.update(entries)
        self.version = version.number
        vars(self).pop("_metadata", None)
        if metadata is not None:
            self._metadata = metadata


def _unpack(version: _core.WeightsVersion) -> tuple[dict[str, Any], object]:
    """Returns the entries and the `_metadata`."""
    tensors, region = version.tensors(), version.region()
    if note := Note.from_bytes(version.note):
        frameworks = note.frameworks
        packed = region.part(region.nbytes - note.rest_bytes, note.rest_bytes)
        regions = packed, _core.Region(0, HOST)
        others, metadata = unpack(note.rest, regions, Delivery.ALL_VIEWS, version)[0]
    else:
        frameworks = dict.fromkeys(tensors, _usual_framework(version.device))
        others, metadata = {}, None
    entries: dict[str, Any] = {}
    tied: dict[object, Any] = {}
    for key, framework in frameworks.items():
        if framework is None:
            entries[key] = others[key]
            continue
        tensor = tensors[key]
        place = framework, tensor.address, tensor.dtype, tensor.shape, tensor.strides
        if place not in tied:
            tied[place] = _array(tensor, framework, region)
        entries[key] = tied[place]
    if version.device != HOST:
        # So that the private copies are ready on any stream, as the views are.
        for adapter in (TORCH, CUPY):
            if adapter.name in frameworks.values():
                _core.Completion(version.device, adapter.current_stream(version.device)).wait()
    return entries, metadata


def _usual_framework(device: int) -> str:
    if importlib.util.find_spec("torch"):
        return "torch"
    return "numpy" if device == HOST else "cupy"


def _array(tensor: _core.Tensor, framework: str, region: _core.Region) -> Any:
    """A view of the tensor, or a copy if it is small or the framework cannot use its device."""
    if tensor.device == HOST:
        if framework == "cupy":
            return CUPY.module.asarray(tensor.numpy())
        return getattr(tensor, framework)()
    if framework == "numpy":
        array = NUMPY.module.empty(tensor.shape, tensor.dtype)
        offset = tensor.address - region.view(0, "uint8", [0]).address
        region.copy_out(offset, tensor.nbytes, _core.address_of(array), HOST, None)
        return array
    array = getattr(tensor, framework)()
    if tensor.nbytes >= PRIVATE_BYTES or framework == "jax":
        return array
    if framework == "torch":
        return array.clone()
    with array.device:  # CuPy copies to the current one.
        return array.copy()


def load(
    name: str, timeout: float | None = None, *, socket: str | os.PathLike[str] | None = None
) -> Weights:
    """Returns the newest weights that were shared under `name`, mapped with no copy.

    It blocks until they have been published. No write to the arrays reaches another reader. On the
    host it copies the page. On a GPU it faults, except in an array below 64 KiB, which is a copy.

    Args:
        name: The name that was given to `share`.
        timeout: How many seconds to wait for the first version. None means no limit.
        socket: The owner's socket, for a reader with another user or `/dev/shm`.

    Raises:
        Timeout: No weights were published in time.
        ChannelFull: The weights already have 256 readers.
    """
    return Weights(name, timeout, socket)
