"""Packs a Python value for a slot: its arrays go into the slot's memory, and the rest into a note.

The value is pickled as usual, except that each array is replaced by its index. The note travels in
the job's user bytes. It is the marshalled tuple of the payload's size, the channel's device, the
arrays' places, and that pickle.
"""

from __future__ import annotations

import copyreg
import io
import itertools
import marshal
import math
import operator
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from multiprocessing.reduction import ForkingPickler
from typing import Any

from baton import _core
from baton._frameworks import HOST
from baton._values.adapter import Adapter, Delivery, Place, Reader, Source, Spec
from baton._values.ndarray_adapters import CUPY, JAX, NUMPY
from baton._values.torch_adapter import TORCH
from baton.errors import InvalidArgument, Misuse

ALIGNMENT = 256
NOTE_BYTES = 16 << 10
"""Room for a note beside the slot."""
MAX_NOTE_BYTES = NOTE_BYTES - 64
"""A longer note goes into the slot. The rest of the room is for the header of a Pool's reply."""
DEFAULT_SLOT_BYTES = 16 << 20
ADAPTERS = {adapter.name: adapter for adapter in (TORCH, NUMPY, CUPY, JAX)}

_READER = pickle.PickleBuffer(bytearray())
"""A placeholder in the pickle. It is an out-of-band buffer, so `unpack` can supply the Reader."""
_REGISTERED: dict[type, Callable[[Any], Any]] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]


