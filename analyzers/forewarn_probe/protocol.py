"""The plans and facts that cross the process boundary, as lines of JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

_KINDS: dict[str, type[Message]] = {}


class Message:
    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls


def encode(message: Message) -> bytes:
    return json.dumps(message, default=lambda part: {"$": type(part).__name__, **vars(part)}).encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=lambda part: _KINDS[part.pop("$")](**part) if "$" in part else part)


# What is asked


@dataclass(frozen=True)
class Plan(Message):
    path: str
    sources: dict[str, str] = field(default_factory=dict)


# The life of a probe


@dataclass(frozen=True)
class Working(Message):
    """The child has turned to this model or statement, and the time limit starts again."""

    on: str


@dataclass(frozen=True)
class Stopped(Message):
    """The child did not finish its plan."""

    cause: str  # "timeout", "memory" or "crash"
    detail: str


# What was found


@dataclass(frozen=True)
class Doubt(Message):
    kind: str
    subject: str
