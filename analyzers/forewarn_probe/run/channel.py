"""The child's way of telling the runner what it finds, and what it is working on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from forewarn_probe.protocol import Doubt, Message, Working
from forewarn_probe.run import context
from forewarn_probe.run.doubts import Skipped

_listeners: list[Callable[[Message], None]] = context.own([])
_skip: dict[str, Doubt] = context.own({})
_work = [""]
context.own_variables(globals(), "_work")


def connect(listener: Callable[[Message], None], skip: Mapping[str, Doubt]) -> None:
    _listeners.append(listener)
    _skip.update(skip)


def emit(message: Message) -> None:
    _listeners[-1](message)


@contextmanager
def held() -> Iterator[list[Message]]:
    """Keep back the facts of a trial, which may be thrown away. The time limit runs on meanwhile."""
    messages: list[Message] = []
    _listeners.append(messages.append)
    try:
        yield messages
    finally:
        _listeners.pop()


def is_held() -> bool:
    return _listeners[-1:] != _listeners[:1]


@contextmanager
def aloud() -> Iterator[None]:
    """Within `held`, tell the runner all the same."""
    _listeners.append(_listeners[0])
    try:
        yield
    finally:
        _listeners.pop()


def skipped(work: str) -> Doubt | None:
    return _skip.get(work)


def keep_alive() -> None:
    """Start the runner's time limit again."""
    _listeners[0](Working(_work[-1]))


def turn_to(work: str) -> None:
    """Name what would be to blame if the child stopped now, until the enclosing `working` ends."""
    if work in _skip:
        raise Skipped(_skip[work])
    if work != _work[-1]:
        _work[-1] = work
        emit(Working(work))


@contextmanager
def working(work: str) -> Iterator[None]:
    _work.append(_work[-1])
    try:
        turn_to(work)
        yield
    finally:
        if _work.pop() != _work[-1]:
            emit(Working(_work[-1]))
