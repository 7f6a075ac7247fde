"""Changes a library when it is imported, so that a check pays only for the libraries that it uses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_changes: dict[str, Callable[[Any], None]] = {}


def when_imported(name: str, change: Callable[[Any], None]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
        return
    if not _changes:
        # Behind the loader's finder, so that a namesake among the user's files is still run in slices.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    _changes[name] = change


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _changes else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _changes[self.name](module)


def nothing(*args: Any, **kwargs: Any) -> None:
    """Takes the place of a function whose work bears on no shape."""
