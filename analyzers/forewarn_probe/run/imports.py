"""Changes a library when it is imported, so that a check pays only for the libraries that it uses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_changes: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, change: Callable[[Any], None]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
        return
    if not _changes:
        # Behind the finder of the user's files, so that a namesake among those is left alone.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    _changes.setdefault(name, []).append(change)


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
        for change in _changes[self.name]:
            change(module)
