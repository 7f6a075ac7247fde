"""Tells an import that fails on every machine from one that fails for want of a package."""

from __future__ import annotations

import ast
import difflib
import pkgutil
import re
import sys
from pathlib import Path

from forewarn_probe.run import places, search_path, syntax

_ABSENT_NAME = re.compile(r"cannot import name '(\w+)' from '([\w.]+)'")
_MACHINERY = ("importlib", "_frozen_importlib", "forewarn_probe")
_ALIKE = 0.8
_LEAST_WORDS = 10


def is_a_mistake(error: ImportError) -> bool:
    """Return whether the user's own import asks for a name that is gone, or misspells a module of theirs."""
    frames = places.frames_of(error)
    own = [at for at, frame in enumerate(frames) if places.is_user_file(frame.f_code.co_filename)]
    if not own or not all(each.f_globals.get("__name__", "").startswith(_MACHINERY) for each in frames[own[-1] + 1 :]):
        return False
    if found := _ABSENT_NAME.match(str(error)):
        return _lacks_name(found[2], found[1])
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return False
    package, _, name = error.name.rpartition(".")
    if package and not search_path.is_user_module(package):
        return _lacks_module(package, name)
    return _is_misspelt(package, name, syntax.node_at(places.raised_in(error)[0][1].span()))


def _lacks_name(module: str, name: str) -> bool:
    """A name that the module's source binds under some condition may be there on another machine."""
    path = _source_of(module)
    if path is None or (path.name == "__init__.py" and name.startswith("_")):  # An extension that has yet to be built.
        return False
    if places.is_user_file(str(path)):
        return True
    tree = ast.parse(path.read_bytes())
    listed = (each.value for each in ast.walk(tree) if isinstance(each, ast.Constant))
    return name not in syntax.names_bound(*tree.body) and name not in listed


def _lacks_module(package: str, name: str) -> bool:
    """Other distributions may add modules to a package that has no code of its own, as to `google` and `nvidia`."""
    path = _source_of(package)
    text = path.read_bytes() if path else b""
    code = re.sub(rb"(?m)^\s*#.*|.*(extend_path|declare_namespace|__path__).*", b"", text)
    return len(code.split()) > _LEAST_WORDS and not name.startswith("_")


def _is_misspelt(package: str, name: str, statement: ast.AST | None) -> bool:
    """Return whether a module of the user's has nearly this name, and defines what the statement would take from it."""
    searched = getattr(sys.modules.get(package), "__path__", []) if package else sys.path
    folders = [each for each in searched if search_path.is_user_path(str(Path(each, "module.py").absolute()))]
    modules = {each.name: Path(folder, each.name) for folder in folders for each in pkgutil.iter_modules([folder])}
    wanted = _names_taken(statement)
    for near in difflib.get_close_matches(name, modules, cutoff=_ALIKE):
        if package and not name.startswith("_") and not name.startswith(f"{near}_"):  # As `ops_cuda` is built.
            return True
        if wanted and wanted <= _defined_in(modules[near]):
            return True
    return False


def _names_taken(statement: ast.AST | None) -> set[str]:
    """Those in `from module import a, b`, or the attributes that the file reads after `import module`."""
    if isinstance(statement, ast.ImportFrom):
        return {each.name for each in statement.names}
    if not isinstance(statement, ast.Import):
        return set()
    *_, tree = syntax.ancestors(statement)
    bound = set(map(syntax.bound_by, statement.names))
    return {parts[1] for each in ast.walk(tree) if len(parts := syntax.dotted(each)) == 2 and parts[0] in bound}


def _defined_in(stem: Path) -> set[str]:
    """Not what it imports: `dataset.py` may itself take `load_dataset` from the absent `datasets`."""
    path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return set()
    foreign = [each for each in body if isinstance(each, (ast.Import, ast.ImportFrom)) and not vars(each).get("level")]
    return set(syntax.names_bound(*body)).difference(syntax.names_bound(*foreign))


def _source_of(module: str) -> Path | None:
    path = getattr(sys.modules.get(module), "__file__", None)
    return Path(path) if isinstance(path, str) and path.endswith(".py") else None
