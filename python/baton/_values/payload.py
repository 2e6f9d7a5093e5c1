"""Packs a Python value for a slot: its arrays go into the slot's memory, and the rest into a note.

The value is pickled as usual, except that each array is replaced by its index. A slot has two
regions: the main one on the channel's device, and one on the host. On a GPU channel, CPU arrays go
into the second. The note travels in the job's user bytes, or if it is long in the host region too.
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
    """A value that is ready to be written to a slot."""

    __slots__ = (
        "_body",
        "_device",
        "_host_packing",
        "_long_note",
        "_splits",
        "arrays",
        "has_descriptors",
        "host_nbytes",
        "nbytes",
        "note",
        "packing",
    )

    def __init__(
        self, value: Any, gpu: OnDevice | None, function: object = None, *, whole_note: bool = False
    ) -> None:
        """Packs the value for a channel on `gpu`, or with None so that all goes to the main region.

        With a `function`, what arrives is the call `(function, (value,), {})`. With `whole_note`,
        even a long note is left for the user bytes.
        """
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
        sources = [array[2] for array in self.arrays]
        self._host_packing = _NO_ARRAYS
        self._splits = gpu is not None
        self._device = HOST
        if gpu is not None:
            if on_host := [source for source in sources if source[1] == HOST]:
                self._host_packing = _core.Packing(on_host)
                sources = [source for source in sources if source[1] != HOST]
            # Asking for the device starts CUDA.
            self._device = gpu.device if sources else HOST
        self.packing = _core.Packing(sources) if sources else _NO_ARRAYS
        self.nbytes = self.packing.nbytes
        """What it takes of the main region."""
        self.host_nbytes = self._host_packing.nbytes
        self.note = self._note_for(self.packing.places(), self._host_packing.places)
        self._long_note = b""
        if len(self.note) > MAX_NOTE_BYTES and not whole_note:
            self._long_note = self.note
            self.note = marshal.dumps((self.nbytes, self.host_nbytes, len(self._long_note)))
            self.host_nbytes += len(self._long_note)

    def _note_for(self, places: list[Place], host_places: Callable[[], Any]) -> bytes:
        if self._host_packing is not _NO_ARRAYS:
            by_side = iter(places), iter(host_places())
            places = [next(by_side[array[2][1] == HOST]) for array in self.arrays]
        return marshal.dumps((self.nbytes, self._device, self._splits, places, self._body))

    def is_on_gpu(self) -> bool:
        return any(array[2][1] != HOST for array in self.arrays)

    def write(self, regions: Regions) -> None:
        """Copies the arrays, each on its framework's current stream."""
        main, host = regions
        self.packing.write(main)
        for adapter, array, source, _ in self.arrays:
            if source[5] is not None:
                adapter.protect(array, source[1], source[5])
        if self.host_nbytes:
            self._host_packing.write(host)
            if size := len(self._long_note):
                host.part(self.host_nbytes - size, size).write_bytes(self._long_note)

    def note_in_place(self, regions: Regions) -> bytes | None:
        """If the arrays already lie in the regions, returns a note that finds them there."""
        places = self.packing.places_within(regions[0])
        host_places = self._host_packing.places_within(regions[1])
        if places is None or host_places is None or len(self._long_note) > 1 << 16:
            return None
        return self._note_for(places, lambda: host_places)

    def forget_arrays(self) -> None:
        """Lets go of the arrays. It can still be written if something else keeps their memory."""
        self.arrays = []


_NO_ARRAYS = _core.Packing([])


def make_room(slot: _core.Slot, nbytes: int, host_nbytes: int, timeout: float | None) -> bool:
    """Gives the slot at least this much memory, or returns False after `timeout` for one region."""
    if nbytes > slot.capacity and not slot._try_to_reallocate(False, nbytes, timeout):
        return False
    return (
        not host_nbytes
        or host_nbytes <= slot._host_capacity
        or slot._try_to_reallocate(True, host_nbytes, timeout)
    )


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


def payload_bytes(note: bytes) -> int:
    """Returns how many bytes of the main region the payload with this note takes."""
    return int(marshal.loads(note)[0])


def unpack(
    note: bytes, regions: Regions, delivery: Delivery, channel: OnDevice
) -> tuple[Any, Reader]:
    """Returns the value, whose arrays are ready on their frameworks' current streams."""
    parts = marshal.loads(note)
    if len(parts) == 3:
        parts = marshal.loads(regions[1].part(parts[1], parts[2]).read_bytes())
    _, sender_device, splits, places, body = parts
    # Asking for the device starts CUDA, which only the sender's GPU arrays may cause.
    device = HOST if splits and sender_device == HOST else channel.device
    reader = Reader(regions, splits, delivery, device, sender_device, places)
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

    def make(self, regions: Regions, delivery: Delivery) -> Any:
        device = self._place[5]
        reader = Reader(regions, False, delivery, device, device, [])
        return self._adapter.build(reader, self._place, self._spec)


def _adapter_for(dtype: object, device: int) -> Adapter:
    if type(dtype).__module__ == "torch":
        return TORCH
    if device == HOST:
        return NUMPY
    return CUPY if "cupy" in sys.modules or "torch" not in sys.modules else TORCH
