"""Turns statements into steps, and holds the steps that have statements of their own."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from forewarn_probe import doubts
from forewarn_probe.doubts import Unavailable
from forewarn_probe.loader import memories, relevance, training
from forewarn_probe.loader.effects import (
    Function,
    alias_of,
    bound_by,
    effects_of,
    ends_program,
    last_name,
    own_nodes,
    root_of,
)
from forewarn_probe.loader.imports import Import, StarImport, one_by_one
from forewarn_probe.loader.scope import UNBOUND, Cell, Scope, Timeline, View
from forewarn_probe.loader.statements import Definition, Jump, Statement, is_ambient, run_ambient
from forewarn_probe.loader.step import Context, Known, Step
from forewarn_probe.protocol import Doubt
from forewarn_probe.stand_ins.training import second_batch

# A loop over a short list, of sizes or of models, is a list of examples.
_MOST_TURNS = 8


class Block:
    def __init__(self, body: Iterable[ast.stmt], scope: Scope, timeline: Timeline, context: Context) -> None:
        self.scope = scope
        self.timeline = timeline
        self.steps: list[Step] = []
        for statement in body:
            for node in _pieces(statement):
                self._add(node, context)

    def _add(self, node: ast.stmt, context: Context) -> None:
        view = self.timeline.now()
        step = _kind_of(node)(node, self.scope, view, context)
        self.steps.append(step)
        effects = effects_of(node)
        binds = effects.binds | {each.name for each in own_nodes(node) if isinstance(each, ast.alias)} & {"*"}
        changes = {name for name in effects.changes if not relevance.library_name(ast.Name(name), view)}
        if isinstance(step, Statement):
            step.handed = set(step.variables_handed_over()) - changes - binds
            changes |= step.handed
        for name in effects.called:
            # A function that is called for its effect may set or change globals.
            if (cell := view.cell(name)) and isinstance(function := cell.origin().step.node, Function):
                inner = effects_of(*function.body)
                parameters = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
                binds |= inner.shared & inner.binds
                changes |= {
                    each for each in inner.changes - parameters if not relevance.library_name(ast.Name(each), view)
                }
        for name in list(changes):
            while (cell := view.cell(name)) and (name := alias_of(cell.origin().step.node)) not in ("", *changes):
                if relevance.library_name(ast.Name(name), view):
                    break  # `saved = torch.load(path)["model"]` is no part of `torch`.
                changes.add(name)
        for name in sorted(binds | changes):
            earlier = view.cell(name)
            if name in binds or earlier:
                self.scope.note_binding(name)
                self.timeline.add(Cell(step, name, earlier, changed=name not in binds))

    def load(self) -> None:
        for step in self.steps:
            step.load()

    def explore(self) -> Step | None:
        reachable = itertools.takewhile(lambda step: not ends_program(step.node), self.steps)
        return next(filter(None, (step.explore() for step in reachable)), None)

    def get(self, name: str) -> Any:
        return (
            self.timeline.now().get(name) if name in self.timeline.history or "*" in self.timeline.history else UNBOUND
        )


def _pieces(statement: ast.stmt) -> Iterable[ast.stmt]:
    """`import a, b` or `model, log = Net(), open_log()` as two statements, so that one can run without the other."""
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return one_by_one(statement)
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        targets, values = (getattr(side, "elts", []) for side in (statement.targets[0], statement.value))
        names = {each.id for each in targets if isinstance(each, ast.Name)}
        read = {each.id for each in ast.walk(statement.value) if isinstance(each, ast.Name)}
        plain = len(names) == len(targets) == len(values) > 1 and all(isinstance(each, ast.Call) for each in values)
        if plain and names.isdisjoint(read):
            return [ast.copy_location(ast.Assign([target], value), value) for target, value in zip(targets, values)]
    return [statement]


def _kind_of(node: ast.stmt) -> type[Step]:
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return StarImport if bound_by(node.names[0]) == "*" else Import
    if isinstance(node, (*Function, ast.ClassDef)):
        return Definition
    if isinstance(node, (ast.Return, ast.Break, ast.Continue)):
        return Jump
    if isinstance(node, (ast.For, ast.While)):
        return Loop
    return Branch if isinstance(node, ast.If) else Guarded if isinstance(node, (ast.With, ast.Try)) else Statement


def bind(
    timeline: Timeline, owner: Step, scope: Scope, name: str, compute: Callable[[], Any], value: Any = UNBOUND
) -> None:
    scope.note_binding(name)
    timeline.add(Cell(Known(owner, scope, compute, value), name, None, changed=False))


class Compound(Step):
    """A statement whose body becomes a block of steps."""

    block: Block | None = None

    def open(self, body: list[ast.stmt], context: Context, before: View | None = None) -> Block:
        block = Block(body, self.scope, Timeline(before or self.view), context)
        block.load()
        return block

    def peek(self, name: str) -> Any:
        return self.block.timeline.now().peek(name) if self.block else super().peek(name)

    def matters(self) -> bool:
        jumps = any(isinstance(node, (ast.Return, ast.Break, ast.Continue)) for node in own_nodes(self.node))
        return jumps or relevance.concerns_model(self.node, self.view) or training.trains(self.node, self.view)

    def has_ambient(self) -> bool:
        return any(isinstance(node, ast.stmt) and is_ambient(node, self.view) for node in own_nodes(self.node))


class Branch(Compound):
    node: ast.If

    def taken(self) -> Block:
        if self.block is None:
            with doubts.ledger() as reasons:
                try:
                    passed = self.decide()
                except Unavailable:
                    # Any branch will do for a guess, but for one that gives up.
                    passed = not isinstance(self.node.body[-1], (ast.Return, ast.Raise, ast.Continue, ast.Break))
                    doubts.note(Doubt("branch", "", self.part(self.node.test).span))
            context = replace(self.context, in_main_block=True) if passed and self.is_main_block() else self.context
            self.block = self.open(self.node.body if passed else self.node.orelse, context.doubting(*reasons))
        return self.block

    def decide(self) -> bool:
        if self.is_main_block():
            return self.scope.module.is_script
        return not self.part(ast.copy_location(ast.UnaryOp(ast.Not(), self.node.test), self.node.test)).give()

    def is_main_block(self) -> bool:
        test = self.node.test
        sides = (
            [test.left, *test.comparators] if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq) else []
        )
        return {ast.unparse(side) for side in sides} == {"__name__", "'__main__'"}

    def give(self, name: str) -> Any:
        return self.taken().get(name)

    def alter(self, name: str, value: Any) -> Any:
        return self.taken().timeline.now().get(name)

    def load(self) -> None:
        if self.has_ambient():
            self.taken()

    def explore(self) -> Step | None:
        return self.taken().explore() if self.is_main_block() or self.matters() else None


class Guarded(Compound):
    """`with` and `try`. They run whole unless there is a model inside."""

    node: ast.With | ast.Try

    def opened(self) -> Block | None:
        # A `try` that only reports and gives up handles nothing, so its imports need not stand or fall together.
        idle = isinstance(self.node, ast.Try) and self.node.handlers and all(map(_gives_up, self.node.handlers))
        if self.block is None and self.doubts is None and (idle or self.matters()):
            if isinstance(self.node, ast.With):
                self.block = self._open_with(self.node)
            else:
                handled = [handler for handler in self.node.handlers if not _gives_up(handler)]
                caught = {name for handler in handled for name in _exceptions(handler.type)}
                context = replace(self.context, caught=self.context.caught | caught)
                self.block = self.open([*self.node.body, *self.node.orelse], context)
        return self.block

    def _open_with(self, node: ast.With) -> Block:
        timeline, context = Timeline(self.view), self.context
        for item in node.items:
            manager = item.context_expr
            name = last_name(manager.func) if isinstance(manager, ast.Call) else ""
            if isinstance(manager, ast.Call) and ("aises" in name or name == "suppress"):
                caught = [each for argument in manager.args for each in _exceptions(argument)]
                context = replace(context, caught=context.caught | {*caught})
            elif isinstance(item.optional_vars, ast.Name):
                part = self.part(manager)
                bind(timeline, self, self.scope, item.optional_vars.id, lambda part=part: part.give().__enter__())  # type: ignore[misc]
            elif isinstance(manager, ast.Name) or relevance.library_name(
                ast.Name(root_of(manager)), self.view
            ).startswith("torch"):
                context = replace(context, managers=(*context.managers, self._manager(manager)))
        return self.open(node.body, context, timeline.now())

    def _manager(self, node: ast.expr) -> Callable[[], Any]:
        def fresh() -> Any:
            part = self.part(node)
            try:
                return part.give()
            except Unavailable:
                doubts.note(Doubt("left-out", "", part.span))
                return nullcontext()

        return fresh

    def give(self, name: str) -> Any:
        return block.timeline.now().get(name) if (block := self.opened()) else super().give(name)

    def alter(self, name: str, value: Any) -> Any:
        return block.timeline.now().get(name) if (block := self.opened()) else super().alter(name, value)

    def load(self) -> None:
        if self.has_ambient() and not self.opened():
            run_ambient(self)

    def explore(self) -> Step | None:
        return block.explore() if (block := self.opened()) else None


def _exceptions(node: ast.expr | None) -> list[str]:
    if node is None:
        return ["BaseException"]
    return [last_name(each) for each in (node.elts if isinstance(node, ast.Tuple) else [node])]


def _gives_up(handler: ast.ExceptHandler) -> bool:
    exits = any(last_name(call.func).endswith("exit") for call in relevance.calls_in(handler))
    return exits or any(isinstance(node, ast.Raise) for node in own_nodes(handler))


class Loop(Compound):
    """A loop that builds or sets up runs whole. Of one that drives a model, only the first turn's slice runs."""

    node: ast.For | ast.While
    cut: bool | None = None
    complete = False
    jump: Step | None = None
    rest: Iterator[Any] | None = None

    def is_cut(self) -> bool:
        if self.cut is None:
            returns = any(isinstance(node, ast.Return) for node in own_nodes(self.node))
            self.cut = returns or relevance.drives_model(self.node, self.view) or training.trains(self.node, self.view)
            if self.cut:
                self._take_turns()
        return self.cut

    def _take_turns(self) -> None:
        view = self.view
        with doubts.ledger() as reasons:
            items = self._first_items()
        if not self.complete:
            memories.cut_loops.append(self.node)
        for item in itertools.chain(items, self._second_item()):
            timeline = Timeline(view)
            if isinstance(self.node, ast.For):
                self._bind_target(timeline, self.node, item)
            self.block = self.open(self.node.body, self.context.doubting(*reasons), timeline.now())
            jump = self.block.explore()
            view = self.block.timeline.now()
            if jump and not isinstance(jump.node, ast.Continue):
                self.jump = jump if isinstance(jump.node, ast.Return) else None
                return

    def _second_item(self) -> Iterator[Any]:
        """A state that keeps its graph from one turn to the next, as an RNN's may, fails only in the second."""
        if not (self.block and training.carries_graph(self.node, self.view, self.block.timeline.now())):
            return
        items: list[Any] = []
        with doubts.ledger() as reasons, second_batch():
            failure = self.attempt(lambda: items.extend(itertools.islice(self.rest or (), 1)))
        yield from () if failure or reasons else items

    def _first_items(self) -> list[Any]:
        """Each item is a value, or the doubt that stands for it."""
        if isinstance(self.node, ast.While):
            return [None]
        part = self.part(self.node.iter)
        items: list[Any] = []

        def take() -> None:
            source = part.give()
            listed = isinstance(source, (list, tuple, nn.ModuleList, type({}.items()), type({}.values())))
            self.rest = iter(source)
            items.extend(itertools.islice(self.rest, _MOST_TURNS if listed else 1))
            self.complete = isinstance(source, Sized) and len(items) == len(source)

        failure = part.attempt(take)
        return [failure] if failure else items

    def _bind_target(self, timeline: Timeline, loop: ast.For, item: Any) -> None:
        unpacking = Step(loop, self.scope, self.view, self.context)
        unpacking.namespace["<item>"] = item
        assignment = ast.Assign([loop.target], ast.copy_location(ast.Name("<item>", ast.Load()), loop.target))
        failure = item if isinstance(item, Doubt) else None
        failure = failure or unpacking.attempt(lambda: unpacking.run_code(ast.copy_location(assignment, loop.target)))
        for name in effects_of(assignment).binds:
            value = unpacking.peek(name)
            bind(timeline, self, self.scope, name, _constant(value, failure), value)

    def give(self, name: str) -> Any:
        if not self.is_cut():
            return super().give(name)
        value = self.block.timeline.now().get(name) if self.block else UNBOUND
        if not self.complete and not isinstance(value, nn.Module):
            raise Unavailable(Doubt("loop", name, self.span))
        return value

    def alter(self, name: str, value: Any) -> Any:
        if not self.is_cut():
            return super().alter(name, value)
        if isinstance(value, (list, dict, set)) and not self.complete:
            raise Unavailable(Doubt("loop", name, self.span))
        return (
            self.block.timeline.now().get(name) if self.block and not isinstance(value, (nn.Module, Tensor)) else value
        )

    def explore(self) -> Step | None:
        if self.matters():
            self.is_cut()
        return self.jump


def _constant(value: Any, failure: Doubt | None) -> Callable[[], Any]:
    def compute() -> Any:
        if failure:
            raise Unavailable(failure)
        return value

    return compute
