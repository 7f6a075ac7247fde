"""Autograd's graph, and every private API that reading it takes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from forewarn_probe.torch_compat import internals

_STALE = re.compile(r"modified by an inplace operation.*is at version (\d+); expected version (\d+)", re.DOTALL)

clock = torch._C._autograd._get_sequence_nr
"""The number that the next node will get."""


class Stale(NamedTuple):
    """A tensor that a node has saved, and that has been edited since."""

    node: Any
    slot: str
    version: int
    expected: int

    def is_about(self, tensor: Tensor) -> bool:
        """Torch does not say which tensor it is, but its complaint follows the right one's version."""
        before = _read(self.node, self.slot)
        torch.autograd.graph.increment_version(tensor)
        return _read(self.node, self.slot) != before


def version_of(tensor: Tensor) -> int:
    return tensor._version


def version_counter(tensor: Tensor) -> Tensor:
    """A tensor that shares this one's version, and neither its memory nor its graph."""
    with internals.unobserved():
        counter = tensor.detach()
        if (
            type(counter) is Tensor
            and counter.layout == torch.strided
            and not (counter.is_nested or counter.is_quantized)
        ):
            counter.data = counter.new_empty(0)
    return counter


def made_at(node: Any) -> int:
    return int(node._sequence_nr())


def nodes_behind(roots: Iterable[Tensor]) -> list[Any]:
    pending = [root.grad_fn for root in roots]
    found: dict[Any, None] = {}
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found[node] = None
            pending += [earlier for earlier, _ in node.next_functions]
    return list(found)


def stale_in(nodes: list[Any]) -> list[Stale]:
    found = []
    for node in nodes:
        slots = [name for name in dir(node) if name == "saved_tensors" or name.startswith("_raw_saved_")]
        for slot in (name.removeprefix("_raw") for name in slots if name != "_raw_saved_tensors"):
            if versions := _read(node, slot):
                found.append(Stale(node, slot, *versions))
    return found


def versions_in(error: BaseException) -> tuple[int, int] | None:
    """The version that a saved tensor has, and the one that it should have."""
    found = _STALE.search(str(error))
    return (int(found[1]), int(found[2])) if found else None


def _read(node: Any, slot: str) -> tuple[int, int] | None:
    try:
        getattr(node, slot)
    except Exception as error:
        return versions_in(error)
    return None


def saved_bytes(nodes: Iterable[Any]) -> int:
    """Of the tensors that the nodes still hold, but for weights."""
    held: dict[int, int] = {}
    for node in nodes:
        for slot in (name.removeprefix("_raw") for name in dir(node) if name.startswith("_raw_saved_")):
            with suppress(RuntimeError, AttributeError):
                tensor = getattr(node, slot)
                if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
                    held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
    return sum(held.values())


def is_under_a_transform() -> bool:
    """Return whether `vmap`, `grad` or their kin are at work, whose tensors have no version of their own."""
    return bool(torch._C._are_functorch_transforms_active())
