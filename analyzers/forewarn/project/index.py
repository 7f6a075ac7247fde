"""The project's other files, as one check sees them: their code, and which file an import means."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from forewarn.project.caching import per_file
from forewarn.project.digest import Digest, Import, digest_of
from forewarn.project.files import Files, Unreadable, is_data
from forewarn.project.notebooks import is_notebook
from forewarn.project.settings import Settings
from forewarn.project.walk import Neighbour, neighbours
from forewarn_probe.protocol import LARGEST_FILE

# Most of a notebook is its pictures.
_LARGEST_NOTEBOOK = 20_000_000


class Index:
    def __init__(self, path: Path, files: Files, settings: Settings) -> None:
        self.path = path
        self.files = files
        self.settings = settings
        self.cap: str | None = None
        """The limit at which the listing of neighbours stopped."""
        self._code: dict[Path, str] = {}
        self._unsaved = set(map(str, files.buffers))
        self._module_in = functools.cache(self._find_module)
        self._folders: dict[Path, list[Path]] = {}

    @functools.cached_property
    def neighbours(self) -> list[Neighbour]:
        found, self.cap = neighbours(self.path, self.settings)
        return found

    def code(self, path: Path) -> str:
        """A file's text, or a notebook's script. Empty for one that is missing or unreadable, or is data."""
        if path not in self._code:
            buffer = self.files[path].text if path == self.path and is_notebook(path) else self.files.buffers.get(path)
            self._code[path] = _saved_code(path) if buffer is None else "" if is_data(buffer) else buffer
        return self._code[path]

    def depend_on(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.files.keep(path, self.code(path))

    def digest(self, path: Path) -> Digest:
        return digest_of(path, self.code(path))

    def resolve(self, module: str, importer: Path) -> Path | None:
        """The project's file for a module's name. It looks where the probe's loader does."""
        name = module.lstrip(".")
        climbs = len(module) - len(name)
        folders = importer.parents[climbs - 1 : climbs] if climbs else self._search_path(importer)
        return next(filter(None, (self._module_in(folder, name) for folder in folders)), None)

    def _find_module(self, folder: Path, name: str) -> Path | None:
        stem = os.path.join(folder, *filter(None, name.split(".")))
        files = [os.path.join(stem, "__init__.py"), *([f"{stem}.py"] if name else [])]
        return next((Path(file) for file in files if file in self._unsaved or os.path.isfile(file)), None)

    def origin(self, imported: Import, importer: Path) -> tuple[Path | None, str | None]:
        """The file that an import reaches, and the name that it takes from there: None for the module itself."""
        file = self.resolve(imported.module, importer)
        if imported.name in (None, "*") or (file and file.name != "__init__.py" and file.stem != file.parent.name):
            return file, imported.name
        inner = self.resolve(imported.module + "." * (not imported.module.endswith(".")) + imported.name, importer)
        # After `from .resnet import resnet`, the package's `resnet` is the function.
        hidden = (
            file
            and file != importer
            and any(each.bound == imported.name and each.module.strip(".") for each in self.digest(file).imports)
        )
        return (inner, None) if inner and not hidden else (file, imported.name)

    def _search_path(self, file: Path) -> list[Path]:
        if file not in self._folders:
            root = self.settings.root
            home = next((each for each in file.parents if not os.path.exists(each / "__init__.py")), file.parent)
            above = [each for each in file.parents if each.is_relative_to(root)]
            edits = self.digest(file).path_edits if "sys.path" in self.code(file) else []
            added = [Path(os.path.normpath(folder / edit)) for edit in edits for folder in above]
            usual = [home, *(each for each in above if each in home.parents), root, root / "src", file.parent]
            self._folders[file] = list(dict.fromkeys([home, *added, *usual]))
        return self._folders[file]


def _saved_code(path: Path) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return _read(path, status.st_mtime_ns, status.st_size)


@per_file(8192)
def _read(path: Path, _modified: int, size: int) -> str:
    try:
        code = Files({}).text(path) if size < (_LARGEST_NOTEBOOK if is_notebook(path) else LARGEST_FILE) else ""
    except (Unreadable, OSError):
        return ""
    return "" if is_data(code) else code
