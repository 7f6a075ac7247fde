"""Puts a model's globals where tools look for them. TorchScript and dynamo read a function's `__globals__` directly."""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from forewarn_probe import doubts
from forewarn_probe.engine import layers
from forewarn_probe.loader.modules import SlicedModule
from forewarn_probe.loader.scope import UNBOUND
from forewarn_probe.protocol import Doubt


def globals_of(model: nn.Module) -> dict[str, Doubt]:
    """Compute each global that the model's code can reach from `forward`. Return those that cannot be had."""
    missing: dict[str, Doubt] = {}
    classes = {base for module in model.modules() for base in type(module).__mro__ if base in layers.user_classes}
    pending: list[Any] = [value for module in model.modules() for value in vars(module).values() if callable(value)]
    seen: set[int] = set()
    names = {"forward", "__call__"}
    while pending := pending or [
        vars(cls)[name] for cls in classes for name in _methods(cls, names) if id(vars(cls)[name]) not in seen
    ]:
        value = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, type) and value in layers.user_classes and not issubclass(value, nn.Module):
                pending += vars(value).values()
            pending += filter(
                None,
                (getattr(value, name, None) for name in ("__func__", "__wrapped__", "fget")) if _is_code(value) else (),
            )
            if isinstance(value, FunctionType):
                names |= (own := set(_names_in(value.__code__)))
                pending += _publish(value, own, missing)
    return missing


def _is_code(value: object) -> bool:
    return isinstance(value, (FunctionType, staticmethod, classmethod, property))


def _methods(cls: type, names: set[str]) -> list[str]:
    return [name for name, value in vars(cls).items() if name in names or hasattr(value, "_torchscript_modifier")]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _publish(function: FunctionType, names: set[str], missing: dict[str, Doubt]) -> Iterator[Any]:
    scope = getattr(function.__globals__.get("__builtins__"), "scope", None)
    # An annotation is kept as text, and its names are looked up later.
    annotated = {word for text in function.__annotations__.values() for word in re.findall(r"\w+", str(text))}
    for name in sorted(names | annotated) if scope else ():
        value = _fetch(scope, name, missing)
        if isinstance(value, SlicedModule) and (inner := value.scope_of()):
            yield from (_fetch(inner, each, missing) for each in sorted(names) if each in inner.bindings)
        yield value


def _fetch(scope: Any, name: str, missing: dict[str, Doubt]) -> Any:
    try:
        with doubts.ledger():
            value = scope.look_up(name) if name not in scope.builtins else UNBOUND
    except doubts.Unavailable as error:
        missing[name] = error.doubt
        return None
    if value is not UNBOUND:
        scope.globals[name] = value
    return value
