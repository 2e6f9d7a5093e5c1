"""Helpers that the binding calls for PyTorch, CuPy, NumPy and JAX, each imported only if needed."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from baton.errors import InvalidArgument

if TYPE_CHECKING:
    from baton._core import Tensor

HOST = -1
MAX_DIMENSIONS = 8
DTYPES = frozenset(
    [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
    + ["float16", "float32", "float64", "complex64", "complex128", "bool"]
    + ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
)


def _torch_has_started_cuda() -> bool:
    """Checks without starting CUDA, and works while another thread is still importing PyTorch."""
    return getattr(getattr(sys.modules.get("torch"), "cuda", None), "_initialized", False)


def has_cuda_context() -> bool:
    """Whether the program works on a GPU. Asking starts nothing."""
    if _torch_has_started_cuda():
        return True
    driver = getattr(sys.modules.get("cupy.cuda"), "driver", None)
    try:
        return bool(driver and driver.ctxGetCurrent())
    except RuntimeError:  # CuPy raises this until something has initialised the driver.
        return False


def _current_gpu() -> int:
    if _torch_has_started_cuda():
        return int(sys.modules["torch"].cuda.current_device())
    if get_device := getattr(sys.modules.get("cupy.cuda"), "get_device_id", None):
        return int(get_device())
    return 0


def parse_device(device: object) -> int:
    """The CUDA ordinal that `device` names, or HOST."""
    found = re.fullmatch(r"(host|cpu)|cuda|(?:cuda:)?([0-9]{1,4})", str(device))
    if found is None:
        raise InvalidArgument(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    if found[1]:
        return HOST
    return int(found[2]) if found[2] else _current_gpu()


@cache
def dtype_name(dtype: Any) -> str:
    """Returns the name of any framework's dtype, or of a scalar type such as numpy.float32."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def has_description(array: Any) -> bool:
    """Whether a slot can describe the array's type and rank."""
    return dtype_name(array.dtype) in DTYPES and array.ndim <= MAX_DIMENSIONS


def _torch_stream_when_started(device: int) -> int:
    global _torch_stream
    if not _torch_has_started_cuda():
        return 0
    _torch_stream = sys.modules["torch"]._C._cuda_getCurrentRawStream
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


def make_dense(value: Any) -> tuple[Any, int, str, tuple[int, ...]]:
    """Returns a row-major host array to keep alive for a constant, its address, type and shape."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    is_array = hasattr(value, "__dlpack__") and has_description(value)
    if is_array and "torch" in packages and str(value.layout) == "torch.strided":
        dense = value.detach().resolve_conj().resolve_neg().contiguous().cpu()
        address = dense.data_ptr()
    elif is_array and packages & {"numpy", "cupy", "jaxlib"}:
        on_host = value.get() if "cupy" in packages else value
        dense = importlib.import_module("numpy").asarray(on_host, order="C")
        address = dense.ctypes.data
    else:
        raise InvalidArgument(f"a constant must be a dense array of numbers, not {type(value)}")
    return dense, address, dtype_name(value.dtype), tuple(value.shape)


def view_in(framework: str, tensor: Tensor) -> Any:
    if framework == "numpy":
        return importlib.import_module("numpy").asarray(tensor)
    module = importlib.import_module("jax.numpy" if framework == "jax" else framework)
    return module.from_dlpack(tensor)
