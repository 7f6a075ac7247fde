"""Where the user's modules are found, and how they are told from libraries."""

from __future__ import annotations

import importlib.machinery
import os
import sys
from pathlib import Path

from forewarn_probe.run import context

_library_entries: set[str] = set()
_project: list[Path] = context.own([])


def note_libraries() -> None:
    _library_entries.update(sys.path)


def enter(path: str, root: str, folder_first: str | None = None) -> None:
    """Put on `sys.path` what running the file, or importing it from its project, would."""
    if not _project:
        _project.append(Path(root or os.path.dirname(path)))
    file, project = Path(path), _project[0]
    home = package_home(file)
    between = [folder for folder in home.parents if project in folder.parents]
    first = [*map(Path, filter(None, [folder_first])), home, *between, project, project / "src"]
    sys.path[:] = dict.fromkeys([*map(str, first), *sys.path, str(file.parent)])
    for folder in (folder for folder in first if folder.is_dir()):
        for entry in os.listdir(folder):
            if entry.endswith(".py") or (entry in sys.modules and (folder / entry / "__init__.py").exists()):
                _forget_library(entry.removesuffix(".py"))


def _forget_library(name: str) -> None:
    """The probe may have imported a library that one of the user's modules would hide."""
    origin = getattr(sys.modules.get(name), "__file__", None) if name != "torch" else None
    if origin and "site-packages" in Path(origin).parts:
        for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
            del sys.modules[loaded]


def package_home(file: Path) -> Path:
    """The folder that holds the file's top-level package, or the file itself."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists() or folder == folder.parent)


def module_name(file: Path, climbs: int) -> str:
    """Its dotted name. Relative imports that climb above its packages make namespace packages of those folders."""
    home = package_home(file)
    if climbs and (needed := file.parents[min(climbs, len(file.parents) - 1)]) in home.parents:
        home = needed
        sys.path.append(str(home))
    parts = file.relative_to(home).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def is_user_path(path: str) -> bool:
    file = Path(path)
    if "site-packages" in file.parts or "dist-packages" in file.parts or Path(os.__file__).parent in file.parents:
        return False
    added = [Path(entry).absolute() for entry in sys.path if entry not in _library_entries]
    return any(folder in file.parents for folder in (*_project, *added))


def is_user_module(name: str) -> bool:
    if name in sys.modules:
        spec = getattr(sys.modules[name], "__spec__", None)
    else:
        spec = importlib.machinery.PathFinder.find_spec(name)
    places = (
        [spec.origin] if spec and spec.has_location else list(spec.submodule_search_locations or ()) if spec else []
    )
    return any(place and is_user_path(os.path.abspath(place)) for place in places)
