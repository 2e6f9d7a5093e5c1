"""The adapters for NumPy, CuPy and JAX. As with pickle, each array arrives dense and unshared."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from baton import _core
from baton._frameworks import HOST, has_description, view_in
from baton._values.adapter import Adapter, Described, Place, Reader, Spec
from baton.errors import InvalidArgument


class _Ndarray(Adapter):
    """What NumPy and CuPy have in common."""

    def _describe(
        self, array: Any, address: int, device: int, stream: int | None
    ) -> Described | None:
        dtype, shape = array.dtype, array.shape
        if dtype.hasobject or not dtype.itemsize:
            return None
        fortran = array.flags.f_contiguous and not array.flags.c_contiguous
        step = -1 if fortran else 1
        source = (
            address,
            device,
            dtype.itemsize,
            shape[::step],
            array.strides[::step],
            stream,
            False,
        )
        return source, (self._dtype_spec(dtype), shape, "F" if fortran else "C"), None

    @staticmethod
    def _dtype_spec(dtype: Any) -> Any:
        return dtype.char if dtype.isbuiltin == 1 else dtype

    def describe_new(self, shape: Sequence[int], dtype: Any) -> tuple[int, Spec]:
        try:
            found = self.module.dtype(dtype)
        except TypeError as error:
            raise InvalidArgument(f"{self.name} has no element type {dtype!r}") from error
        if found.hasobject or not found.itemsize:
            raise InvalidArgument(f"elements of type {dtype!r} cannot lie in shared memory")
        return found.itemsize, (self._dtype_spec(found), tuple(shape), "C")


class NumPy(_Ndarray):
    name = "numpy"

    def describe(self, value: Any) -> Described | None:
        return self._describe(value, _core.address_of(value), HOST, None)

    def build(self, reader: Reader, place: Place, spec: Spec) -> Any:
        dtype, shape, order = spec
        if place[1] and reader.destination(place, False)[1]:
            block = self.module.asarray(reader.view(place))
            return self.module.ndarray(shape, dtype, block, order=order)
        array = self.module.empty(shape, dtype, order)
        reader.copy_out(place, _core.address_of(array), HOST, None)
        return array


class CuPy(_Ndarray):
    name = "cupy"

    def __init__(self) -> None:
        self._being_read: deque[tuple[_core.Completion, Any]] = deque()

    def current_stream(self, device: int) -> int:
        return int(self.module.cuda.get_current_stream(device).ptr)

    def describe(self, value: Any) -> Described | None:
        device = value.device.id
        return self._describe(value, value.data.ptr, device, self.current_stream(device))

    def protect(self, array: Any, device: int, stream: int) -> None:
        """CuPy's allocator cannot be told of a second stream, so this holds on to the array."""
        self.release_read_arrays()
        self._being_read.append((_core.Completion(device, stream), array))

    def release_read_arrays(self) -> None:
        with suppress(IndexError):
            while self._being_read[0][0].is_done():
                if not (oldest := self._being_read.popleft())[0].is_done():
                    self._being_read.appendleft(oldest)  # Another thread took the first.

    def build(self, reader: Reader, place: Place, spec: Spec) -> Any:
        cupy = self.module
        dtype, shape, order = spec
        device, as_view = reader.destination(place, False)
        self.release_read_arrays()
        with cupy.cuda.Device(device):
            if place[1] and as_view:
                block = cupy.from_dlpack(reader.view(place))
                return cupy.ndarray(shape, dtype, block.data, order=order)
            stream = self.current_stream(device)
            with _core.Allocating(device, stream):
                array = cupy.empty(shape, dtype, order)
        reader.on_gpu.append((self, array, device, stream))
        reader.copy_out(place, array.data.ptr, device, stream)
        return array


class Jax(Adapter):
    """Any array but a row-major one on one device goes by JAX's own pickling, through the host."""

    name = "jax"

    def describe(self, value: Any) -> Described | None:
        place, *others = value.devices()
        layout = getattr(getattr(value, "format", None), "layout", None)
        if (
            others
            or place.platform not in ("cpu", "gpu")
            or value.weak_type
            or not has_description(value)
            or value.sharding.memory_kind != place.default_memory().kind
            or layout is None
            or tuple(layout.major_to_minor) != tuple(range(value.ndim))
            or layout.tiling
        ):
            return None
        device = HOST if place.platform == "cpu" else place.local_hardware_id
        address = value.block_until_ready().unsafe_buffer_pointer()
        item = value.dtype.itemsize
        source = address, device, item, (value.size,), (item,), None, False
        return source, (value.dtype.name, value.shape), None

    def build(self, reader: Reader, place: Place, spec: Spec) -> Any:
        name, shape = spec
        device, as_view = reader.destination(place, True)
        if place[1] and (as_view or device == reader.region_of(place).device != HOST):
            view = view_in("jax", reader.region_of(place).view(place[0], name, shape))
            # As from pickle, it is tied to no device, and so can meet arrays that are.
            view = type(view)(view.aval, view.sharding, [view], committed=False)
            return view if as_view else view.copy().block_until_ready()
        on_host = NUMPY.module.empty(shape, self.module.numpy.dtype(name))
        reader.copy_out(place, _core.address_of(on_host), HOST, None)
        cpu = self._cpu() if device == HOST else None
        with self.module.default_device(cpu) if cpu else nullcontext():
            return self.module.device_put(on_host)

    def _cpu(self) -> Any:
        """JAX's CPU device, or None if the program has switched that platform off."""
        with suppress(RuntimeError):
            return self.module.local_devices(backend="cpu")[0]
        return None


NUMPY, CUPY, JAX = NumPy(), CuPy(), Jax()
