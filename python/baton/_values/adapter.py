"""The interface through which a framework's arrays travel outside the pickle of a value."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeAlias

from baton import _core

Source: TypeAlias = tuple[int, int, int, Sequence[int], Sequence[int], int | None, bool]
"""An array for `_core.Packing`: its address, device, item size, shape, strides and stream, and
whether it keeps its layout."""
Place: TypeAlias = tuple[int, int, bool, int, list[int], int]
"""A packed array: its block's offset and size, whether it is alone there, its own offset and
strides in elements, and the device that it came from."""
Spec: TypeAlias = tuple[Any, ...]
"""Whatever else an adapter needs to rebuild an array, such as its type and shape."""
Described: TypeAlias = tuple[Source, Spec, object]
"""An array's Source and Spec, and an object that keeps its present memory alive."""
Delivery: TypeAlias = _core.Delivery
Reader: TypeAlias = _core.Reader
Regions: TypeAlias = tuple[_core.Region, _core.Region]
"""A slot's main memory, which is on the channel's device, and its memory on the host."""


class OnDevice(Protocol):
    """An endpoint or a lease. Asking one of a GPU channel for its device starts CUDA."""

    @property
    def device(self) -> int: ...


class Adapter:
    """Describes one framework's arrays for packing, and rebuilds them from a region."""

    name: ClassVar[str]

    @cached_property
    def module(self) -> Any:
        return importlib.import_module(self.name)

    def describe(self, value: Any) -> Described | None:
        """Describes a plain array that `build` can rebuild exactly; returns None for any other."""
        raise NotImplementedError

    def reduce(self, value: Any) -> Any:
        """How to pickle any other value of the framework."""
        return NotImplemented

    def protect(self, array: Any, device: int, stream: int) -> None:
        """Keeps the array's memory from reuse, even once freed, until the stream has read it."""

    def share(self, array: Any, device: int) -> None:
        """Tells the array's allocator that the current stream will use it too."""

    def current_stream(self, device: int) -> int:
        raise NotImplementedError

    def describe_new(self, shape: Sequence[int], dtype: Any) -> tuple[int, Spec]:
        """The item size and the spec of a row-major array that is yet to be made."""
        raise NotImplementedError

    def build(self, reader: Reader, place: Place, spec: Spec) -> Any:
        raise NotImplementedError
