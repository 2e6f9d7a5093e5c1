"""All that Baton knows of PyTorch, CuPy, NumPy and JAX. It imports one only when asked for it."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from baton.errors import InvalidArgument

if TYPE_CHECKING:
    from baton._core import Tensor

HOST = -1
MOST_DIMENSIONS = 8
NUMPY_DTYPES = frozenset(
    [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
    + ["float16", "float32", "float64", "complex64", "complex128", "bool"]
)
DTYPES = NUMPY_DTYPES | {"bfloat16", "float8_e4m3fn", "float8_e5m2"}


def parse_device(device: object) -> int:
    """The CUDA ordinal that `device` names, or HOST."""
    found = re.fullmatch(r"(host|cpu)|cuda|(?:cuda:)?([0-9]{1,4})", str(device))
    if found is None:
        raise InvalidArgument(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    return HOST if found[1] else int(found[2] or 0)


@cache
def dtype_name(dtype: Any) -> str:
    """For a dtype of any framework, or a scalar type such as numpy.float32."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def _torch_stream_when_started(device: int) -> int:
    """Another thread may be part-way through importing PyTorch, and asking must not start CUDA."""
    global _torch_stream
    torch: Any = sys.modules["torch"]
    if not getattr(getattr(torch, "cuda", None), "_initialized", False):
        return 0
    _torch_stream = torch._C._cuda_getCurrentRawStream
    return int(_torch_stream(device))


_torch_stream: Callable[[int], int] = _torch_stream_when_started


def current_streams(device: int) -> tuple[Any, ...]:
    """The current streams, other than the default one: as handles, or as objects with a `ptr`."""
    raw = "torch" in sys.modules and _torch_stream(device)
    streams: tuple[Any, ...] = (raw,) if raw else ()
    if "cupy.cuda" in sys.modules:
        current = getattr(sys.modules["cupy.cuda"], "get_current_stream", None)
        if current and (stream := current(device)).ptr:
            streams += (stream,)
    return streams


class Framework:
    """How one framework's arrays get into a slot and out of it."""

    name: str

    @cached_property
    def module(self) -> Any:
        return importlib.import_module(self.name)

    def device_of(self, array: Any) -> int | None:
        """None for an array that cannot travel as dense memory."""
        raise NotImplementedError

    def dense(self, array: Any) -> tuple[Any, int]:
        """A row-major array with these values, all written, and its address."""
        raise NotImplementedError

    def write(self, target: Tensor, array: Any, device: int) -> None:
        _alive, address = self.dense(array)
        target._copy_from(address, max(device, target.device), None)

    def view(self, tensor: Tensor) -> Any:
        return self.module.from_dlpack(tensor)

    def copy_out(self, tensor: Tensor, device: int) -> Any:
        """An array on `device` that does not depend on the slot."""
        raise NotImplementedError

    def clone(self, array: Any) -> Any:
        return array.copy()


class NumPy(Framework):
    name = "numpy"

    def device_of(self, array: Any) -> int | None:
        return HOST if dtype_name(array.dtype) in NUMPY_DTYPES else None

    def dense(self, array: Any) -> tuple[Any, int]:
        array = self.module.asarray(array, order="C")
        return array, array.__array_interface__["data"][0]

    def write(self, target: Tensor, array: Any, device: int) -> None:
        if target.device == HOST:
            self.view(target)[...] = array
        else:
            super().write(target, array, device)

    def view(self, tensor: Tensor) -> Any:
        return self.module.asarray(tensor)

    def copy_out(self, tensor: Tensor, device: int) -> Any:
        array, address = self.dense(self.module.empty(tensor.shape, tensor.dtype))
        tensor._copy_to(address)
        return array


