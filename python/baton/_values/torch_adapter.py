"""The adapter for PyTorch. Plain tensors are packed directly, and others through their pickling."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

from baton import _core
from baton._frameworks import HOST, dtype_name
from baton._values.adapter import Adapter, Described, Place, Reader, Spec
from baton.errors import InvalidArgument

_ON_A_STORAGE = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
"""PyTorch's functions whose arguments start with a storage, an offset, a shape and strides."""
_PACKED = ("quint4x2", "quint2x4")
"""Types with several elements in a byte, whose strides do not map to bytes of the storage."""
_TYPE_OF_SIZE = {1: "uint8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


class Torch(Adapter):
    name = "torch"

    @cached_property
    def _plain_types(self) -> dict[type, bool]:
        """Maps each tensor type that is packed directly to whether it is a parameter."""
        return {self.module.Tensor: False, self.module.nn.Parameter: True}

    @cached_property
    def _has_names(self) -> bool:
        return hasattr(self.module.Tensor, "names")

    @cached_property
    def current_stream(self) -> Callable[[int], int]:
        self.module.cuda.init()
        return self.module._C._cuda_getCurrentRawStream  # type: ignore[no-any-return]

    def outside_inference_mode(self, function: Callable[..., Any], *arguments: object) -> Any:
        is_on = getattr(sys.modules.get("torch"), "is_inference_mode_enabled", None)
        if not (is_on and is_on()):
            return function(*arguments)
        with self.module.inference_mode(False):
            return function(*arguments)

    def describe(self, value: Any) -> Described | None:
        # Each question to a tensor costs about a hundredth of a `put`, so its dtype answers some.
        is_parameter = self._plain_types.get(type(value))
        if is_parameter is None or value.__dict__:
            return None
        name, item_bytes, is_quantized, is_complex = _traits_of(value.dtype)
        if (
            is_quantized
            or value.layout is not self.module.strided
            or value.is_nested
            or (is_complex and value.is_conj())
            or value.is_neg()
            or ((requires_grad := value.requires_grad) and not value.is_leaf)
            or not ((on_gpu := value.is_cuda) or value.is_cpu)
            or (not (storage := value.untyped_storage()).nbytes() and value.numel())
            or value._is_zerotensor()
            or (self._has_names and any(value.names))
        ):
            return None
        device = value.get_device() if on_gpu else HOST
        stream = self.current_stream(device) if on_gpu else None
        shape = tuple(value.shape)
        source = value.data_ptr(), device, item_bytes, shape, value.stride(), stream, True
        return source, (name, shape, requires_grad, is_parameter), storage

    def reduce(self, value: Any) -> Any:
        torch = self.module
        if not isinstance(value, torch.Tensor):
            typed = isinstance(value, torch.TypedStorage)
            storage = value._untyped_storage if typed else value
            if storage.device.type not in ("cpu", "cuda"):
                return NotImplemented
            elements = _elements_of(storage, 1, 0, (storage.nbytes(),), (1,))
            return _storage_of, (elements, value.dtype if typed else torch.uint8)
        if value.requires_grad and not value.is_leaf:
            raise RuntimeError(
                "a tensor with an autograd history cannot be sent, as gradients could not flow "
                "back to this process; send tensor.detach()"
            )
        # The parts of a sparse or nested leaf would otherwise have a history of their own.
        with torch.no_grad():
            reduced = value.__reduce_ex__(5)
        return (*_trim_storage(*reduced[:2]), *reduced[2:])

    def protect(self, array: Any, device: int, stream: int) -> None:
        array.record_stream(_stream_object(device, stream))

    def share(self, array: Any, device: int) -> None:
        self.protect(array, device, self.current_stream(device))

    def describe_new(self, shape: Sequence[int], dtype: Any) -> tuple[int, Spec]:
        found = getattr(self.module, dtype_name(dtype), None)
        if not isinstance(found, self.module.dtype):
            raise InvalidArgument(f"PyTorch has no element type {dtype!r}")
        return found.itemsize, (dtype_name(found), tuple(shape), False, False)

    def build(self, reader: Reader, place: Place, spec: Spec) -> Any:
        torch = self.module
        start, nbytes, alone, offset, strides, came_from = place
        name, shape, requires_grad, is_parameter = spec
        dtype = getattr(torch, name)
        device, as_view = reader.destination(place, True)
        if not nbytes or (alone and not as_view):
            tensor = self._copy(reader, place, device, dtype, shape, strides)
        else:
            if (storage := reader.blocks.get((start, came_from))) is None:
                block = (
                    reader.view(place).torch()
                    if as_view
                    else self._copy(reader, place, device, torch.uint8, (nbytes,), (1,))
                )
                storage = block.untyped_storage()
                if not alone:
                    reader.blocks[start, came_from] = storage
            tensor = torch.empty(0, dtype=dtype, device=_device_object(device))
            tensor.set_(storage, offset, shape, strides)
        if is_parameter:
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_() if requires_grad else tensor

    def _copy(
        self,
        reader: Reader,
        place: Place,
        device: int,
        dtype: Any,
        shape: Sequence[int],
        strides: Sequence[int],
    ) -> Any:
        """A tensor of PyTorch's own that spans the block, and holds its bytes."""
        where = _device_object(device)
        if device == HOST:
            stream = None
            tensor = self.module.empty_strided(shape, strides, dtype=dtype, device=where)
        else:
            stream = self.current_stream(device)
            with _core.Allocating(device, stream):
                tensor = self.module.empty_strided(shape, strides, dtype=dtype, device=where)
            reader.on_gpu.append((self, tensor, device, stream))
        reader.copy_out(place, tensor.data_ptr(), device, stream)
        return tensor


TORCH = Torch()


@cache
def _traits_of(dtype: Any) -> tuple[str, int, bool, bool]:
    """A dtype's name and size, and whether it is quantized or complex."""
    name = dtype_name(dtype)
    return name, dtype.itemsize, name.startswith(("qint", "quint")), dtype.is_complex


@cache
def _device_object(device: int) -> Any:
    return TORCH.module.device("cpu") if device == HOST else TORCH.module.device("cuda", device)


@lru_cache(maxsize=256)
def _stream_object(device: int, stream: int) -> Any:
    """Returns the current stream, cached by its handle, as making it costs more than a copy."""
    return TORCH.module.cuda.current_stream(device)


def _elements_of(
    storage: Any, item_bytes: int, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> Any:
    """A plain tensor on just the bytes that some other kind of tensor uses."""
    torch = TORCH.module
    plain = torch.empty(0, dtype=getattr(torch, _TYPE_OF_SIZE[item_bytes]), device=storage.device)
    return plain.set_(storage, offset, shape, strides)


def _trim_storage(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """Rewrites PyTorch's recipe for a tensor, so that it names its elements and not its storage."""
    torch = TORCH.module
    name = function.__name__ if getattr(function, "__module__", "").startswith("torch._") else ""
    if name == "_rebuild_from_type_v2":
        inner, kind, inner_arguments, state = arguments
        inner, inner_arguments = _trim_storage(inner, inner_arguments)
        return function, (inner, kind, inner_arguments, state)
    if name == "_rebuild_sparse_tensor":
        return _rebuild_sparse, arguments
    if name == "_rebuild_nested_tensor":
        return _rebuild_nested, arguments
    if name not in _ON_A_STORAGE:
        return function, arguments
    storage, offset, shape, strides, *rest = arguments
    typed = isinstance(storage, torch.TypedStorage)
    dtype = storage.dtype if typed else rest[2]
    storage = storage._untyped_storage if typed else storage
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    fits = 0 in shape or (last + 1) * dtype.itemsize <= storage.nbytes()
    if not fits or dtype_name(dtype) in _PACKED or storage.device.type not in ("cpu", "cuda"):
        return function, arguments
    elements = _elements_of(storage, dtype.itemsize, offset, shape, strides)
    return _rebuild_on, (elements, dtype if typed else torch.uint8, function, *rest)


def _storage_of(elements: Any, dtype: Any) -> Any:
    """As pickle delivers a storage: with a type, even if it had none."""
    storage = elements.untyped_storage()
    return TORCH.module.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _rebuild_on(elements: Any, dtype: Any, function: Any, *rest: Any) -> Any:
    layout = elements.storage_offset(), tuple(elements.shape), elements.stride()
    return function(_storage_of(elements, dtype), *layout, *rest)


def _rebuild_nested(elements: Any, *layout: Any) -> Any:
    """PyTorch requires the layout on the CPU, even if it was uploaded with the rest of a batch."""
    return TORCH.module._utils._rebuild_nested_tensor(elements, *(part.cpu() for part in layout))


def _rebuild_sparse(layout: Any, parts: tuple[Any, ...]) -> Any:
    """Rebuilds a sparse tensor. PyTorch's own function keeps each one until a `torch.load`."""
    torch = TORCH.module
    if layout is torch.sparse_coo:
        return torch.sparse_coo_tensor(*parts[:3], check_invariants=False, is_coalesced=parts[3])
    return torch.sparse_compressed_tensor(*parts, layout=layout, check_invariants=False)
