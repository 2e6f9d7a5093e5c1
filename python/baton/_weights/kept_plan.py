"""Publishes from an earlier plan, for as long as that still describes the model."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from baton import _core
from baton._values.torch_adapter import TORCH
from baton._weights.plan import Contents, Model, Plan

_MAKE_A_STATE_DICT = ("state_dict", "_save_to_state_dict", "get_extra_state")


@dataclass(frozen=True)
class KeptPlan:
    """A plan, and the inventory that tells whether it still holds. It keeps no tensor alive."""

    plan: Plan
    gpus: list[int]
    inventory: _core.Inventory
    is_of_a_module: bool
    metadata: object = None
    """That of a state dict. A module's follows from its inventory."""

    @staticmethod
    def of(
        plan: Plan, contents: Contents, model: Model, state: Mapping[Any, Any]
    ) -> KeptPlan | None:
        """Returns None unless all entries are plain tensors of PyTorch."""
        if set(contents.frameworks.values()) != {"torch"}:
            return None
        # An inventory cannot see that a tensor has become its lazy conjugate.
        if any(source[1].startswith("complex") for source in contents.sources):
            return None
        inventory, addresses = _core.Inventory(), [source[3] for source in contents.sources]

        def finds_the_plans_tensors(walked: object) -> bool:
            return [tensor.data_ptr() for tensor in inventory.take(walked) or ()] == addresses

        gpus = [gpu for gpu, _ in contents.streams]
        if _is_plain_module(model) and finds_the_plans_tensors(model):
            return KeptPlan(plan, gpus, inventory, True)
        if isinstance(state, dict) and finds_the_plans_tensors(state):
            return KeptPlan(plan, gpus, inventory, False, copy.deepcopy(_metadata_of(state)))
        return None

    def publish(
        self, publisher: _core.WeightsPublisher, model: Model, timeout: float | None
    ) -> int | None:
        """Returns the version's number, or publishes nothing and returns None if it has changed."""
        if not self.is_of_a_module and _metadata_of(model) != self.metadata:
            return None
        streams = [(gpu, TORCH.current_stream(gpu)) for gpu in self.gpus]
        plan = self.plan
        return publisher.publish(plan.table, plan.note, streams, timeout, self.inventory, model)


def _metadata_of(state: object) -> object:
    return getattr(state, "_metadata", None)


def _is_plain_module(model: Model) -> bool:
    """Whether it is a module that makes its state dict with none of its own code."""
    base = TORCH.module.nn.Module
    if not isinstance(model, base):
        return False
    modules = list(model.modules())
    kinds = set(map(type, modules))
    return all(
        all(getattr(kind, method) is getattr(base, method) for kind in kinds)
        and not any(method in vars(module) for module in modules)
        for method in _MAKE_A_STATE_DICT
    )
