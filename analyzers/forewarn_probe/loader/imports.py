"""Import statements as steps, one for each name, so that a missing package costs only the names that it binds."""

from __future__ import annotations

import ast
import builtins
import importlib.util
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from forewarn_probe import doubts, search_path
from forewarn_probe.loader import programs
from forewarn_probe.loader.effects import bound_by
from forewarn_probe.loader.scope import UNBOUND
from forewarn_probe.loader.step import Step
from forewarn_probe.stand_ins import packages


def one_by_one(node: ast.Import | ast.ImportFrom) -> Iterator[ast.stmt]:
    for alias in node.names:
        single = (
            ast.Import([alias]) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, [alias], node.level)
        )
        yield ast.copy_location(single, node)


class Import(Step):
    node: ast.Import | ast.ImportFrom

    @property
    def alias(self) -> ast.alias:
        return self.node.names[0]

    @property
    def source(self) -> str:
        """The module that is imported, or imported from."""
        return (
            self.alias.name if isinstance(self.node, ast.Import) else "." * self.node.level + (self.node.module or "")
        )

    @property
    def qualified(self) -> str:
        """The dotted name of what is bound."""
        if isinstance(self.node, ast.ImportFrom):
            return f"{self.source}.{self.alias.name}"
        return self.alias.name if self.alias.asname else bound_by(self.alias)

    def is_the_users(self) -> bool:
        return self.source.startswith(".") or search_path.is_user_module(self.source.partition(".")[0])

    def is_cheap(self) -> bool:
        return self.source in sys.modules or self.is_the_users()

    def execute(self) -> None:
        super().execute()
        self.note_files()

    def note_files(self) -> None:
        if not self.is_the_users():
            return
        name = self.absolute_source()
        parts = [*name.split("."), *([self.alias.name] if isinstance(self.node, ast.ImportFrom) else [])]
        for each in itertools.accumulate(parts, "{}.{}".format):
            if path := getattr(sys.modules.get(each), "__file__", None):
                programs.note_import(self.scope.path, path)

    def absolute_source(self) -> str:
        return importlib.util.resolve_name(self.source, self.scope.module.globals.get("__package__"))

    def give(self, name: str) -> Any:
        if isinstance(self.node, ast.Import) and "." in self.alias.name and not self.alias.asname:
            # `import a.b` and `import a.c` both bind `a`, which is there even if one of them is missing.
            self.try_to_run()
            with suppress(doubts.Unavailable):
                self.view.get(name)
            if name in sys.modules:
                return self.namespace.bound.get(name, sys.modules[name])
        return super().give(name)


class StarImport(Import):
    """Asked for each name that nothing else binds."""

    module: ModuleType | None = None
    """None while it is being imported, for an import that comes back round."""

    def execute(self) -> None:
        importer = self.scope.builtins.get("__import__", builtins.__import__)
        self.module = importer(self.absolute_source(), self.scope.globals, None, ["__name__"])
        self.note_files()

    def give(self, name: str) -> Any:
        if name == "*" or name.startswith("__") or (name in vars(builtins) and self.source not in sys.modules):
            return UNBOUND
        if name in (stand_ins := packages.replaced(self.source)):
            return stand_ins[name]
        self.run()
        exported = getattr(self.module, "__all__", None)
        if name.startswith("_") if exported is None else name not in exported:
            return UNBOUND
        return getattr(self.module, name, UNBOUND)
