"""Shared weights as the parameters of a PyTorch model, at addresses that never change."""

from __future__ import annotations

import operator
import os
import pickle
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from baton import _core
from baton._frameworks import HOST, dtype_name, has_description
from baton._values.torch_adapter import TORCH
from baton._weights.follower import Follower
from baton._weights.note import Note
from baton.errors import Error, Incompatible, InvalidArgument, Misuse


@dataclass
class _Member:
    """A parameter or buffer. A tied one has several owners and names."""

    tensor: Any
    is_parameter: bool
    owners: list[tuple[Any, str]] = field(default_factory=list)
    """Each module that has it, and the attribute."""
    names: list[str] = field(default_factory=list)
    """In the state dict, which leaves out buffers that are not persistent."""

    def replace(self, tensor: Any) -> None:
        for module, attribute in self.owners:
            setattr(module, attribute, tensor)
        self.tensor = tensor

    def point_at(self, memory: Any) -> None:
        """Keeps the tensor's identity, unless it is of a kind that cannot take other memory."""
        old = self.tensor
        if old.is_meta or old.is_inference():
            self.replace(TORCH.module.Tensor._make_subclass(type(old), memory, old.requires_grad))
            vars(self.tensor).update(vars(old))
        else:
            old.data = memory


def _members_of(model: Any) -> list[_Member]:
    members: dict[int, _Member] = {}
    for module in model.modules():
        for is_parameter, table in ((True, module._parameters), (False, module._buffers)):
            for attribute, tensor in table.items():
                if tensor is not None:
                    member = members.setdefault(id(tensor), _Member(tensor, is_parameter))
                    member.owners.append((module, attribute))
    for name, value in model.state_dict(keep_vars=True).items():
        if id(value) not in members or not has_description(value):
            raise InvalidArgument(
                f"cannot bind {name!r}, which is no plain parameter or buffer; use baton.load"
            )
        members[id(value)].names.append(name)
    return list(members.values())


def _find_unsaved(model: Any, version: _core.WeightsVersion) -> dict[int, Any]:
    """By their ids, the publisher's values for meta buffers that are in no state dict."""
    note = Note.from_bytes(version.note)
    values = pickle.loads(note.unsaved_buffers) if note and note.unsaved_buffers else {}
    return {
        id(buffer): values[name].to(buffer.dtype)
        for name, buffer in model.named_buffers()
        if buffer.is_meta and name in values and values[name].shape == buffer.shape
    }


def _match(
    members: list[_Member], version: _core.WeightsVersion, device: Any
) -> list[_core.Tensor | None]:
    """Returns each member's published tensor, if it has a name. Raises unless all of them fit."""
    tensors = version.tensors()
    # A checkpoint has a tied tensor under only one of its names.
    names = [[name for name in each.names if name in tensors] or each.names for each in members]
    version.require_tensors(
        [
            (name, dtype_name(member.tensor.dtype), tuple(member.tensor.shape))
            for member, own in zip(members, names, strict=True)
            for name in own
        ]
    )
    for member, own in zip(members, names, strict=True):
        module, attribute = member.owners[0]
        label = own[0] if own else f"{type(module).__name__}.{attribute}"
        if len({tensors[name].address for name in own}) > 1:
            raise Incompatible(f"the model ties {' and '.join(own)}, which are published apart")
        if member.tensor.is_meta and not own:
            raise Incompatible(
                f"{label} is on the meta device, and is not published, as it is in no state dict; "
                "give that buffer its values before you bind"
            )
        if member.tensor.device.type not in ("meta", "cpu") and member.tensor.device != device:
            raise Incompatible(
                f"{label} is on {member.tensor.device}, and the weights are on {device}; "
                "share them on the model's device, or use baton.load and copy them"
            )
    return [tensors[own[0]] if own else None for own in names]


class _Places:
    """Where some parameters or buffers are in their modules, to look them up quickly."""

    def __init__(self) -> None:
        self._tables: list[dict[str, Any]] = []
        self._attributes: list[str] = []

    def add(self, table: dict[str, Any], attribute: str) -> None:
        self._tables.append(table)
        self._attributes.append(attribute)

    def tensors(self) -> list[Any]:
        return list(map(operator.getitem, self._tables, self._attributes))


