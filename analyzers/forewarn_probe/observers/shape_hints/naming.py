"""Finds which sizes follow an input, by calling the model again with one axis of that input changed."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from forewarn_probe.engine import calls
from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.observers.shape_hints.watching import WatchedCall
from forewarn_probe.runtime import channel, doubts
from forewarn_probe.runtime.syntax import node_of

_SPATIAL = {3: "L", 4: "HW", 5: "DHW"}


class Axis(NamedTuple):
    name: str
    old: int
    new: int
    run: WatchedCall
    """The call with the new size."""
    scales: bool
    """Whether it may be a factor. `H*W*16` would hide that an image has been pooled."""


def axes_of(run: WatchedCall) -> list[Axis]:
    """The axes that the model takes at another size too."""
    tensors = [each for each in leaves([run.args, run.kwargs], Tensor) if not each.is_nested and each.dim()]
    found: list[Axis] = []
    changed: set[tuple[int, int]] = set()
    for tensor, at, name in _annotated(run) or (_usual(tensors[0]) if tensors else ()):
        old = tensor.shape[at]
        if not old or (id(tensor), at) in changed or any(axis.name == name for axis in found):
            continue
        spatial = name in ("D", "H", "W", "L")
        # A sequence may be as long as the model allows, and an image may have to divide evenly.
        sizes = [old * 2] if spatial else [old - 1 if old > 2 else old + 1, old * 2]
        for new, group in ((new, group) for new in dict.fromkeys(sizes) for group in _groups(tensors, tensor, at)):
            again = _call_resized(run, group, new)
            if again and (again.ended if run.ended else again.progress == run.progress):
                found.append(Axis(name, old, new, again, not spatial))
                changed |= group
                break
    if not _annotated(run) and any(axis.name == "B" and _is_time(run, axis) for axis in found):
        found = [axis._replace(name={"B": "T", "T": "B"}.get(axis.name, axis.name)) for axis in found]
    return sorted(found, key=lambda axis: axis.name != "B")


def name(size: int, others: list[tuple[Axis, int]]) -> str:
    """`others` has what the size became when each axis changed."""
    followed = [axis for axis, other in others if size and size * axis.new == other * axis.old]
    if len(followed) == 1 and size == followed[0].old:
        return followed[0].name
    factors = [axis for axis in followed if axis.scales]
    rest, remainder = divmod(size, math.prod(axis.old for axis in factors))
    if remainder or not factors:
        return str(size)
    return "*".join([*(axis.name for axis in factors), *[str(rest)] * (rest != 1)])


def _usual(tensor: Tensor) -> Iterator[tuple[Tensor, int, str]]:
    rank = tensor.dim()
    yield tensor, 0, "B" if rank > 1 else "N"
    if rank == 3 or (rank == 2 and not tensor.is_floating_point()):
        yield tensor, 1, "T"
    for at, letter in enumerate(_SPATIAL.get(rank, ""), 2):
        yield tensor, at, letter


def _annotated(run: WatchedCall) -> list[tuple[Tensor, int, str]]:
    """The axes that jaxtyping names, as in `Float[Tensor, "batch seq dim"]`. Read as text, so it need not be there."""
    assert run.model is not None
    function, found = node_of(run.model.forward), []
    given: dict[str, Any] = {}
    with suppress(TypeError, ValueError):
        given = inspect.signature(run.model.forward).bind(*run.args, **run.kwargs).arguments
    for parameter in (*function.args.args, *function.args.kwonlyargs) if function else ():
        tensor = given.get(parameter.arg)
        if not isinstance(tensor, Tensor) or not parameter.annotation:
            continue
        words, rank = _dimensions(parameter.annotation), tensor.dim()
        many = next((at for at, word in enumerate(words) if word == "..." or "*" in word[:2]), len(words))
        if len(words) == rank or (many < len(words) <= rank + 1):
            for at, word in enumerate(words):
                label = word.lstrip("#*?").partition("=")[0]
                if label.isidentifier() and label[0] != "_" and (at != many or len(words) == rank):
                    found.append((tensor, at if at <= many else rank - len(words) + at, label))
    return found


def _dimensions(annotation: ast.expr) -> list[str]:
    for node in ast.walk(annotation):
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple) and len(node.slice.elts) == 2:
            last = node.slice.elts[1]
            if isinstance(last, ast.Constant) and isinstance(last.value, str):
                return last.value.split()
    return []


def _groups(tensors: list[Tensor], tensor: Tensor, at: int) -> Iterator[set[tuple[int, int]]]:
    """The axis alone, then with more and more of the other inputs' axes that may have to agree with it."""
    alone, old = {(id(tensor), at)}, tensor.shape[at]
    equal = [(each, axis) for each in tensors if each is not tensor for axis, n in enumerate(each.shape) if n == old]
    parallel = alone | {(id(each), axis) for each, axis in equal if axis == at}
    every = alone | {(id(each), axis) for each, axis in equal}
    return map(set, dict.fromkeys(map(frozenset, (alone, parallel, every))))


def _call_resized(run: WatchedCall, group: set[tuple[int, int]], size: int) -> WatchedCall | None:
    def resized(tree: Any) -> Any:
        if type(tree) in (list, tuple):
            return type(tree)(map(resized, tree))
        if type(tree) is dict:
            return {key: resized(item) for key, item in tree.items()}
        for at in [at for owner, at in group if owner == id(tree)]:
            tree = tree.index_select(at, torch.arange(size) % tree.shape[at])
        return tree

    assert run.model is not None
    with channel.held() as messages, doubts.ledger(), suppress(Exception, SystemExit, doubts.Unavailable):
        calls.run_module(run.model, resized(run.args), resized(run.kwargs))
    return next((each for each in messages if isinstance(each, WatchedCall) and each.model is run.model), None)


def _is_time(run: WatchedCall, axis: Axis) -> bool:
    return (axis.old, axis.new) in zip(run.first_axis_is_time, axis.run.first_axis_is_time)