class Torch(Framework):
    name = "torch"

    def device_of(self, array: Any) -> int | None:
        plain = array.layout is self.module.strided and not array.is_nested
        return array.get_device() if plain and (array.is_cuda or array.is_cpu) else None

    def dense(self, array: Any) -> tuple[Any, int]:
        array = array.detach().resolve_conj().resolve_neg().contiguous()
        if array.is_cuda:
            self.module.cuda.current_stream(array.device).synchronize()
        return array, array.data_ptr()

    def write(self, target: Tensor, array: Any, device: int) -> None:
        as_it_is = array.is_contiguous() and not (array.is_conj() or array.is_neg())
        if as_it_is and device == target.device != HOST:
            stream = self.module._C._cuda_getCurrentRawStream(device)
            target._copy_from(array.data_ptr(), device, stream)
        else:
            target.torch().copy_(array.detach())

    def view(self, tensor: Tensor) -> Any:
        return tensor.torch()

    def copy_out(self, tensor: Tensor, device: int) -> Any:
        return tensor.torch().to("cpu" if device == HOST else device, copy=True)

    def clone(self, array: Any) -> Any:
        return array.detach().clone().requires_grad_(array.requires_grad)


class CuPy(Framework):
    name = "cupy"

    def device_of(self, array: Any) -> int | None:
        return int(array.device.id)

    def dense(self, array: Any) -> tuple[Any, int]:
        with array.device:
            array = self.module.asarray(array, order="C")
            self.module.cuda.get_current_stream().synchronize()
        return array, array.data.ptr

    def write(self, target: Tensor, array: Any, device: int) -> None:
        if device == target.device:
            with array.device:
                self.module.copyto(self.view(target), array)
        else:
            super().write(target, array, device)

    def copy_out(self, tensor: Tensor, device: int) -> Any:
        with self.module.cuda.Device(device):
            return self.module.array(tensor.numpy() if tensor.device == HOST else self.view(tensor))


class Jax(Framework):
    name = "jax"

    def device_of(self, array: Any) -> int | None:
        first, *others = array.devices()
        if others or first.platform not in ("cpu", "gpu"):
            return None
        return HOST if first.platform == "cpu" else int(first.local_hardware_id)

    def dense(self, array: Any) -> tuple[Any, int]:
        return array, array.block_until_ready().unsafe_buffer_pointer()

    def view(self, tensor: Tensor) -> Any:
        return self.module.numpy.from_dlpack(tensor)

    def copy_out(self, tensor: Tensor, device: int) -> Any:
        place = self.module.devices("cpu" if device == HOST else "gpu")[max(device, 0)]
        copy = self.module.device_put(self.view(tensor).copy(), place)
        return copy.block_until_ready()


FRAMEWORKS = {each.name: each for each in (NumPy(), Torch(), CuPy(), Jax())}


def _framework_of(kind: type) -> Framework | None:
    """None unless `kind` is a framework's array. Subclasses may hold more than their elements."""
    package = kind.__module__.partition(".")[0]
    if package == "jaxlib" and kind.__name__ == "ArrayImpl":
        return FRAMEWORKS["jax"]
    is_array = kind.__name__ in ("ndarray", "Tensor", "Parameter")
    return FRAMEWORKS.get(package) if is_array else None


framework_of: Callable[[type], Framework | None] = cache(_framework_of)


@dataclass(slots=True)
class Array:
    """An array that can travel as dense memory."""

    value: Any
    framework: Framework
    device: int
    dtype: str

    def make_private(self) -> None:
        self.value = self.framework.clone(self.value)


def as_array(value: Any) -> Array | None:
    framework = framework_of(type(value))
    if framework is None or (device := framework.device_of(value)) is None:
        return None
    dtype = dtype_name(value.dtype)
    fits = dtype in DTYPES and value.ndim <= MOST_DIMENSIONS
    return Array(value, framework, device, dtype) if fits else None


def make_dense(value: Any) -> tuple[Any, int, str, tuple[int, ...]]:
    """For a constant: what to keep alive, its address, its type and its shape."""
    array = as_array(value)
    if array is None:
        raise InvalidArgument(f"a constant must be a dense array of numbers, not {type(value)}")
    return *array.framework.dense(value), array.dtype, tuple(value.shape)


def view_in(framework: str, tensor: Tensor) -> Any:
    return FRAMEWORKS[framework].view(tensor)
