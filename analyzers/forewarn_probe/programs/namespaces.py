"""A module's names. The import of a library waits until one of its names is read, since it can take seconds."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib.util
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from forewarn_probe.engine.missing import Missing
from forewarn_probe.programs import notebooks
from forewarn_probe.programs.compiling import Unit
from forewarn_probe.runtime import places, search_path, syntax
from forewarn_probe.stand_ins import packages

overrides: dict[str, Any] = {}
"""What the user's code gets in place of a builtin, or beside them."""


class Builtins(dict[str, Any]):
    """Python looks here for a name that is not among a module's globals."""

    def __init__(self, path: str, variables: dict[str, Any]) -> None:
        super().__init__(vars(builtins), **overrides)
        self.path = path
        self.variables = variables
        self.waiting: dict[str, list[Callable[[], object]]] = {}
        """The statements that will bind each name."""
        self.stars: list[Any] = []
        """What `import *` has drawn on, where that may have more names than it listed."""

    def __missing__(self, name: str) -> Any:
        with suppress(KeyError):
            return self.supply(name)
        if name not in vars(builtins) and notebooks.is_notebook(self.path):
            return notebooks.supply(name, places.sources[self.path])
        return vars(builtins)[name]

    def supply(self, name: str) -> Any:
        """A global that the module has yet to bind. Raises KeyError if there is none."""
        for bind in self.waiting.pop(name, ()):
            bind()
        for source in reversed(self.stars) if name not in self.variables and name[0] != "_" else ():
            with suppress(AttributeError, ImportError):
                return source if isinstance(source, Missing) else getattr(source, name)
        return self.variables[name]

    def defer(self, unit: Unit, run: Callable[[], object]) -> bool:
        """Whether the statement is an import that can wait, and so has been put off."""
        node = unit.node
        if (
            not isinstance(node, (ast.Import, ast.ImportFrom))
            or getattr(node, "level", None)
            or node.names[0].name == "*"
        ):
            return False
        alias, text = node.names[0], places.sources[self.path]
        source, name = getattr(node, "module", None) or alias.name, syntax.bound_by(alias)
        is_used = len(re.findall(rf"\b{name}\b", text)) > 1
        # A name that is never read may be there for the import's effect, or be looked up by a string.
        is_needed = (isinstance(node, ast.Import) and not alias.asname) or "__init__" in self.path or "globals(" in text
        if source in sys.modules or name in self.variables or not _is_installed(source) or (is_needed and not is_used):
            return False
        package = source.partition(".")[0]
        unread = [each for other, each in self._unread if other == package]
        self._unread += [] if is_used else [(package, run)]
        self.waiting.setdefault(name, []).extend([*unread, run])
        self.pop(name, None)
        return True

    @functools.cached_property
    def _unread(self) -> list[tuple[str, Callable[[], object]]]:
        """They run before a later import from the same package, which may rely on their effect."""
        return []


def _is_installed(module: str) -> bool:
    """Whether it is a library's, and neither the user's nor a part of Python or torch."""
    package = module.partition(".")[0]
    if package == "torch" or search_path.is_user_module(package) or packages.is_inert(module):
        return False
    try:
        origin = getattr(importlib.util.find_spec(package), "origin", None)
    except (ImportError, ValueError):
        return False
    return bool(origin and re.search(r"(site|dist)-packages", origin))


class UserModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        names = vars(self).get("__builtins__")
        if isinstance(names, Builtins) and (name in names.waiting or name[0] != "_"):
            with suppress(KeyError):
                return names.supply(name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def import_for_user(name: str, variables: Any = None, _: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    module = packages.import_for_user(name, variables, fromlist, level)
    names = variables.get("__builtins__") if variables and fromlist == ("*",) else None
    if isinstance(names, Builtins) and isinstance(module, (UserModule, packages.Facade)):
        names.stars += [module] if "__all__" not in vars(module) else []
    return module
