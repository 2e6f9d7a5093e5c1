"""Lets Ray's actors on one node pass tensors through Baton, and not through the object store."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import torch
from ray.experimental import (
    CommunicatorMetadata,
    TensorTransportManager,
    TensorTransportMetadata,
    register_tensor_transport,
)

from baton._tickets import Store, Ticket, discard, redeem
from baton._values.channel import NO_BUDGET
from baton.errors import Misuse

__all__ = ["register"]

NAME = "baton"


@dataclass
class _Metadata(TensorTransportMetadata):  # type: ignore[misc]
    ticket: Ticket | None = None


class _Transport(TensorTransportManager):  # type: ignore[misc]
    """Ray may read a reference many times, so its ticket lasts until Ray frees it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stores: dict[str, Store] = {}

    def tensor_transport_backend(self) -> str:
        return NAME.upper()

    @staticmethod
    def is_one_sided() -> bool:
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        return True

    def abort_transport(self, obj_id: str, communicator_metadata: Any) -> None:
        """There is nothing to do, as a read ends by itself when the other actor dies."""

    def actor_has_tensor_transport(self, actor: Any) -> bool:
        return True

    def get_communicator_metadata(self, src_actor: Any, dst_actor: Any, backend: Any = None) -> Any:
        return CommunicatorMetadata()

    def extract_tensor_transport_metadata(self, obj_id: str, rdt_object: list[Any]) -> _Metadata:
        device = next((each.device for each in rdt_object if each.is_cuda), torch.device("cpu"))
        with self._lock:
            if str(device) not in self._stores:
                # At a budget, a task would wait for references that only its caller can drop.
                self._stores[str(device)] = Store(device, max_bytes=NO_BUDGET)
        ticket = self._stores[str(device)].put([each.detach() for each in rdt_object], lasts=True)
        return _Metadata([(each.shape, each.dtype) for each in rdt_object], device.type, ticket)

    def recv_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: _Metadata,
        communicator_metadata: Any,
        target_buffers: list[Any] | None = None,
    ) -> list[Any]:
        assert tensor_transport_metadata.ticket
        tensors: list[Any] = redeem(tensor_transport_metadata.ticket)
        if target_buffers:
            tensors = [to.copy_(each) for to, each in zip(target_buffers, tensors, strict=True)]
        # Ray hands them to a task in another thread, which may have another stream.
        for device in {each.device for each in tensors if each.is_cuda}:
            torch.cuda.current_stream(device).synchronize()
        return tensors

    def send_multiple_tensors(self, *arguments: Any, **keywords: Any) -> None:
        raise Misuse("this transport is one-sided, so only its receiver acts")

    def garbage_collect(self, obj_id: str, tensor_transport_meta: _Metadata, tensors: Any) -> None:
        assert tensor_transport_meta.ticket
        discard(tensor_transport_meta.ticket)


def register() -> None:
    """Makes "baton" a value for `@ray.method(tensor_transport=...)`. It does not block.

    Call it once, in the process that creates the actors, before it defines them.
    """
    register_tensor_transport(NAME, ["cuda", "cpu"], _Transport, torch.Tensor)
