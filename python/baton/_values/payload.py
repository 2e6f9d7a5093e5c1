"""Packs a Python value for a slot: its arrays go into the slot's memory, and the rest into a note.

The value is pickled as usual, except that each array is replaced by its index. A slot has two
regions: the main one on the channel's device, and one on the host. On a GPU channel, CPU arrays go
into the second. The note travels in the job's user bytes, or if it is long in the host region too.
"""

from __future__ import annotations

import copyreg
import io
import itertools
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
from baton._values.adapter import Adapter, Delivery, OnDevice, Place, Reader, Regions, Source, Spec
from baton._values.ndarray_adapters import CUPY, JAX, NUMPY
from baton._values.torch_adapter import TORCH
from baton.errors import InvalidArgument, Misuse, OutOfMemory

ALIGNMENT = 256
NOTE_BYTES = 512
"""Room for a note in the slot's record."""
MAX_NOTE_BYTES = NOTE_BYTES - 32
"""A longer note goes into the host region. The rest of the room is for the header of a reply."""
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


adapter_of: Callable[[type], Adapter | None] = lru_cache(maxsize=1024)(_find_adapter)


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
        if (adapter := adapter_of(kind)) is None or kind in copyreg.dispatch_table:
            return NotImplemented
        if (described := adapter.describe(value)) is None:
            return adapter.reduce(value)
        self.arrays.append((adapter, value, described[0], described[2]))
        return _build, (_READER, len(self.arrays) - 1, adapter.name, described[1])


def _is_torch_sharing(reducer: object) -> bool:
    return getattr(reducer, "__module__", None) == "torch.multiprocessing.reductions"


def _stays_in_band(buffer: pickle.PickleBuffer) -> bool:
    return buffer is not _READER


class Payload(_core.Parcel):
    """A value that is ready to be written to a slot."""

    __slots__ = ("has_descriptors",)

    def __init__(
        self, value: Any, gpu: OnDevice | None, function: object = None, *, whole_note: bool = False
    ) -> None:
        """Packs the value for a channel on `gpu`, or with None so that all goes to the main region.

        With a `function`, what arrives is the call `(function, (value,), {})`. With `whole_note`,
        even a long note is left for the user bytes.
        """
        adapter = adapter_of(type(value))
        body: bytes | tuple[str, Spec, bytes]
        # A lone array needs no pickle, unless its type does.
        if adapter and (found := adapter.describe(value)) and type(found[1][0]) is str:
            source, spec, keeper = found
            arrays = [(adapter, value, source, keeper)]
            body = adapter.name, spec, pickle.dumps(function) if function else b""
            self.has_descriptors = False
        else:
            stream = io.BytesIO()
            pickler = _Pickler(stream, 5, buffer_callback=_stays_in_band)
            arrays = pickler.arrays = []
            pickler.dump((function, (value,), {}) if function else value)
            body = stream.getvalue()
            self.has_descriptors = pickler.has_descriptors
        _lay_out(self, arrays, body, gpu, sys.maxsize if whole_note else MAX_NOTE_BYTES)

    def is_on_gpu(self) -> bool:
        return any(array[2][1] != HOST for array in self.arrays)


_lay_out = _core.Parcel.__init__
make_room = _core.Slot._make_room
payload_bytes = _core.payload_bytes


def new_stash(nbytes: int, host_nbytes: int, gpu: OnDevice | None) -> Regions:
    """Allocates private regions. The main one is on the host too if the GPU is full."""
    try:
        main = _core.Region(nbytes, gpu.device if gpu and nbytes else HOST)
    except OutOfMemory:
        main = _core.Region(nbytes, HOST)
    return main, _core.Region(host_nbytes, HOST)


def copy_regions(target: Regions, source: Regions) -> None:
    for to, origin in zip(target, source, strict=True):
        if origin.nbytes:
            to.copy_in(origin)


def unpack(
    note: bytes, regions: Regions, delivery: Delivery, channel: OnDevice
) -> tuple[Any, Reader]:
    """As `read`, for a note that is not a job's user bytes. It also returns the Reader."""
    reader = Reader(note, regions, delivery, channel)
    return read(reader), reader


def read(reader: Reader) -> Any:
    """Returns the value, whose arrays are ready on their frameworks' current streams."""
    body: Any = reader.body
    if type(body) is bytes:
        return pickle.loads(body, buffers=itertools.repeat(reader))
    adapter, spec, function = body
    array = ADAPTERS[adapter].build(reader, reader.places[0], spec)
    return (pickle.loads(function), (array,), {}) if function else array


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

    def make(self, regions: Regions, delivery: Delivery) -> Any:
        reader = Reader(regions, delivery, self._place[5])
        return self._adapter.build(reader, self._place, self._spec)


def _adapter_for(dtype: object, device: int) -> Adapter:
    if type(dtype).__module__ == "torch":
        return TORCH
    if device == HOST:
        return NUMPY
    return CUPY if "cupy" in sys.modules or "torch" not in sys.modules else TORCH


def fill_when_room(slot: _core.Slot, payload: Payload, timeout: float | None) -> bool:
    """Waits for the payload's memory and writes it, or returns False if the time runs out."""
    has_room = make_room(slot, payload.nbytes, payload.host_nbytes, timeout)
    return has_room and slot._try_to_fill(payload)
