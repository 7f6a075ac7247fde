"""Dimensions that were declared dynamic: their names, where they are declared, and the line that pins or limits one."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves

from forewarn_probe.protocol import Frame, Refusal
from forewarn_probe.run.places import Place, user_frames
from forewarn_probe.torch_compat import dimensions

_VIOLATED = re.compile(r"Constraints violated|conflicts between user-specified ranges")
_SAMPLES = 64


class Declared(NamedTuple):
    name: str | None
    """None for `Dim.DYNAMIC`, which may be limited but not pinned."""
    axis: int
    size: int
    bounds: Any


class SizeWatch:
    def __init__(self) -> None:
        self._declared: dict[Any, Declared] = {}
        self._pins: dict[Any, list[Place]] = {}
        self._guards: list[tuple[Any, list[Place]]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        env: Any = ShapeEnv
        create, replace, guard = env.create_symbol, env._set_replacement, env._maybe_guard_rel

        def on_create(shapes: Any, *args: Any, **kwargs: Any) -> Any:
            symbol = create(shapes, *args, **kwargs)
            given = inspect.signature(create).bind(shapes, *args, **kwargs).arguments
            constraint, source = given.get("constraint_dim"), given["source"]
            if constraint is not None and not constraint.warn_only:
                name = shapes.source_name_to_debug_name.get(_name_of(source))
                axis = getattr(source, "idx", 0)
                self._declared[symbol] = Declared(name, axis, given["val"], getattr(constraint, "vr", None))
            return symbol

        def on_replace(shapes: Any, *args: Any, **kwargs: Any) -> None:
            replace(shapes, *args, **kwargs)
            for symbol in self._declared.keys() - self._pins.keys():
                if shapes.replacements.get(symbol, symbol).xreplace(shapes.replacements).is_number:
                    self._pins[symbol] = _here()

        def on_guard(shapes: Any, condition: Any) -> None:
            if self._declared:
                self._guards.append((condition, _here()))
            # The ONNX exporter's shapes keep the symbol of a size that is pinned at 1 or 2.
            if condition.is_Equality and condition.lhs in self._declared and condition.rhs.is_number:
                self._pins.setdefault(condition.lhs, _here())
            guard(shapes, condition)

        env.create_symbol, env._set_replacement, env._maybe_guard_rel = on_create, on_replace, on_guard
        try:
            yield
        finally:
            env.create_symbol, env._set_replacement, env._maybe_guard_rel = create, replace, guard

    def refusals(self, error: str, entry: list[Frame]) -> list[Refusal]:
        """One for each dimension that the error is about."""
        if not _VIOLATED.search(error):
            return []
        blamed = re.findall(r"\w+", error.partition("Constraints violated (")[2].partition(")!")[0])
        found: dict[object, Refusal] = {}
        for symbol, declared in self._declared.items():
            details: dict[str, Any] = {"name": declared.name, "axis": declared.axis, "size": declared.size}
            if symbol in self._pins:
                places, details["cause"] = self._pins[symbol], "pinned"
            elif declared.name in blamed and (limit := self._limit(symbol)):
                places, details["cause"], details["condition"] = limit[1], "limited", self._spelt(limit[0])
            else:
                continue
            stack = [place.frame() for place in places] or entry
            found.setdefault(declared.name or symbol, Refusal(None, stack, None, kind="capture", details=details))
        return list(found.values())

    def frozen(self, entry: list[Frame]) -> list[Refusal]:
        """Of a capture that has worked. The ONNX exporter makes a pinned dimension static, and tries again."""
        pins = {tuple(places): self._declared[symbol] for symbol, places in self._pins.items() if symbol.is_Symbol}
        return [
            Refusal(
                None,
                [place.frame() for place in places] or entry,
                None,
                kind="frozen",
                details={"what": "size", "size": True, "axis": each.name or f"shape[{each.axis}]"},
            )
            for places, each in pins.items()
        ]

    def _limit(self, symbol: Any) -> tuple[Any, list[Place]] | None:
        """The first condition that fails for some size in the declared range."""
        declared = self._declared[symbol]
        # Export itself takes every size to be at least 2.
        lowest = max(int(declared.bounds.lower), 2)
        highest = int(min(declared.bounds.upper, 1 << 30))
        samples = [*range(lowest, min(lowest + _SAMPLES, highest)), highest]
        for condition, places in self._guards:
            for size in samples if symbol in condition.free_symbols else ():
                sizes = {
                    each: size if other.name == declared.name else other.size for each, other in self._declared.items()
                }
                if (holds := condition.subs(sizes)).is_Atom and not holds:
                    return condition, places
        return None

    def _spelt(self, condition: Any) -> str:
        names = {str(symbol): each.name or str(each.size) for symbol, each in self._declared.items()}
        text = f"{condition.lhs} {condition.rel_op} {condition.rhs}" if condition.is_Relational else str(condition)
        text = re.sub(r"(?:Python)?Mod\((\w+), (\w+)\)", r"\1 % \2", text)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


class SymbolNames:
    """Spells a program's sizes with the user's names, where torch has `s69`."""

    def __init__(self, program: ExportedProgram, declared: Any) -> None:
        self._dims = tree_leaves(getattr(declared, "_shapes", declared))
        named = {getattr(getattr(dim, "root", dim), "__name__", None) for dim in self._dims}
        self._names: dict[str, str] = {}
        for node in program.graph.nodes:
            shape = getattr(node.meta.get("val"), "shape", ()) if node.op == "placeholder" else ()
            for axis, size in enumerate(shape):
                if isinstance(size, torch.SymInt):
                    for symbol in size.node.expr.free_symbols:
                        given = (name for name in _aliases(symbol, size.node.shape_env) if name in named)
                        self._names.setdefault(str(symbol), next(given, f"{node.name}.shape[{axis}]"))

    def spelt(self, size: Any) -> str:
        text = re.sub(r"\*\*|\*|//", r" \g<0> ", str(size))
        return re.sub(r"\w+", lambda word: self._names.get(word[0], word[0]), text)

    def roots(self, size: Any) -> list[str]:
        """The dimensions that a size is computed from."""
        return sorted(self._names.get(str(each), str(each)) for each in size.node.expr.free_symbols)

    def declared(self, size: Any) -> list[Frame]:
        """The expression that derived this size from a `Dim`."""
        name = self.spelt(size).replace(" ", "")
        alike = [dim for dim in self._dims if getattr(dim, "__name__", "").replace(" ", "") == name]
        return [place.frame() for dim in alike for place in dimensions.declared_at(dim)][:1]


def _aliases(symbol: Any, shapes: Any) -> list[str]:
    sources = map(_name_of, shapes.var_to_sources.get(symbol, ()))
    return [shapes.source_name_to_debug_name.get(each, each) for each in sources]


def _name_of(source: Any) -> str:
    return str(source.name() if callable(source.name) else source.name)


def _here() -> list[Place]:
    return [Place.of(frame) for frame in user_frames()]
