"""Tells the calls that lead to a backward pass. The pass itself stops them, so they are safe to make."""

from __future__ import annotations

import ast

from torch import Tensor, nn

from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.loader import relevance
from forewarn_probe.loader.effects import effects_of, last_name, own_nodes, root_of
from forewarn_probe.loader.scope import Cell, View
from forewarn_probe.loader.texts import node_of

_MOST_SOURCES = 50

started: set[Cell] = set()
"""The trainers that have run. Each was stopped half-way, and is unfit to run again."""


def runs_backward(call: ast.Call, view: View) -> bool:
    """Whether this is torch's own `backward`, or a method of a trainer or an agent of the user's that calls it."""
    if not isinstance(call.func, ast.Attribute):
        return relevance.library_name(call.func, view) == "torch.autograd.backward"
    owner = call.func.value
    if cls := _class_of(owner, view):
        return _differentiates(cls, call.func.attr, set())
    if call.func.attr != "backward":
        return False
    if library := relevance.library_name(call.func, view):
        return library == "torch.autograd.backward"
    if isinstance(owner, (ast.Name, ast.Attribute)):
        return relevance.is_live(root_of(owner), view, Tensor) or _comes_from_model(owner, view)
    return relevance.concerns_model(owner, view) or _comes_from_model(owner, view)


def trains(node: ast.AST, view: View) -> bool:
    return any(runs_backward(call, view) for call in relevance.calls_in(node))


def carries_graph(loop: ast.stmt, before: View, after: View) -> bool:
    """Whether a turn with a backward pass has left a graph in a variable that the next turn hands to a call."""
    called = {last_name(call.func) for call in relevance.calls_in(loop)}
    carried = {
        name
        for name in _handed(loop) & effects_of(loop).binds
        if before.cell(name) and any(each.grad_fn for each in leaves(after.peek(name), Tensor))
    }
    # A slice may leave out the statement that cuts the graph in place.
    bare = {name for each in own_nodes(loop) if isinstance(each, ast.Expr) for name in _handed(each)}
    return "backward" in called and "detach_" not in called and bool(carried) and carried.isdisjoint(bare)


def _handed(node: ast.AST) -> set[str]:
    given = [each for call in relevance.calls_in(node) for each in (*call.args, *call.keywords)]
    return {each.id for argument in given for each in ast.walk(argument) if isinstance(each, ast.Name)}


def trainer_of(call: ast.Call, view: View) -> Cell | None:
    """Where the object that trains was made, if a variable holds it."""
    owner = getattr(call.func, "value", None)
    cell = view.cell(owner.id) if isinstance(owner, ast.Name) and _class_of(owner, view) else None
    return cell and cell.origin()


def is_untouched(made: Cell, view: View) -> bool:
    """Whether no statement since can have changed it, as a loop does that fills an agent's memory."""
    start = made.step.view
    changed = [cell for name in view.timeline.history if (cell := view.cell(name)) is not start.cell(name)]
    return view.timeline is start.timeline and all(cell and cell.step is made.step for cell in changed)


def _class_of(node: ast.AST | None, view: View) -> type | None:
    """The user's class, if it is no model, for `Agent(...)` or a variable that holds that. It builds nothing."""
    if isinstance(node, ast.Name) and (cell := view.cell(node.id)):
        step = cell.origin().step
        node, view = getattr(step.node, "value", None), step.view
    cls = relevance.defined(node.func, view) if isinstance(node, ast.Call) else None
    return cls if isinstance(cls, type) and not issubclass(cls, nn.Module) else None


def _differentiates(cls: type, name: str, seen: set[str]) -> bool:
    seen.add(name)
    method = getattr(cls, name, None)
    function = node_of(method) if callable(method) else None
    called = [each.func for each in ast.walk(function) if isinstance(each, ast.Call)] if function else []
    own = {last_name(each) for each in called if root_of(each) == "self"}
    return "backward" in map(last_name, called) or any(_differentiates(cls, each, seen) for each in own - seen)


def _comes_from_model(node: ast.AST, view: View) -> bool:
    """Whether it is yet to be computed from a model or a tensor, by a call that would not be made unasked."""
    pending = [(node, view)]
    seen: set[Cell] = set()
    while pending and len(seen) < _MOST_SOURCES:
        node, view = pending.pop()
        for name in (each for each in own_nodes(node) if isinstance(each, ast.Name)):
            if (cell := view.cell(name.id)) and cell not in seen:
                seen.add(cell)
                step = cell.origin().step
                if relevance.concerns_model(step.node, step.view):
                    return True
                pending.append((step.node, step.view))
    return False
