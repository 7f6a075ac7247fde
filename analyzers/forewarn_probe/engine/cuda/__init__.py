"""Act as a machine with one GPU. See docs/engine.md."""

from __future__ import annotations

from collections.abc import Callable


def install(is_user_file: Callable[[str], bool]) -> None:
    """Patch torch for the life of the process."""
