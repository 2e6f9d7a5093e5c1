"""The interface through which a framework's arrays travel outside the pickle of a value."""

from __future__ import annotations

import enum
import importlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeAlias

from baton import _core
from baton._frameworks import HOST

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


Regions: TypeAlias = tuple[_core.Region, _core.Region]
"""A slot's main memory, which is on the channel's device, and its memory on the host."""


class OnDevice(Protocol):
    """An endpoint or a lease. Asking one of a GPU channel for its device starts CUDA."""

    @property
    def device(self) -> int: ...


class Delivery(enum.Enum):
    """Whether unpacking gives copies of the arrays, or views of the slot."""

    COPIES = enum.auto()
    """Ordinary arrays, each on the device that it came from."""
    VIEWS = enum.auto()
    """Views, but for arrays that do not lie on the device that they came from."""
    ALL_VIEWS = enum.auto()
    """Views of every array whose framework can use the channel's device."""
    LARGE_VIEWS = enum.auto()
    """As VIEWS, but small arrays are copied, so that keeping one does not keep the slot."""
    UPLOADS = enum.auto()
    """As COPIES, but arrays whose framework can use the channel's GPU go there."""


LARGE_BYTES = 256 << 10


class Reader:
    """The state of one value's unpacking."""

    __slots__ = (
        "blocks",
        "channel_device",
        "delivery",
        "on_gpu",
        "places",
        "regions",
        "sender_device",
        "splits",
    )

    def __init__(
        self,
        regions: Regions,
        splits: bool,
        delivery: Delivery,
        channel_device: int,
        sender_device: int,
        places: list[Place],
    ) -> None:
        self.regions = regions
        self.splits = splits
        """Whether CPU arrays lie in the host region."""
        self.delivery = delivery
        self.channel_device = channel_device
        self.sender_device = sender_device
        """The channel's device, as the sending process numbers it."""
        self.places = places
        self.blocks: dict[tuple[int, int], Any] = {}
        """By offset and device of origin, the memory that several arrays share."""
        self.on_gpu: list[tuple[Adapter, Any, int, int]] = []
        """Each copy that a stream is making: its adapter, array, device and stream."""

    def destination(self, place: Place, any_device: bool) -> tuple[int, bool]:
        """Returns the device for an array, and whether it is delivered as a view.

        `any_device` says whether its framework has arrays both on the host and on GPUs.
        """
        came_from, delivery = place[5], self.delivery
        channel_device = HOST if self.splits and came_from == HOST else self.channel_device
        device = channel_device if came_from == self.sender_device != HOST else came_from
        if delivery is Delivery.COPIES:
            return device, False
        if delivery is Delivery.UPLOADS:
            return channel_device if any_device else device, False
        if delivery is Delivery.ALL_VIEWS and (
            any_device or HOST not in (came_from, channel_device)
        ):
            return channel_device, True
        is_small = delivery is Delivery.LARGE_VIEWS and place[1] < LARGE_BYTES
        return device, device == channel_device and not is_small

    def region_of(self, place: Place) -> _core.Region:
        return self.regions[self.splits and place[5] == HOST]

    def view(self, place: Place) -> _core.Tensor:
        """The array's block, as bytes."""
        return self.region_of(place).view(place[0], "uint8", (place[1],))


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
