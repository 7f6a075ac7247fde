"""Finds which of a file's imports bring it models, by following them into the project's other files."""

import ast
from pathlib import Path

from forewarn.project.digest import Binding, Digest, words_of
from forewarn.project.index import Index

_MOST_FILES = 40


class Imported:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._offered: dict[Path, set[str]] = {index.path: set()}
        self.names = self._taken_by(index.path) & index.digest(index.path).words
        """The imported names that the file uses, and that are models or lead to some."""

    def _taken_by(self, path: Path) -> set[str]:
        digest, taken = self.index.digest(path), set[str]()
        for each in digest.imports:
            if each.bound not in digest.words and each.name != "*" and path.name != "__init__.py":
                continue
            if len(self._offered) >= _MOST_FILES and path != self.index.path:
                break
            origin, name = self.index.origin(each, path)
            offered = self._offered_by(origin) if origin else set()
            if name == "*":
                taken |= offered
            elif name in offered or (name is None and offered):
                taken.add(each.bound)
        return taken

    def _offered_by(self, path: Path) -> set[str]:
        if path not in self._offered:
            self._offered[path] = set()  # For an import that comes back round.
            digest = self.index.digest(path)
            own = {each.name for each in digest.bindings if _is_model(each, digest)}
            self._offered[path] = digest.leading_to(own | self._taken_by(path))
        return self._offered.get(path, set())


def _is_model(binding: Binding, digest: Digest) -> bool:
    """Whether it is built on torch's layers, or of them."""
    layers = {each.bound for each in digest.imports if f"{each.module}.{each.name}".startswith("torch.nn.")}
    if isinstance(node := binding.node, ast.ClassDef):
        has_forward = any(isinstance(each, ast.FunctionDef) and each.name == "forward" for each in node.body)
        return has_forward or any(words_of(base) & {"nn", "LightningModule", *layers} for base in node.bases)
    return "Sequential" in binding.words
