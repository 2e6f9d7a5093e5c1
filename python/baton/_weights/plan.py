"""Works out how a model or a state dict is copied into a version."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from baton import _core
from baton._frameworks import HOST, dtype_name, has_description
from baton._values.adapter import Adapter
from baton._values.ndarray_adapters import JAX
from baton._values.payload import Payload, adapter_of
from baton._values.torch_adapter import TORCH
from baton._weights.note import Note
from baton.errors import InvalidArgument

UNSAVED_BYTES = 64 << 10
"""A larger buffer that is in no state dict may be a cache, and is not published."""

Model: TypeAlias = Any
"""A module, a state dict, or pairs of a name and a tensor."""
_Source: TypeAlias = tuple[str, str, tuple[int, ...], int, int, list[int]]


def state_of(model: Model) -> Mapping[Any, Any]:
    if isinstance(model, Mapping):
        return model
    if hasattr(model, "state_dict"):
        return model.state_dict()  # type: ignore[no-any-return]
    if isinstance(model, Iterable) and not hasattr(model, "shape"):
        return dict(model)
    raise InvalidArgument(
        f"weights are a module, a state dict or (name, tensor) pairs, not {type(model).__name__}"
    )


class PlainArray(NamedTuple):
    """An array that can be a named tensor."""

    value: Any
    adapter: Adapter
    source: _Source
    device: int
    stream: int | None


def find_plain_array(key: object, value: Any) -> PlainArray | None:
    adapter = adapter_of(type(value))
    if adapter is None or not key or type(key) is not str:
        return None
    described = adapter.describe(value) or adapter.describe(value := _without_history(key, value))
    if described is None or not has_description(value):
        return None
    address, device, item_bytes, _, steps, stream, _ = described[0]
    if adapter is TORCH:
        strides = [step * item_bytes for step in steps]
    else:
        strides = [] if adapter is JAX else list(value.strides)
    source = key, dtype_name(value.dtype), tuple(value.shape), address, device, strides
    return PlainArray(value, adapter, source, device, stream)


class Contents:
    """A state dict, divided into plain arrays, which become named tensors, and the rest."""

    def __init__(self, state: Mapping[Any, Any]) -> None:
        self.sources: list[_Source] = []
        self.streams: dict[tuple[int, int], None] = {}
        """Each GPU and stream whose work the copy must follow."""
        self.frameworks: dict[Any, str | None] = {}
        self._arrays: list[Any] = []  # A mapping may make its values as they are asked for.
        others = {}
        for key, value in state.items():
            array = find_plain_array(key, value)
            self.frameworks[key] = array.adapter.name if array else None
            if array is None:
                others[key] = _without_history(key, value)
                continue
            self.sources.append(array.source)
            self._arrays.append(array.value)
            if array.stream is not None:
                self.streams[array.device, array.stream] = None
        # PyTorch keeps the versions of a model's modules in `_metadata`.
        self.rest = Payload((others, getattr(state, "_metadata", None)), None, whole_note=True)

    def device(self) -> int:
        """Where the arrays are now. A GPU wins over the host."""
        devices = [source[4] for source in self.sources]
        return max(devices + [source[1] for _, _, source, _ in self.rest.arrays], default=HOST)


def _without_history(key: object, value: Any) -> Any:
    """Weights are values, even if they are parameters or were computed from one."""
    if adapter_of(type(value)) is not TORCH:
        return value
    if value.is_meta:
        raise InvalidArgument(f"cannot copy {key!r}: it is on the meta device, and has no data")
    is_parameter = isinstance(value, TORCH.module.nn.Parameter)
    return value.detach() if is_parameter or getattr(value, "grad_fn", None) else value


class Plan:
    """The table and the note of a version. It is valid for as long as its arrays stay in place."""

    def __init__(self, model: Model, contents: Contents, device: int, cast: str | None) -> None:
        sources, rest = contents.sources, contents.rest
        if cast == "bfloat16":
            _require_bfloat16(contents)
        if rest.nbytes:
            self._packed = _core.Region(rest.nbytes, device)
            rest.write((self._packed, _core.Region(0, HOST)))
            address = self._packed.view(0, "uint8", [rest.nbytes]).address
            sources = [*sources, ("", "uint8", (rest.nbytes,), address, device, [])]
        self.table = _core.WeightsTable(sources, device, cast)
        unsaved = _unsaved_buffers(model, contents)
        self.note = Note(contents.frameworks, rest.note, rest.nbytes, unsaved).to_bytes()


def _unsaved_buffers(model: Model, contents: Contents) -> bytes:
    """Those that a model computes as it is built, and so lacks if that was on the meta device."""
    if not hasattr(model, "named_buffers"):
        return b""
    buffers = {
        name: buffer.detach().to("cpu", copy=True)
        for name, buffer in model.named_buffers()
        if name not in contents.frameworks
        and TORCH.describe(buffer.detach())
        and buffer.nbytes <= UNSAVED_BYTES
    }
    return pickle.dumps(buffers) if buffers else b""


def _require_bfloat16(contents: Contents) -> None:
    for name, dtype, *_ in contents.sources:
        if dtype.startswith("float") and contents.frameworks[name] in ("numpy", "cupy"):
            raise InvalidArgument(
                f"cannot cast {name!r}: {contents.frameworks[name]} has no bfloat16"
            )
