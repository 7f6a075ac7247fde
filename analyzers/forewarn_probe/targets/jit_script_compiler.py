"""Runs TorchScript's compiler on lazily loaded code. All use of the compiler's private API is in this module."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import _jit_internal, nn
from torch.jit import _recursive, _state, frontend

from forewarn_probe.engine import layers
from forewarn_probe.loader import materialise
from forewarn_probe.protocol import Doubt

Rewrite = Callable[[str, int, ast.FunctionDef], None]
"""Takes a file, the line at which a function's source starts, and its tree, which it may change."""


class Compiler:
    def __init__(self, model: nn.Module, rewrite: Rewrite, missing: dict[str, Doubt]) -> None:
        self.model = model
        self.rewrite = rewrite
        self.missing = missing
        """The globals that could not be had."""

    def compile(self, subject: Any) -> None:
        """Raises what `torch.jit.script` raises."""
        build, closure = frontend.build_def, _jit_internal.get_closure

        def build_rewritten(context: Any, tree: ast.FunctionDef, *rest: Any, **options: Any) -> Any:
            self.rewrite(context.filename, _first_line(context), tree)
            return build(context, tree, *rest, **options)  # type: ignore[no-untyped-call]

        with ExitStack() as stack:
            stack.enter_context(_replaced(frontend, "build_def", build_rewritten))
            stack.enter_context(
                _replaced(_jit_internal, "get_closure", lambda fn: _Closure(closure(fn), fn, self.missing))  # type: ignore[no-untyped-call]
            )
            stack.enter_context(_unmarked(self.model))
            stack.callback(_forget)
            names = _jit_internal.createResolutionCallbackForClassMethods(subject) if inspect.isclass(subject) else None
            torch.jit.script(subject, _rcb=names)


def _first_line(context: Any) -> int:
    return int(context.make_raw_range(0, 0).highlight().partition('", line ')[2].split()[0].rstrip(","))


class _Closure(dict[str, Any]):
    """Type comments and annotations of variables use names that no bytecode mentions."""

    def __init__(self, known: dict[str, Any], function: Any, missing: dict[str, Doubt]) -> None:
        super().__init__(known)
        self.function = function
        self.missing = missing

    def __contains__(self, name: object) -> bool:
        if not super().__contains__(name):
            self.update(materialise.global_of(self.function, str(name), self.missing))
        return super().__contains__(name)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    real = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, real)


@contextmanager
def _unmarked(model: nn.Module) -> Iterator[None]:
    """The compiler infers a type for every attribute, and would try to compile the engine's own."""
    marks = [
        (module, name, vars(module).pop(name))
        for module in model.modules()
        for name, value in list(vars(module).items())
        if isinstance(value, layers.Birth)
    ]
    try:
        yield
    finally:
        for module, name, value in marks:
            vars(module)[name] = value


def _forget() -> None:
    """Drop what was compiled in part, or with statements left out. Torch's plain layers are kept, to save time."""
    store = _recursive.concrete_type_store
    for kind, types in store.type_store.items():
        plain = kind.__module__.startswith("torch.")
        types[:] = [each for each in types if plain and each in store.methods_compiled and not each.get_modules()]
    _state._jit_caching_layer.clear()
    _state._clear_class_state()  # type: ignore[no-untyped-call]
