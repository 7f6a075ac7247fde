"""One call of a function of the user's, run in slices like a module."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from forewarn_probe import doubts
from forewarn_probe.doubts import Unavailable
from forewarn_probe.loader import relevance
from forewarn_probe.loader.blocks import Block, bind
from forewarn_probe.loader.effects import effects_of
from forewarn_probe.loader.scope import UNBOUND, Scope
from forewarn_probe.loader.statements import Jump, Statement
from forewarn_probe.loader.step import Context, Step
from forewarn_probe.places import span_of
from forewarn_probe.protocol import Doubt


class SlicedCall:
    entered: ClassVar[list[ast.FunctionDef]] = []

    def __init__(
        self,
        source: relevance.Source,
        caller: Step | None = None,
        call: ast.Call | None = None,
        values: Mapping[str, Any] = {},
    ) -> None:
        function, home = source
        self.function = function
        self.scope = Scope(
            home.path, {"__name__": home.globals.get("__name__"), "__package__": home.globals.get("__package__")}, home
        )
        self.scope.shared = effects_of(*function.body).shared
        context = replace(caller.context, depth=caller.context.depth + 1) if caller else Context()
        self.header = Step(function, home, home.visible().view, context)
        self.passed: dict[str, str] = {}
        """The parameter that each of the caller's variables is passed as."""
        self._bind_parameters(function.args, caller, call)
        for name, value in values.items():
            self._bind(name, functools.partial(values.get, name), value)
        self.block = Block(function.body, self.scope, self.scope.timeline, context)
        self.block.load()
        self.explored = False
        self.exit: Step | None = None

    def explore(self) -> None:
        if not self.explored:
            self.explored = True
            self.entered.append(self.function)
            self.exit = self.block.explore()

    def result(self) -> Any:
        self.explore()
        return self.exit.assignment.give("<return>") if isinstance(self.exit, Jump) else None

    def returns_model(self) -> bool:
        return isinstance(self.exit, Jump) and relevance.concerns_model(self.exit.assignment.node, self.exit.view)

    def final(self, name: str) -> Any:
        """What the call leaves in a global."""
        return self.block.get(name)

    def apply_to(self, variable: str) -> None:
        """Make the call's changes to the object in one of the caller's variables."""
        try:
            self.block.get(self.passed.get(variable, variable))
        except Unavailable:
            doubts.note(Doubt("left-out", "", self.header.span))

    def _bind_parameters(self, parameters: ast.arguments, caller: Step | None, call: ast.Call | None) -> None:
        positional = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        named = [*positional, *(each.arg for each in parameters.kwonlyargs)]
        defaults = dict(zip(reversed(positional), reversed(parameters.defaults)))
        defaults.update(
            (each.arg, value) for each, value in zip(parameters.kwonlyargs, parameters.kw_defaults) if value
        )
        args, keywords = (call.args, call.keywords) if call else ([], [])
        given = {**dict(zip(positional, args)), **{each.arg: each.value for each in keywords if each.arg}}
        if (
            caller
            and call
            and (any(isinstance(each, ast.Starred) for each in args) or not all(each.arg for each in keywords))
        ):
            return self._bind_unpacked(parameters, caller, call)
        for name in named:
            if caller and name in given:
                self._bind_argument(name, caller, given[name])
            elif name in defaults:
                self._bind(name, self.header.part(defaults[name]).give)
            else:
                self._bind(name, self._missing(name))
        if parameters.vararg:
            rest = ast.Tuple(args[len(positional) :], ast.Load())
            self._bind(
                parameters.vararg.arg, (caller or self.header).part(ast.copy_location(rest, self.header.node)).give
            )
        if parameters.kwarg:
            extra = {name: (caller or self.header).part(value) for name, value in given.items() if name not in named}
            self._bind(parameters.kwarg.arg, lambda: {name: part.give() for name, part in extra.items()})
        return None

    def _bind_argument(self, name: str, caller: Step, node: ast.expr) -> None:
        target = ast.copy_location(ast.Name(name, ast.Store()), node)
        argument = Statement(
            ast.copy_location(ast.Assign([target], node), node), caller.scope, caller.view, caller.context
        )
        if isinstance(node, ast.Name):
            self.passed[node.id] = name
        else:
            argument.explore()
        known = caller.view.peek(node.id) if isinstance(node, ast.Name) else argument.peek(name)
        self._bind(name, lambda: argument.give(name), known)

    def _bind_unpacked(self, parameters: ast.arguments, caller: Step, call: ast.Call) -> None:
        """With `*args` or `**kwargs` in the call, no argument can be had without the others."""
        values: dict[str, Any] = {}

        def collect(*args: Any, **kwargs: Any) -> None:
            arguments = inspect.signature(caller.evaluate(call.func)).bind(*args, **kwargs)
            arguments.apply_defaults()
            values.update(arguments.arguments)

        collector = ast.copy_location(ast.Name("<collect>", ast.Load()), call)
        part = caller.part(ast.copy_location(ast.Call(collector, call.args, call.keywords), call))
        part.namespace["<collect>"] = collect

        def value_of(name: str) -> Any:
            part.run()
            return values[name]

        for name in (each.arg for each in ast.walk(parameters) if isinstance(each, ast.arg)):
            self._bind(name, functools.partial(value_of, name))

    def _bind(self, name: str, compute: Callable[[], Any], known: Any = UNBOUND) -> None:
        bind(self.scope.timeline, self.header, self.scope, name, compute, known)

    def _missing(self, name: str) -> Callable[[], Any]:
        def compute() -> Any:
            raise Unavailable(Doubt("argument", name, span_of(self.scope.path, self.header.node)))

        return compute
