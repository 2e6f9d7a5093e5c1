"""Puts a Python value into a slot: its arrays as named tensors, and all else in a note."""

from __future__ import annotations

import io
import marshal
import pickle
from collections.abc import Callable, Sequence
from functools import cache
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, NamedTuple

from baton._frameworks import FRAMEWORKS, HOST, Array, as_array, framework_of
from baton.errors import InvalidArgument

if TYPE_CHECKING:
    from baton._core import Item, Tensor, WritableItem

ALIGNMENT = 256
NOTE_BYTES = 16 << 10
"""Room for a note beside the slot."""
LONGEST_PICKLE = NOTE_BYTES - 1024
"""A longer one goes into the slot. The rest of the note is the Pool's."""
MOST_ARRAYS = 1000
DESCRIPTION_BYTES_EACH = 160
"""For one tensor of the highest rank, with a short name."""
DESCRIPTION_BYTES = (MOST_ARRAYS + 1) * DESCRIPTION_BYTES_EACH
DEFAULT_SLOT_BYTES = 16 << 20
BARE = b"A"
"""Starts the note of a value that is just one array, which needs no pickle."""


class Label(NamedTuple):
    """What a tensor's description does not say about the array that it came from."""

    position: int
    framework: str
    device: int
    requires_grad: bool
    is_parameter: bool


Make = Callable[["Tensor", Label], Any]


def _label(position: int, array: Array) -> tuple[Any, ...]:
    grad = getattr(array.value, "requires_grad", False)
    return (
        position,
        array.framework.name,
        array.device,
        grad,
        type(array.value).__name__ == "Parameter",
    )


@cache
def _bare_note(label: tuple[Any, ...]) -> bytes:
    return BARE + marshal.dumps(label)


@cache
def _bare_label(note: bytes) -> Label:
    return Label(*marshal.loads(note[1:]))


def padded(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class _Pickler(ForkingPickler):
    def __init__(self, stream: io.BytesIO, present: Sequence[object]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []
        self.refers_back = False
        self._first = len(present)
        self._positions = {id(array): position for position, array in enumerate(present)}

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if framework_of(type(value)) is None or (array := as_array(value)) is None:
            return None
        position = self._positions.get(id(value))
        if position is None:
            position = self._positions[id(value)] = self._first + len(self.arrays)
            self.arrays.append(array)
        self.refers_back = self.refers_back or position < self._first
        return _label(position, array)


class Parcel:
    """A value, ready to be written. `present` are the slot's tensors so far, as arrays or None."""

    __slots__ = ("_first", "arrays", "nbytes", "note", "refers_back")

    def __init__(self, value: Any, present: Sequence[object] = ()) -> None:
        self._first = len(present)
        if (array := as_array(value)) is not None:
            position = (
                next((at for at, each in enumerate(present) if each is value), self._first)
                if present
                else 0
            )
            self.arrays = [array] if position == self._first else []
            self.refers_back = not self.arrays
            self.note = _bare_note(_label(position, array))
            self.nbytes: int = value.nbytes if self.arrays else 0
            return
        stream = io.BytesIO()
        pickler = _Pickler(stream, present)
        pickler.dump(value)
        self.arrays = pickler.arrays
        self.refers_back = pickler.refers_back
        self.note = stream.getvalue()
        sizes = [each.value.nbytes for each in self.arrays if each.value.nbytes]
        if len(self.note) > LONGEST_PICKLE:
            sizes.append(len(self.note))
        self.nbytes = sum(map(padded, sizes[:-1])) + sum(sizes[-1:])

    def require_room(self, slot_bytes: int, what: str) -> None:
        if len(self.arrays) > MOST_ARRAYS:
            raise InvalidArgument(
                f"{what} has {len(self.arrays)} arrays, and the limit is {MOST_ARRAYS}; stack them"
            )
        if self.nbytes > slot_bytes:
            raise InvalidArgument(
                f"{what} takes {self.nbytes} bytes, but a slot has {slot_bytes}; "
                f"ask for slot_bytes={self.nbytes} or more"
            )

    def write(self, item: WritableItem, names: dict[int, str] | None = None) -> bytes:
        """Copies the arrays in, and returns the note to send. `names` are by the arrays' ids."""
        for position, array in enumerate(self.arrays, self._first):
            value = array.value
            name = names.get(id(value), f"\0{position}") if names else str(position)
            target = item.add_tensor(name, array.dtype, value.shape)
            array.framework.write(target, value, array.device)
        if len(self.note) <= LONGEST_PICKLE:
            return self.note
        item.add_tensor(f"\0pickle{self._first}", "uint8", (len(self.note),))._write_bytes(
            self.note
        )
        return b""


class _Unpickler(pickle.Unpickler):
    def __init__(
        self, note: bytes, tensors: list[Tensor], make: Make, arrays: dict[int, Any]
    ) -> None:
        super().__init__(io.BytesIO(note))
        self._tensors = tensors
        self._make = make
        self._arrays = arrays

    def persistent_load(self, stand_in: Any) -> Any:
        label = Label(*stand_in)
        if label.position not in self._arrays:
            self._arrays[label.position] = _rebuild(
                self._tensors[label.position], label, self._make
            )
        return self._arrays[label.position]


def _rebuild(tensor: Tensor, label: Label, make: Make) -> Any:
    array = make(tensor, label)
    if label.is_parameter:
        return FRAMEWORKS["torch"].module.nn.Parameter(array, label.requires_grad)
    return array.requires_grad_() if label.requires_grad else array


def unpack(item: Item, note: bytes, make: Make) -> tuple[Any, dict[int, Any]]:
    """The value, and its arrays by the positions of the tensors that `make` made them of."""
    if note.startswith(BARE):
        label = _bare_label(note)
        array = _rebuild(item[str(label.position)], label, make)
        return array, {label.position: array}
    tensors = list(item.tensors().values())
    arrays: dict[int, Any] = {}
    return _Unpickler(note or tensors[-1]._read_bytes(), tensors, make, arrays).load(), arrays


def copied(tensor: Tensor, label: Label) -> Any:
    """The array as it went in, in memory of its own."""
    device = tensor.device if HOST not in (label.device, tensor.device) else label.device
    return FRAMEWORKS[label.framework].copy_out(tensor, device)


def can_view(tensor: Tensor, label: Label) -> bool:
    return (label.device == HOST) == (tensor.device == HOST)


def viewed(tensor: Tensor, label: Label) -> Any:
    """The array as it went in: a view, unless it came from the other side of the bus."""
    if can_view(tensor, label):
        return FRAMEWORKS[label.framework].view(tensor)
    return copied(tensor, label)