class BoundWeights(Follower):
    """Keeps a model's parameters on shared weights. Call `bind` to get one.

    The model stays valid without this object, on the version that it has.
    """

    def __init__(
        self, name: str, model: Any, timeout: float | None, socket: str | os.PathLike[str] | None
    ) -> None:
        if not hasattr(model, "_parameters") or not hasattr(model, "state_dict"):
            raise InvalidArgument(f"bind takes a torch.nn.Module, not {type(model).__name__}")
        members = _members_of(model)
        self._mapped = self._follow(name, socket, timeout)
        gpu = self._mapped.device
        self._device = TORCH.module.device("cpu" if gpu == HOST else f"cuda:{gpu}")
        self._modules = {id(module): module for module in model.modules()}
        self._parameters, self._buffers = _Places(), _Places()
        self._parameter_names: list[str] = []
        self._addresses: list[int] = []
        self._buffer_sources: list[Any] = []
        self._is_moving = False
        with TORCH.module.inference_mode(False):
            unsaved = _find_unsaved(model, self._mapped)
            for member in members:
                member.tensor = unsaved.get(id(member.tensor), member.tensor)
            tensors = _match(members, self._mapped, self._device)
            for member, tensor in zip(members, tensors, strict=True):
                self._bind(member, tensor)
        self._finish_moving()

    def _bind(self, member: _Member, tensor: _core.Tensor | None) -> None:
        if tensor is None:
            if not member.is_parameter:
                member.replace(member.tensor.to(self._device))
            return
        view = tensor.torch()
        if not member.is_parameter:
            # Its own memory may be read-only, as after `load`.
            member.point_at(TORCH.module.empty_like(view))
            self._buffers.add(member.owners[0][0]._buffers, member.owners[0][1])
            self._buffer_sources.append(view)
            return
        member.point_at(view)
        for module, attribute in member.owners:
            self._parameters.add(module._parameters, attribute)
            self._parameter_names.append(member.names[0])
            self._addresses.append(view.data_ptr())

    def refresh(self, timeout: float | None = 0) -> bool:
        """Gives the model the newest version, and returns whether that was new.

        It blocks for up to `timeout` seconds for a new version: by default not at all, and with
        None for ever. If there is one, it waits for all of this process's work on the GPU. Call it
        between forward passes, as you would an optimizer's `step`.

        Raises:
            Incompatible: The newest version has other tensors than the bound one.
            Misuse: A forward pass or a graph capture is under way, or a parameter was replaced.
        """
        with self._refreshing:
            if timeout == 0 and not self._is_moving and not self._reader.wait(0):
                return False
            # Checked before the wait, so that a large model does not delay the version.
            parameters = self._require_still_bound()
            if self._reader.wait(0 if self._is_moving else timeout):
                self._move()
            elif not self._is_moving:
                return False
            _mark_as_changed(parameters)
            self._finish_moving()
            return True

    def _move(self) -> None:
        self._require_no_use()
        # Set first, so that the next call finishes a move that Ctrl-C interrupts.
        was_moving, self._is_moving = self._is_moving, True
        try:
            self._reader.refresh(self._mapped)
        except Error:
            self._is_moving = was_moving
            raise

    def _finish_moving(self) -> None:
        torch = TORCH.module
        if self._buffer_sources:
            # Only in this mode can both kinds of tensor be written.
            with torch.inference_mode():
                torch._foreach_copy_(self._buffers.tensors(), self._buffer_sources)
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()
        self.version = self._mapped.number
        self._is_moving = False

    def _require_no_use(self) -> None:
        if self._device.type == "cuda" and TORCH.module.cuda.is_current_stream_capturing():
            raise Misuse("refresh cannot be captured into a graph; call it between replays")
        frame: FrameType | None
        for frame in sys._current_frames().values():
            while frame is not None:
                is_a_pass = frame.f_code.co_name in ("forward", "_call_impl")
                if is_a_pass and id(frame.f_locals.get("self")) in self._modules:
                    raise Misuse(
                        "a forward pass of the model is under way, and would mix two versions; "
                        "call refresh between passes, in their thread or under their lock"
                    )
                frame = frame.f_back

    def _require_still_bound(self) -> list[Any]:
        """Returns the parameters. One that has left the shared memory would stay stale."""
        try:
            parameters = self._parameters.tensors()
            addresses = list(map(TORCH.module.Tensor.data_ptr, parameters))
        except (KeyError, TypeError):
            raise Misuse("a parameter was removed since the model was bound; bind again") from None
        if addresses != self._addresses:
            first = list(map(operator.eq, addresses, self._addresses)).index(False)
            raise Misuse(
                f"{self._parameter_names[first]} was moved, cast or replaced since the model was "
                "bound, and no longer follows the weights; bind again"
            )
        return parameters


def _mark_as_changed(parameters: list[Any]) -> None:
    """Drops autocast's copies of them, and has autograd refuse a backward pass across the move."""
    TORCH.module.clear_autocast_cache()
    increment = TORCH.module.autograd.graph.increment_version
    try:
        increment(parameters)
    except (TypeError, RuntimeError):  # Older releases of PyTorch take one at a time.
        for parameter in parameters:
            increment(parameter)


def bind(
    name: str,
    model: Any,
    timeout: float | None = None,
    *,
    socket: str | os.PathLike[str] | None = None,
) -> BoundWeights:
    """Makes the parameters of a PyTorch model the weights that were shared under `name`.

    It blocks until they have been published. The parameters then keep their addresses through every
    `refresh`, so CUDA graphs and compiled code go on working. They are read-only on a GPU, and
    copy-on-write on the host. Buffers are private copies, which `refresh` overwrites.

    Args:
        name: The name that was given to `share`.
        model: A module on the weights' device, on the CPU or on the meta device.
        timeout: How many seconds to wait for the first version. None means no limit.
        socket: The owner's socket, for a reader with another user or `/dev/shm`.

    Raises:
        Incompatible: The model's names, shapes, types, ties or device differ. It is not changed.
        Timeout: No weights were published in time.
        ChannelFull: The weights already have 256 readers.
    """
    return BoundWeights(name, model, timeout, socket)
