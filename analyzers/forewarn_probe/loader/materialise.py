"""Puts a model's globals where tools look for them. TorchScript and dynamo read a function's `__globals__` directly."""

from __future__ import annotations
import __future__

import linecache
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from forewarn_probe import doubts, places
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
                _evaluate_annotations(value)
    _share_sources()
    return missing


def global_of(function: Any, name: str, missing: dict[str, Doubt]) -> dict[str, Any]:
    """One more of a function's globals, under its name, if there is such a one."""
    variables = getattr(function, "__globals__", {})
    if scope := getattr(variables.get("__builtins__"), "scope", None):
        _fetch(scope, name, missing)
        _share_sources()
    return {name: variables[name]} if name in variables else {}


def _share_sources() -> None:
    """`inspect` must read the text that ran, saved or not. An entry with no time is never checked against the disk."""
    for path in places.user_files:
        text = places.sources[path]
        if linecache.cache.get(path, ())[:2] != (len(text), None):
            lines = [f"{line}\n" for line in re.split(r"\r\n|\r|\n", text)]
            linecache.cache[path] = (len(text), None, lines, path)


def _evaluate_annotations(function: FunctionType) -> None:
    """Loading keeps them as text. TorchScript needs the types of a function that it is told to ignore."""
    scope = getattr(function.__globals__.get("__builtins__"), "scope", None)
    if scope and not scope.flags & __future__.annotations.compiler_flag:
        for name, text in function.__annotations__.items():
            with suppress(Exception, doubts.Unavailable), doubts.ledger():
                function.__annotations__[name] = eval(text, scope.globals)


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
    if scope is None:
        return
    # An annotation is kept as text, and its names are looked up later.
    annotated = {word for text in function.__annotations__.values() for word in re.findall(r"\w+", str(text))}
    for name in sorted(names | annotated):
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
