"""Puts a Python value into a slot: its arrays as named tensors, and all else as a pickle."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from baton._frameworks import FRAMEWORKS, HOST, Array, as_array, framework_of
from baton.errors import InvalidArgument

if TYPE_CHECKING:
    from baton._core import Item, Tensor, WritableItem

ALIGNMENT = 256
NOTE_BYTES = 16 << 10
"""Room for a pickle beside the slot. A longer one goes into the slot."""
DESCRIPTION_BYTES = 128 << 10
DEFAULT_SLOT_BYTES = 16 << 20
SPILLED = "\0pickle"


class Label(NamedTuple):
    """Stands for an array in a pickle, as a plain tuple."""

    position: int
    framework: str
    device: int
    requires_grad: bool
    is_parameter: bool


def padded(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Parcel(pickle.Pickler):
    """A value, ready to be written. `present` are arrays that the slot has already, in order."""

    def __init__(self, value: object, present: Sequence[object] = ()) -> None:
        stream = io.BytesIO()
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []
        self._first = len(present)
        self._positions = {id(array): position for position, array in enumerate(present)}
        self.dump(value)
        self.clear_memo()
        self.note = stream.getvalue()

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if framework_of(type(value)) is None or (array := as_array(value)) is None:
            return None
        position = self._positions.get(id(value))
        if position is None:
            position = self._positions[id(value)] = self._first + len(self.arrays)
            self.arrays.append(array)
        grad = getattr(value, "requires_grad", False)
        return (
            position,
            array.framework.name,
            array.device,
            grad,
            type(value).__name__ == "Parameter",
        )

    @property
    def nbytes(self) -> int:
        sizes = [array.value.nbytes for array in self.arrays if array.value.nbytes]
        if len(self.note) > NOTE_BYTES:
            sizes.append(len(self.note))
        return sum(map(padded, sizes[:-1])) + sum(sizes[-1:])

    def require_room(self, slot_bytes: int, what: str) -> None:
        if self.nbytes > slot_bytes:
            raise InvalidArgument(
                f"{what} takes {self.nbytes} bytes, but a slot has {slot_bytes}; "
                f"ask for slot_bytes={self.nbytes} or more"
            )

    def write(self, item: WritableItem, names: dict[int, str] | None = None) -> bytes:
        """Copies the arrays in, and returns the note to send. `names` are by the arrays' ids."""
        for position, (value, framework, device, dtype) in enumerate(self.arrays, self._first):
            name = names.get(id(value), f"\0{position}") if names else str(position)
            framework.write(item.add_tensor(name, dtype, value.shape), value, device)
        if len(self.note) <= NOTE_BYTES:
            return self.note
        spill = item.add_tensor(f"{SPILLED}{self._first}", "uint8", (len(self.note),))
        spill._write_bytes(self.note)
        return b""


class Unpacker(pickle.Unpickler):
    """Rebuilds a value. `make` turns each of the slot's tensors into an array."""

    def __init__(self, item: Item, note: bytes, make: Callable[[Tensor, Label], Any]) -> None:
        self._tensors = list(item.tensors().values())
        super().__init__(io.BytesIO(note or self._tensors[-1]._read_bytes()))
        self._make = make
        self.arrays: list[Any] = [None] * len(self._tensors)
        """What was made of each tensor."""
        self._shared = [False] * len(self._tensors)

    def persistent_load(self, stand_in: Any) -> Any:
        label = Label(*stand_in)
        array = self.arrays[label.position]
        if array is None:
            array = self._make(self._tensors[label.position], label)
            if label.is_parameter:
                array = FRAMEWORKS["torch"].module.nn.Parameter(array, label.requires_grad)
            elif label.requires_grad:
                array.requires_grad_()
            self.arrays[label.position] = array
            self._shared[label.position] = self._make is viewed and _same_side(
                self._tensors[label.position], label
            )
        return array

    def views(self) -> list[tuple[Any, Any]]:
        """For each tensor, the array that is a view of it, if any, and that array's layout."""
        return [
            (array, _layout(array)) if shared else (None, None)
            for array, shared in zip(self.arrays, self._shared, strict=True)
        ]


def still_in_place(views: list[tuple[Any, Any]]) -> list[Any]:
    """Of `Unpacker.views`, those that a function has not reshaped or moved since."""
    return [array if array is not None and _layout(array) == was else None for array, was in views]


def _layout(array: Any) -> tuple[Any, ...]:
    if hasattr(array, "data_ptr"):
        return array.data_ptr(), array.dtype, array.shape, array.stride()
    return array.dtype, array.shape


def copied(tensor: Tensor, label: Label) -> Any:
    """The array as it went in, in memory of its own."""
    device = tensor.device if HOST not in (label.device, tensor.device) else label.device
    return FRAMEWORKS[label.framework].copy_out(tensor, device)


def viewed(tensor: Tensor, label: Label) -> Any:
    """The array as it went in: a view, unless it came from the other side of the bus."""
    if _same_side(tensor, label):
        return FRAMEWORKS[label.framework].view(tensor)
    return copied(tensor, label)


def _same_side(tensor: Tensor, label: Label) -> bool:
    return (label.device == HOST) == (tensor.device == HOST)
