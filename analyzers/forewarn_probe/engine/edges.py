"""What the dispatcher never sees: direct reads of memory, and requests for a GPU."""

from __future__ import annotations

from typing import Any


def call(func: Any, args: Any, kwargs: dict[str, Any] | None) -> Any:
    return func(*args, **kwargs) if kwargs else func(*args)