def padded(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _find_adapter(kind: type) -> Adapter | None:
    """Finds a type's adapter by name, so that no framework is imported.

    Only PyTorch's adapter takes subclasses, as only they pickle through their storage.
    """
    names = [(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__]
    if {("torch", name) for name in ("Tensor", "TypedStorage", "UntypedStorage")} & {*names}:
        return TORCH
    exact = {("numpy", "ndarray"): NUMPY, ("cupy", "ndarray"): CUPY, ("jaxlib", "ArrayImpl"): JAX}
    return exact.get(names[0])


_adapter_of: Callable[[type], Adapter | None] = lru_cache(maxsize=1024)(_find_adapter)


def _build(reader: Reader, index: int, adapter: str, spec: Spec) -> Any:
    return ADAPTERS[adapter].build(reader, reader.places[index], spec)


class _Pickler(pickle.Pickler):
    arrays: list[tuple[Adapter, Any, Source, object]]
    has_descriptors = False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        # Pipes and sockets travel as through multiprocessing, but never PyTorch's own sharing.
        if (registered := _REGISTERED.get(kind)) and not _is_torch_sharing(registered):
            self.has_descriptors = self.has_descriptors or hasattr(value, "fileno")
            return registered(value)
        if (adapter := _adapter_of(kind)) is None or kind in copyreg.dispatch_table:
            return NotImplemented
        if (described := adapter.describe(value)) is None:
            return adapter.reduce(value)
        self.arrays.append((adapter, value, described[0], described[2]))
        return _build, (_READER, len(self.arrays) - 1, adapter.name, described[1])


def _is_torch_sharing(reducer: object) -> bool:
    return getattr(reducer, "__module__", None) == "torch.multiprocessing.reductions"


def _stays_in_band(buffer: pickle.PickleBuffer) -> bool:
    return buffer is not _READER


class Payload:
    """A value that is ready to be written to a channel on `device`."""

    __slots__ = (
        "_body",
        "_device",
        "_long_note",
        "arrays",
        "has_descriptors",
        "nbytes",
        "note",
        "packing",
    )

    def __init__(self, value: Any, device: int, function: object = None) -> None:
        """With a `function`, what arrives is the call `(function, (value,), {})`."""
        adapter = _adapter_of(type(value))
        self._body: bytes | tuple[str, Spec, bytes]
        # A lone array needs no pickle, unless its type does.
        if adapter and (found := adapter.describe(value)) and isinstance(found[1][0], str):
            self.arrays = [(adapter, value, found[0], found[2])]
            self.has_descriptors = False
            self._body = adapter.name, found[1], pickle.dumps(function) if function else b""
        else:
            stream = io.BytesIO()
            pickler = _Pickler(stream, 5, buffer_callback=_stays_in_band)
            self.arrays = pickler.arrays = []
            pickler.dump((function, (value,), {}) if function else value)
            self._body = stream.getvalue()
            self.has_descriptors = pickler.has_descriptors
        self._device = device
        self.packing = _core.Packing([array[2] for array in self.arrays])
        self.nbytes = self.packing.nbytes
        """How many bytes of a slot it takes."""
        self.note = marshal.dumps((self.nbytes, device, self.packing.places(), self._body))
        self._long_note = b""
        if len(self.note) > MAX_NOTE_BYTES:
            self._long_note = self.note
            self.nbytes = padded(self.nbytes) + len(self.note)
            self.note = marshal.dumps((self.nbytes, len(self._long_note)))

    def is_on_gpu(self) -> bool:
        return any(array[2][1] != HOST for array in self.arrays)

    def require_room(self, slot_bytes: int, what: str) -> None:
        require_room(self.nbytes, slot_bytes, what)

    def write(self, region: _core.Region) -> None:
        """Copies the arrays, each on its framework's current stream."""
        self.packing.write(region)
        for adapter, array, source, _ in self.arrays:
            if source[5] is not None:
                adapter.protect(array, source[1], source[5])
        if size := len(self._long_note):
            region.part(self.nbytes - size, size).write_bytes(self._long_note)

    def note_in_place(self, region: _core.Region) -> tuple[bytes, int] | None:
        """If the arrays already lie in the region, returns a note for them and their extent."""
        if self._long_note or (places := self.packing.places_within(region)) is None:
            return None
        nbytes = max([place[0] + place[1] for place in places], default=0)
        note = marshal.dumps((nbytes, self._device, places, self._body))
        return (note, nbytes) if len(note) <= MAX_NOTE_BYTES else None

    def forget_arrays(self) -> None:
        """Lets go of the arrays. It can still be written if something else keeps their memory."""
        self.arrays = []


def require_room(nbytes: int, slot_bytes: int, what: str) -> None:
    if nbytes > slot_bytes:
        raise InvalidArgument(
            f"{what} takes {nbytes} bytes, but a slot has {slot_bytes}; "
            f"ask for slot_bytes={nbytes} or more"
        )


def payload_bytes(note: bytes) -> int:
    """Returns how many bytes of its slot the payload with this note takes."""
    return int(marshal.loads(note)[0])


def unpack(
    note: bytes, region: _core.Region, delivery: Delivery, device: int | None = None
) -> tuple[Any, Reader]:
    """The value, whose arrays are ready on their frameworks' current streams.

    `device` is the channel's, for a region that may lie elsewhere.
    """
    parts = marshal.loads(note)
    if len(parts) == 2:
        parts = marshal.loads(region.part(parts[0] - parts[1], parts[1]).read_bytes())
    _, sender_device, places, body = parts
    reader = Reader(
        region, delivery, region.device if device is None else device, sender_device, places
    )
    if type(body) is bytes:
        return pickle.loads(body, buffers=itertools.repeat(reader)), reader
    adapter, spec, function = body
    array = ADAPTERS[adapter].build(reader, places[0], spec)
    return (pickle.loads(function), (array,), {}) if function else array, reader


def is_permanent_failure(
    error: BaseException, load: Callable[..., object], *arguments: object
) -> bool:
    """Returns whether `load(*arguments)`, which raised `error`, can never succeed here.

    The failure is temporary if memory was short or a graph was being captured. It is also temporary
    if a signal handler raised it, which this detects by calling `load` again.
    """
    passing = KeyboardInterrupt, MemoryError, Misuse
    if isinstance(error, passing) or type(error).__name__ == "OutOfMemoryError":
        return False
    try:
        load(*arguments)
    except type(error):
        return True
    return False


class ReservedArray:
    """A row-major array that is yet to be made in a slot on `device`."""

    def __init__(self, shape: int | Sequence[int], dtype: object, device: int) -> None:
        sizes = shape if isinstance(shape, Sequence) else (shape,)
        shape = tuple(map(operator.index, sizes))
        if min(shape, default=0) < 0:
            raise InvalidArgument(f"the shape {shape} has a negative length")
        self._adapter = _adapter_for(dtype, device)
        item_bytes, self._spec = self._adapter.describe_new(shape, dtype)
        self.nbytes = item_bytes * math.prod(shape)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self._place: Place = 0, self.nbytes, True, 0, strides, device

    def make(self, region: _core.Region, delivery: Delivery) -> Any:
        reader = Reader(region, delivery, region.device, region.device, [])
        return self._adapter.build(reader, self._place, self._spec)


def _adapter_for(dtype: object, device: int) -> Adapter:
    if type(dtype).__module__ == "torch":
        return TORCH
    if device == HOST:
        return NUMPY
    return CUPY if "cupy" in sys.modules or "torch" not in sys.modules else TORCH
