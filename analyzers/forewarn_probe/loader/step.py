"""A statement that runs only when it is needed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from forewarn_probe import channel, doubts
from forewarn_probe.doubts import Unavailable
from forewarn_probe.engine import calls, faults
from forewarn_probe.engine.record import running
from forewarn_probe.loader.scope import UNBOUND, Namespace, Scope, View
from forewarn_probe.places import span_of
from forewarn_probe.positions import compile_tree
from forewarn_probe.protocol import Doubt, Span

FORWARD = "__forewarn_forward__"


@dataclass(frozen=True)
class Context:
    """What the statements around a step do to it."""

    managers: tuple[Callable[[], Any], ...] = ()
    caught: frozenset[str] = frozenset()
    """The exceptions that the code expects, and handles."""
    doubts: tuple[Doubt, ...] = ()
    depth: int = 0
    whole: bool = False
    """Whether a function that it calls runs whole, as one that a comment names does."""
    in_main_block: bool = False

    def doubting(self, *more: Doubt) -> Context:
        return replace(self, doubts=(*self.doubts, *more))


class Step:
    def __init__(self, node: ast.stmt, scope: Scope, view: View, context: Context) -> None:
        self.node = node
        self.scope = scope
        self.view = view
        self.context = context
        self.namespace = Namespace(scope, view)
        self.failure: Doubt | None = None
        self.doubts: doubts.Ledger | None = None

    @property
    def span(self) -> Span:
        return span_of(self.scope.path, self.node)

    def execute(self) -> None:
        self.run_code(self.node)

    def give(self, name: str) -> Any:
        """The value that the step binds to the name, or UNBOUND."""
        self.run()
        return self.namespace.bound.get(name, UNBOUND)

    def alter(self, name: str, value: Any) -> Any:
        """Do to a name's object what the step does to it."""
        try:
            self.run()
        except Unavailable as error:
            self.leave_out(error.doubt)
        return self.namespace.bound.get(name, value)

    def leave_out(self, why: Doubt) -> None:
        if why != faults.FAULT and why.kind not in ("loop", "training"):
            doubts.note(Doubt("left-out", "", self.span))

    def peek(self, name: str) -> Any:
        return self.namespace.bound.get(name, UNBOUND)

    def is_cheap(self) -> bool:
        return False

    def load(self) -> None:
        """Do what cannot wait for a demand."""

    def explore(self) -> Step | None:
        """Run whatever builds or calls a model. Return the `return`, `break` or `continue` that ends the block."""
        return None

    def run(self) -> None:
        """Execute, once. Raise Unavailable where that failed."""
        if self.doubts is None:
            with doubts.ledger() as self.doubts:
                doubts.inherit(self.context.doubts)
                self.failure = self.attempt(self.execute)
        doubts.inherit(self.doubts)
        if self.failure:
            raise Unavailable(self.failure)

    def try_to_run(self) -> None:
        with doubts.ledger():
            try:
                self.run()
            except Unavailable:
                return

    def attempt(self, action: Callable[[], object]) -> Doubt | None:
        try:
            with self._surroundings():
                action()
        except BaseException as error:
            # A model that was cut short in its constructor is no model to infer inputs for.
            faults.forget_half_built(error)
            expected = any(kind.__name__ in self.context.caught for kind in type(error).__mro__)
            doubt = faults.settle(error, expected)
            return doubt if doubt.span or doubt == faults.FAULT else replace(doubt, span=self.span)
        return None

    @contextmanager
    def _surroundings(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self.scope.running(self.namespace))
            stack.enter_context(channel.working(f"{self.scope.path}:{self.node.lineno}:{self.node.col_offset}"))
            for manager in self.context.managers:
                stack.enter_context(manager())
            if not running:
                calls.state.repeats.clear()
            yield

    def run_code(self, node: ast.stmt, flags: int = 0) -> None:
        module = ast.Module([node], [])
        code = compile_tree(module, self.scope.path, self.scope.flags | flags)
        exec(code, self.scope.globals, self.namespace)

    def evaluate(self, node: ast.expr) -> Any:
        code = compile_tree(ast.Expression(node), self.scope.path, self.scope.flags)
        with self.scope.running(self.namespace):
            return eval(code, self.scope.globals, self.namespace)

    def part(self, node: ast.expr) -> Part:
        return Part(ast.copy_location(ast.Expr(node), node), self.scope, self.view, self.context)


class Part(Step):
    """One expression of a statement, to be had without the rest."""

    value: Any = UNBOUND

    def execute(self) -> None:
        assert isinstance(self.node, ast.Expr)
        self.value = self.evaluate(self.node.value)

    def give(self, name: str = "") -> Any:
        self.run()
        return self.value


class Known(Step):
    """Stands for a binding that no statement makes: a parameter, or a loop's variable."""

    def __init__(self, owner: Step, scope: Scope, compute: Callable[[], Any], value: Any = UNBOUND) -> None:
        super().__init__(owner.node, scope, owner.view, owner.context)
        self.compute = compute
        self.value = value

    def give(self, name: str) -> Any:
        return self.compute()

    def peek(self, name: str) -> Any:
        return self.value


def forward_of(receiver: Any) -> Any:
    """`model.forward(x)` counts as a call of the model."""
    return receiver if isinstance(receiver, nn.Module) else receiver.forward


def route_forward_calls(statement: ast.AST) -> None:
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "forward":
            router = ast.copy_location(ast.Name(FORWARD, ast.Load()), node.func)
            node.func = ast.copy_location(ast.Call(router, [node.func.value], []), node.func)
