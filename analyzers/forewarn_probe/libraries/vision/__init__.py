"""torchvision's datasets and transforms, with no data."""

from __future__ import annotations

from typing import Any

from forewarn_probe.run import context

sizes_seen: list[tuple[int, int]] = context.own([])
"""The height and width of each resize or crop that the user's code has built so far."""


def pair(size: Any) -> tuple[int, int]:
    sides = [size] if isinstance(size, (int, float)) else list(size)
    return int(sides[0]), int(sides[-1])


def note_size(size: Any) -> None:
    if size is not None:
        sizes_seen.append(pair(size))
