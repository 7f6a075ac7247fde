"""Reads a `torch.export.Dim`, and keeps the place where it, or one derived from it such as `2 * n`, was written."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from forewarn_probe.run import imports
from forewarn_probe.run.places import Place, user_frames

_MARK = "_forewarn_declared"
_UNBOUNDED = 1 << 48


class Dimension(NamedTuple):
    """A size of `scale * root + offset`. The name and the bounds are the root's."""

    name: str
    root: object
    least: int | None = None
    most: int | None = None
    scale: int = 1
    offset: int = 0


def install() -> None:
    imports.when_imported("torch.export.dynamic_shapes", _note_places)


def _note_places(module: Any) -> None:
    # In older versions of torch, `Dim` is a function.
    is_a_class = isinstance(module.Dim, type)
    for each in (module.Dim if is_a_class else module._Dim, module._DerivedDim):
        each._derive = _noting(each._derive)
    if is_a_class:
        module.Dim.__init__ = _noting(module.Dim.__init__)


def declared_at(dim: object) -> list[Place]:
    return getattr(dim, _MARK, [])


def _noting(make: Any) -> Any:
    @functools.wraps(make)
    def make_and_note(*args: Any, **kwargs: Any) -> Any:
        dim = make(*args, **kwargs)
        setattr(dim or args[0], _MARK, [Place.of(frame) for frame in user_frames()][:1])
        return dim

    return make_and_note


def read(dim: Any) -> Dimension | None:
    """None for a size that is static, or left to the exporter."""
    if isinstance(dim, str):
        return Dimension(dim, None)
    if not hasattr(dim, "__name__"):
        kind = getattr(getattr(dim, "type", dim), "name", "")
        return Dimension("", dim, getattr(dim, "min", None), getattr(dim, "max", None)) if kind == "DYNAMIC" else None
    root, size = getattr(dim, "root", dim), getattr(dim, "fn", int)
    most = int(root.max) if root.max < _UNBOUNDED else None
    return Dimension(root.__name__, root, int(root.min) or None, most, size(1) - size(0), size(0))
