"""The run context: all that one check leaves behind in the probe, so that it can be put back.

A module declares its state where it uses it, with `own`, `own_variables` or `cache`.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])
_resets: list[Callable[[], object]] = []


def own(value: _T) -> _T:
    """A list, a set or a dictionary, which a reset empties, or an object, which it initialises again."""
    held: Any = value
    _resets.append(held.clear if isinstance(value, (list, set, dict)) else held.__init__)
    return value


def own_variables(variables: dict[str, Any], *names: str) -> None:
    """Globals that are assigned anew. A reset gives each the value that it has now."""
    first = copy.deepcopy({name: variables[name] for name in names})
    _resets.append(lambda: variables.update(copy.deepcopy(first)))


def cache(function: _F) -> _F:
    """As `functools.cache`, for what is read from the user's files."""
    cached = functools.cache(function)
    _resets.append(cached.cache_clear)
    return cast(_F, cached)


def on_reset(undo: Callable[[], object]) -> Callable[[], object]:
    """Runs before any state is put back."""
    _resets.insert(0, undo)
    return undo


def reset() -> None:
    """What the user's code has done to libraries stays, so the runner still gives each check a fresh child."""
    for undo in _resets:
        undo()
