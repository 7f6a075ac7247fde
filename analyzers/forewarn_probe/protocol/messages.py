"""How a message becomes a line of JSON, and back."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

_KINDS: dict[str, type[Message]] = {}
_QUOTING = frozenset(["call", "code", "detail", "error", "guesses", "key", "message", "reason", "subject"])


class Message:
    is_only_shown = False
    """Whether no finding can come of it."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls


def encode(message: Message, hide: Callable[[str], str] = str) -> bytes:
    """`hide` is applied to each text that may quote the values of a run."""

    def fields(part: Message) -> dict[str, Any]:
        found = {"$": type(part).__name__, **vars(part)}
        for name in _QUOTING.intersection(found):
            if isinstance(value := found[name], (str, list)):
                found[name] = hide(value) if isinstance(value, str) else list(map(hide, value))
        return found

    return json.dumps(message, default=fields).encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=lambda part: _KINDS[part.pop("$")](**part) if "$" in part else part)
