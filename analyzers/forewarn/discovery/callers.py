"""Finds call sites in the project's other files, by following imports backwards from a file's models."""

import ast
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from forewarn.discovery import hydra
from forewarn.discovery.sites import TARGET_CALL
from forewarn.project.caching import per_file
from forewarn.project.digest import words_of
from forewarn.project.files import is_python
from forewarn.project.index import Index
from forewarn.project.notebooks import is_notebook
from forewarn_probe.protocol import CallSite

_MOST_FILES = 5
_MOST_SITES_A_FILE = 4
_MOST_PARSED = 60
_MOST_FOLLOWED = 16
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t][\w. ]+)?import\b[ \t]*(?:\([^)]*|(?:.*\\\r?\n)*.*)", re.MULTILINE)
# Ways to pick from a module with no mention of the name.
_BY_STRING = frozenset({"getattr", "__dict__", "vars"})


class Callers:
    def __init__(self, index: Index, models: Iterable[str]) -> None:
        self.index = index
        self.models = set(models)
        self.offered: dict[Path, set[str]] = {}
        """For each file, the names in it that lead to the models. The nearest in imports come first."""
        self.cap: str | None = None
        """The limit that the search has run into."""
        self._parsed: set[Path] = set()
        self._pending: deque[Path] = deque()
        self._offer(index.path, self.models)
        self._offer_registries()
        scripts = [each for each in index.neighbours if is_python(each.path)]
        self._importers = [(each, _import_words(each.path, index.code(each.path))) for each in scripts]
        for _ in range(_MOST_FOLLOWED):
            if self._pending:
                self._follow(self._pending.popleft())
        if self._pending:
            self.cap = f"the importers of {_MOST_FOLLOWED} files"
        self.cap = index.cap or self.cap

    def sites(self) -> list[CallSite]:
        """Best first. The check comes to depend on their files."""
        found = {path: sites for path in self.offered if path != self.index.path and (sites := self._sites_in(path))}
        best = sorted(found, key=self._rank)[:_MOST_FILES]
        if len(found) > _MOST_FILES:
            self.cap = self.cap or f"{_MOST_FILES} of the {len(found)} files that have some"
        self.index.depend_on(best)
        return [site for path in best for site in found[path]] + hydra.target_sites(self.index, self.offered)

    def _rank(self, path: Path) -> tuple[bool, ...]:
        """Scripts have the real sizes, where tests have toys and notebooks go stale. A factory has no inputs."""
        is_test = path.stem.startswith("test_") or path.stem.endswith("_test") or path.parent.name in ("test", "tests")
        is_script = bool(self.index.digest(path).script & self.offered[path])
        kind = not (is_script or is_test), is_notebook(path), is_test, not path.stem.startswith(("train", "main"))
        return *kind[:3], not self._names_target(path), kind[3]

    def _names_target(self, path: Path) -> bool:
        """Its call chooses a target for the model, whichever example has checked the shapes."""
        return TARGET_CALL.search(self.index.code(path)) is not None

    def _sites_in(self, path: Path) -> list[CallSite]:
        digest, leads = self.index.digest(path), self.offered[path]
        functions = [each for each in digest.bindings if isinstance(each.node, ast.FunctionDef) and each.words & leads]
        called = {word for each in functions for word in each.words - {each.name}}
        functions.sort(key=lambda each: each.name in called)
        lines = [each.line for each in functions]
        sites = [CallSite(str(path), None)] if digest.script & leads else []
        sites += [CallSite(str(path), line) for line in lines]
        if len(sites) > _MOST_SITES_A_FILE:
            self.cap = self.cap or f"{_MOST_SITES_A_FILE} of those in `{path.name}`"
        return sites[:_MOST_SITES_A_FILE]

    def _offer(self, path: Path, names: Set[str]) -> None:
        if not names <= self.offered.get(path, set()):
            self.offered[path] = self.index.digest(path).leading_to({*names, *self.offered.get(path, ())})
            self._pending += [path] if path not in self._pending else []

    def _offer_registries(self) -> None:
        """A decorator of the project's own files a model in some table, and whoever reads that may build it."""
        path = self.index.path
        digest = self.index.digest(path)
        nodes = [each.node for each in digest.bindings if each.name in self.offered.get(path, ())]
        decorators = {word for node in nodes for each in getattr(node, "decorator_list", ()) for word in words_of(each)}
        for home, name in [(path, each.name) for each in digest.bindings if each.name in decorators] + [
            found for each in digest.imports if each.bound in decorators for found in self._definition(path, each.bound)
        ]:
            bindings = self.index.digest(home).bindings
            used = {name, *(word for each in bindings if each.name == name for word in each.words)}
            tables = {each.name for each in bindings if isinstance(each.node, ast.Assign | ast.AnnAssign)}
            self._offer(home, used & tables)

    def _definition(self, path: Path, name: str, hops: int = 3) -> Iterator[tuple[Path, str]]:
        digest = self.index.digest(path)
        if any(each.name == name for each in digest.bindings):
            yield path, name
        for each in digest.imports if hops else ():
            if each.bound == name and (origin := self.index.origin(each, path))[0]:
                yield from self._definition(origin[0], origin[1] or name, hops - 1)

    def _follow(self, file: Path) -> None:
        module = file.parent.name if file.name == "__init__.py" else file.stem
        signs = [*self.offered[file], *_BY_STRING]
        # `from . import build` does not spell out its package.
        package = f"{file.parent}{os.sep}" if file.name == "__init__.py" else None
        for each, imports in self._importers:
            path = each.path
            if not (module in imports or (package and "." in imports and str(path).startswith(package))):
                continue
            if path.name != "__init__.py" and not _mentions(self.index.code(path), signs):
                continue
            if path not in self._parsed and len(self._parsed) >= _MOST_PARSED:
                self.cap = f"{_MOST_PARSED} files that import it"
            if path in self._parsed or (len(self._parsed) < _MOST_PARSED and not each.is_left_out()):
                self._parsed.add(path)
                self._offer(path, set(self._taken_from(file, module, path)))

    def _taken_from(self, file: Path, module: str, importer: Path) -> Iterator[str]:
        digest, names = self.index.digest(importer), self.offered[file]
        for each in digest.imports:
            if not (module in (*each.module.split("."), each.name) or each.module.startswith(".")):
                continue
            origin, name = self.index.origin(each, importer)
            if origin != file:
                continue
            if name == "*":
                yield from names
            elif name in names or (not name and (importer.stem == "__init__" or digest.words & (names | _BY_STRING))):
                yield each.bound


@per_file(8192)
def _import_words(_path: Path, code: str) -> frozenset[str]:
    """The words in its import statements, and `.` if one of them is relative."""
    return frozenset(re.findall(r"\w+|(?<= )\.", " ".join(_IMPORT.findall(code))))


def _mentions(code: str, signs: list[str]) -> bool:
    return "import *" in code or any(sign in code for sign in signs)
