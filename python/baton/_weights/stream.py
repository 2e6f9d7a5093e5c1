"""Weights that pass through a bounded buffer, one tensor after another."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

from baton import _core
from baton._frameworks import DTYPES, HOST, dtype_name, parse_device
from baton._values.adapter import Adapter
from baton._values.payload import adapter_of
from baton._values.torch_adapter import TORCH
from baton._weights.plan import Model, find_plain_array, state_of
from baton.errors import InvalidArgument, OwnerLost, Timeout

_Weight: TypeAlias = tuple[_core.WeightSource, Any, Adapter, int | None]
"""A source, the array that has its memory, and that one's framework and stream."""
_Piece: TypeAlias = tuple[str, _core.Tensor, tuple[str, list[int], int] | None]
"""A name and a tensor. A piece also has the type and shape of the whole, and its start."""


def send_weights(
    name: str,
    weights: Model,
    *,
    receivers: int = 1,
    buffer_bytes: int = 1 << 30,
    device: object = None,
    dtype: object = None,
    timeout: float | None = None,
    socket: str | os.PathLike[str] | None = None,
    socket_group: str | int | None = None,
) -> None:
    """Sends one version of a model to the processes that call `receive_weights` with this `name`.

    It blocks until the receivers have come, and until each that lives has had every tensor. Each
    is copied on the current stream before the next is asked for, so a generator may reuse its
    memory. If this raises, the receivers get an error too.

    Args:
        name: The name of the channel, which lasts for this call.
        weights: Any iterable of a name and an array, or a module or a state dict.
        receivers: How many receivers to wait for.
        buffer_bytes: The most memory that the stream takes, beside the tensors that receivers keep.
            It is at least 4 MiB, and a tensor may be larger.
        device: Where the buffer is: "cuda", "cuda:N" or "cpu". None means with the first array.
        dtype: The type to which floats are cast, as in `share`.
        timeout: How many seconds each wait for the receivers may take. None means no limit.
        socket: The path of a Unix socket through which containers and other users attach.
        socket_group: A group, by name or number, whose members may also use the socket.

    Raises:
        Timeout: Too few receivers came, or one stopped reading.
        NameInUse: Another live process owns the name.
        InvalidArgument: An argument is not acceptable, or a value is not a plain array.
    """
    if receivers < 1 or buffer_bytes < 1:
        raise InvalidArgument("receivers and buffer_bytes must be positive")
    arrays = itertools.starmap(_require_plain, _pairs_of(weights))
    first = list(itertools.islice(arrays, 1))
    if device is None:
        device = first[0][0].device if first and first[0][0].device != HOST else "cpu"
    cast = None if dtype is None else dtype_name(dtype)
    group = "" if socket_group is None else str(socket_group)
    sender = _core.WeightsSender(name, parse_device(device), buffer_bytes, cast, socket, group)
    try:
        if not sender.wait_for_receivers(receivers, timeout):
            raise Timeout(f'fewer than {receivers} receivers of "{name}" came within {timeout} s')
        while weight := first.pop() if first else next(arrays, None):
            source, array, adapter, stream = weight
            sender.add(source, stream, timeout)
            if stream is not None:
                adapter.protect(array, source.device, stream)
            del weight, array  # A generator may need the memory for the next.
        sender.finish(timeout)
    finally:
        sender.close()


def _pairs_of(weights: Model) -> Iterable[tuple[Any, Any]]:
    """Unlike `state_of`, it reads an iterable only as far as it is asked to."""
    is_whole = isinstance(weights, Mapping) or hasattr(weights, "state_dict")
    if is_whole or not isinstance(weights, Iterable) or hasattr(weights, "shape"):
        return state_of(weights).items()
    return weights


@cache
def _quick_name(kind: type, dtype: object) -> str | None:
    """The type's name, if the binding can describe such tensors. It cannot see a lazy conjugate."""
    is_plain = kind in (TORCH.module.Tensor, TORCH.module.nn.Parameter)
    name = dtype_name(dtype)
    return name if is_plain and name in DTYPES and not name.startswith("complex") else None


def _require_plain(key: object, value: Any) -> _Weight:
    kind: type = type(value)
    # Most tensors go this way, which takes a third of the time.
    if (
        adapter_of(kind) is TORCH
        and type(key) is str
        and key
        and (dtype := _quick_name(kind, value.dtype))
        and (source := _core.WeightSource.of(key, value, dtype))
        and not value.is_neg()
        and value.untyped_storage().nbytes()
    ):
        gpu = source.device
        return source, value, TORCH, None if gpu == HOST else TORCH.current_stream(gpu)
    if array := find_plain_array(key, value):
        return _core.WeightSource(array.source), array.value, array.adapter, array.stream
    raise InvalidArgument(
        f"cannot send {key!r} ({type(value).__name__}): a stream carries names that are strings, "
        "and dense arrays of numbers with up to 8 dimensions"
    )


def receive_weights(
    name: str, timeout: float | None = None, *, socket: str | os.PathLike[str] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yields the name and the PyTorch tensor of each weight in the next version that is sent.

    The iterator ends only when the version is complete. Its tensors are on the buffer's device, and
    stay valid for as long as you keep them. They are read-only on a GPU.

    Args:
        name: The name that is given to `send_weights`.
        timeout: How many seconds each wait for the sender may take. None means no limit.
        socket: The sender's socket, for a receiver with another user or `/dev/shm`.

    Raises:
        OwnerLost: The sender died or failed part-way, so what was yielded is incomplete.
        Timeout: Nothing came in time.
    """
    count = 0
    try:
        for pair in _join_pieces(_pieces_from(name, timeout, socket)):
            count += 1
            yield pair
    except OwnerLost:
        raise OwnerLost(
            f'the sender of "{name}" died or failed after {count} tensors; they are incomplete'
        ) from None


def _pieces_from(
    name: str, timeout: float | None, socket: str | os.PathLike[str] | None
) -> Iterator[_Piece]:
    receiver = _core.WeightsReceiver(name, socket)
    try:
        while (bucket := receiver.receive(timeout)) is not None:
            yield from bucket
            del bucket
    finally:
        del receiver  # A traceback keeps this frame, and a later sender must not wait for that.


def _join_pieces(pieces: Iterator[_Piece]) -> Iterator[tuple[str, Any]]:
    """A tensor that comes in pieces is put together in PyTorch's own memory."""
    torch = TORCH.module
    for key, piece, place in pieces:
        if place is None:
            yield key, piece.torch()
            continue
        dtype, shape, start = place
        part, end = piece.torch(), start + piece.nbytes
        if start == 0:
            whole = torch.empty(shape, dtype=getattr(torch, dtype), device=part.device)
        whole.view(-1).view(torch.uint8)[start:end].copy_(part)
        del piece, part
        if end == whole.nbytes:
            if whole.is_cuda:  # So that it is ready on any stream, as the others are.
                torch.cuda.current_stream(whole.device).synchronize()
            yield key, whole
            del whole
