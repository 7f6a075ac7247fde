"""What torch knows of the ops in an archive."""

from __future__ import annotations

from dataclasses import dataclass

from forewarn_probe.protocol.messages import Message


@dataclass(frozen=True)
class Overload(Message):
    name: str
    names: list[str]
    required: list[str]
    types: list[str]
    """Of the arguments that may be given by position."""
    result: str | None
    variadic: bool


@dataclass(frozen=True)
class Upgrader(Message):
    name: str
    version: int
    """The first archive version that does without it."""


@dataclass(frozen=True)
class Operators(Message):
    """What the user's torch knows of the ops in an archive."""

    release: str
    newest_version: int
    overloads: dict[str, list[Overload]]
    upgraders: dict[str, list[Upgrader]]
    """By overload."""
