"""Runs TorchScript's compiler with some statements left out. All use of its private API is in this module."""

from __future__ import annotations

import ast
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import _jit_internal, nn
from torch.jit import _recursive, _state, frontend

from forewarn_probe.engine import layers
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import patches
from forewarn_probe.torch_compat import originals

Rewrite = Callable[[str, int, ast.FunctionDef], None]
"""Takes a file, the line at which a function's source starts, and its tree, which it may change."""
_real_dispatched: Any = _jit_internal._try_get_dispatched_fn


class Compiler:
    def __init__(self, model: nn.Module, rewrite: Rewrite, missing: dict[str, Doubt]) -> None:
        self.model = model
        self.rewrite = rewrite
        self.missing = missing
        """The globals that could not be had."""

    def compile(self, subject: Any, then: Callable[[Any], None]) -> None:
        """Raises what `torch.jit.script` raises. Its result can be used only within `then`."""
        build = frontend.build_def

        def build_rewritten(context: Any, tree: ast.FunctionDef, *rest: Any, **options: Any) -> Any:
            self.rewrite(context.filename, _first_line(context), tree)
            return build(context, tree, *rest, **options)  # type: ignore[no-untyped-call]

        hooks = [
            (frontend, "build_def", build_rewritten),
            (_jit_internal, "_try_get_dispatched_fn", _dispatched),
        ]
        # Loading makes a `__call__` into `forward`, which the real class lacks.
        kinds = {base for each in self.model.modules() for base in type(each).__mro__ if base in layers.user_classes}
        renamed = [kind for kind in kinds if getattr(vars(kind).get("forward"), "__name__", "") == "__call__"]
        lacking = [(kind, "forward", nn.Module.forward) for kind in renamed]
        with ExitStack() as stack:
            stack.enter_context(patches.swapped([*originals.replaced(), *hooks, *lacking]))
            stack.enter_context(_unmarked(self.model))
            stack.callback(_forget)
            names = _jit_internal.createResolutionCallbackForClassMethods(subject) if inspect.isclass(subject) else None
            then(torch.jit.script(subject, _rcb=names))


def _first_line(context: Any) -> int:
    return int(context.make_raw_range(0, 0).highlight().partition('", line ')[2].split()[0].rstrip(","))


def _dispatched(function: Any) -> Any:
    """At a NumPy ufunc the compiler raises a TypeError with no place. It refuses a builtin too, but says where."""
    try:
        return _real_dispatched(function)
    except TypeError:
        return {"if_true": os.getpid, "if_false": os.getpid, "index": 99, "arg_name": "", "default": False}


@contextmanager
def _unmarked(model: nn.Module) -> Iterator[None]:
    """The compiler infers a type for every attribute, and would try to compile the engine's own."""
    marks = [
        (module, name, vars(module).pop(name))
        for module in model.modules()
        for name, value in list(vars(module).items())
        if isinstance(value, layers.Construction)
    ]
    try:
        yield
    finally:
        for module, name, value in marks:
            vars(module)[name] = value


def _forget() -> None:
    """Drop what was compiled in part, or with statements left out. Torch's plain layers are kept, to save time."""
    store: Any = _recursive.concrete_type_store
    # A class that is compiled a second time gets a new name, and annotations would still find the old one.
    if has_classes := bool(_state._script_classes):
        torch._C._jit_clear_class_registry()
    for kind, types in store.type_store.items():
        plain = kind.__module__.startswith("torch.") and not has_classes
        types[:] = [each for each in types if plain and each in store.methods_compiled and not each.get_modules()]
    _state._jit_caching_layer.clear()
    _state._clear_class_state()
