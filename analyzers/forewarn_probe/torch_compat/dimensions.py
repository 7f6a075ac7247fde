"""Keeps the place where a derived dimension, such as `2 * n`, was written."""

from __future__ import annotations

from typing import Any

from torch.export import dynamic_shapes

from forewarn_probe.runtime.places import Place, user_frames

_MARK = "_forewarn_declared"


def install() -> None:
    members = vars(dynamic_shapes)
    # In older versions of torch, `Dim` is a function.
    for each in (members["Dim" if isinstance(members["Dim"], type) else "_Dim"], members["_DerivedDim"]):
        each._derive = _noting(each._derive)


def declared_at(dim: object) -> list[Place]:
    return getattr(dim, _MARK, [])


def _noting(derive: Any) -> Any:
    def derive_and_note(*args: Any) -> Any:
        dim = derive(*args)
        setattr(dim, _MARK, [Place.of(frame) for frame in user_frames()][:1])
        return dim

    return derive_and_note
