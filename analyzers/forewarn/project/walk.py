"""Find a folder's Python files and notebooks as Ruff does: ignored files and environments are left out."""

import functools
import itertools
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from forewarn.errors import ForewarnError
from forewarn.project.files import is_python
from forewarn.project.settings import Settings

_INSTALLED = {"site-packages", "dist-packages", "__pypackages__", "node_modules"}
_SKIPPED = _INSTALLED | {
    *(".bzr", ".git", ".git-rewrite", ".hg", ".svn"),
    *(".direnv", ".eggs", ".nox", ".pixi", ".pyenv", ".tox", ".venv", "venv"),
    *(".cache", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".pytype", ".ruff_cache", "__pycache__"),
    *(".pants.d", ".vscode", "_build", "buck-out", "dist"),
}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
# Each overrules those before it.
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")
CALLER_SUFFIXES = (".py", ".ipynb", ".yaml", ".yml")
_MOST_NEIGHBOURS = 5000
_MOST_FOLDERS = 1500
# A folder with more entries than this holds data.
_MOST_ENTRIES = 3000


@dataclass(frozen=True)
class _Rules:
    """Patterns in .gitignore syntax, relative to a folder."""

    base: Path
    spec: GitIgnoreSpec

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        """True to leave the path out, False to keep it, None where no pattern speaks of it."""
        if self.base not in path.parents:
            return None
        return self.spec.check_file(path.relative_to(self.base).as_posix() + "/" * is_folder).include

    def sparing(self, folder: Path) -> "_Rules":
        """Without the patterns that would hide all of `folder`: the user asked for it by name."""
        if self.base not in folder.parents:
            return self
        name = folder.relative_to(self.base).as_posix() + "/"
        return _Rules(
            self.base, GitIgnoreSpec([p for p in self.spec.patterns if not (p.include and p.match_file(name))])
        )


def python_files(folder: Path, settings: Settings) -> Iterator[Path]:
    """Absolute paths, sorted. Links to folders are not followed."""
    folder = Path(os.path.abspath(folder))
    inherited = [rules.sparing(folder) for parent in _parents(folder, settings.root) for rules in _read_rules(parent)]
    return _walk(folder, inherited, _exclusions(settings).sparing(folder))


@dataclass(frozen=True)
class Neighbour:
    path: Path
    rules: list[_Rules]
    exclusions: _Rules

    def is_left_out(self, is_folder: bool = False) -> bool:
        """Patterns are slow to match, so this is asked only of the few files that matter."""
        return bool(self.exclusions.verdict(self.path, is_folder)) or _is_ignored(self.path, is_folder, self.rules)


def neighbours(file: Path, settings: Settings) -> tuple[list[Neighbour], str | None]:
    """The project's code, notebooks and configs, beside and above the file first; and the limit that cut them short."""
    caps: list[str] = []
    found = list(itertools.islice(_spread(file, settings, caps), _MOST_NEIGHBOURS + 1))
    caps += [f"{_MOST_NEIGHBOURS:,} files"] * (len(found) > _MOST_NEIGHBOURS)
    return found[:_MOST_NEIGHBOURS], caps[-1] if caps else None


def _spread(file: Path, settings: Settings, caps: list[str]) -> Iterator[Neighbour]:
    above = [folder for folder in file.parents if folder.is_relative_to(settings.root)]
    # Below these lie other people's projects, and no part of this one.
    shared = {Path(os.path.expanduser("~")), Path(tempfile.gettempdir()), Path(file.anchor)}
    exclusions = _exclusions(settings)
    pending: deque[tuple[Path, list[_Rules]]] = deque()
    for folder in reversed(above):
        pending.appendleft((folder, [*(pending[0][1] if pending else []), *_read_rules(folder)]))
    room = _MOST_FOLDERS
    while pending:
        folder, rules = pending.popleft()
        files, folders = _listing(folder)
        yield from (Neighbour(path, rules, exclusions) for path in files)
        caps += [f"{_MOST_FOLDERS:,} folders"] * (folder not in shared and len(folders) > room)
        caps += [f"{_MOST_ENTRIES:,} entries of `{folder.name}`"] * (
            len(files) > _MOST_ENTRIES // 2 and _is_crowded(folder)
        )
        for inner in () if folder in shared else folders[:room]:
            room -= 1
            if inner not in above and not Neighbour(inner, rules, exclusions).is_left_out(is_folder=True):
                pending.append(
                    (inner, [*rules, *_read_rules(inner)] if os.path.exists(inner / ".gitignore") else rules)
                )


def _is_crowded(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as scan:
        return next(itertools.islice(scan, _MOST_ENTRIES, None), None) is not None
    return False


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    try:
        return _scan(folder, os.stat(folder).st_mtime_ns)
    except OSError:
        return [], []


@functools.lru_cache(maxsize=2 * _MOST_FOLDERS)
def _scan(folder: Path, _modified: int) -> tuple[list[Path], list[Path]]:
    with os.scandir(folder) as scan:
        entries = sorted(itertools.islice(scan, _MOST_ENTRIES), key=lambda entry: entry.name)
    folders = [folder / entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    return (
        [folder / entry.name for entry in entries if entry.name.lower().endswith(CALLER_SUFFIXES) and entry.is_file()],
        [each for each in folders if not each.name.startswith(".") and _is_searched(each)],
    )


def is_excluded(path: Path, settings: Settings) -> bool:
    return bool(_exclusions(settings).verdict(path, is_folder=False))


def is_installed(path: Path) -> bool:
    """Whether the file belongs to a library, not to the user."""
    return not _INSTALLED.isdisjoint(path.parts)


def _exclusions(settings: Settings) -> _Rules:
    return _Rules(settings.root, GitIgnoreSpec.from_lines(settings.exclude))


def _parents(folder: Path, root: Path) -> list[Path]:
    """The folders above whose ignore files apply, outermost first: up to the repository's top, else the project's."""
    top = next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), root)
    return [parent for parent in reversed(folder.parents) if parent.is_relative_to(top)]


def _read_rules(folder: Path) -> Iterator[_Rules]:
    for name in _IGNORE_FILES:
        with suppress(OSError):
            lines = (folder / name).read_text(encoding="utf-8-sig", errors="replace").splitlines()
            yield _Rules(folder, _lenient_spec(tuple(lines)))


@functools.lru_cache(maxsize=256)
def _lenient_spec(lines: tuple[str, ...]) -> GitIgnoreSpec:
    """Git passes over a malformed line, where pathspec refuses the file."""
    valid = []
    for line in lines:
        with suppress(ValueError):
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)


def _walk(folder: Path, inherited: list[_Rules], exclusions: _Rules) -> Iterator[Path]:
    rules = [*inherited, *_read_rules(folder)]
    try:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError as error:
        # Passing over it would call its models sound.
        raise ForewarnError(f"cannot search {folder}: {error.strerror}; add it to `exclude`") from None
    for entry in entries:
        path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
        wanted = _is_searched(path) if is_folder else is_python(path) and os.path.isfile(path)
        if not wanted or exclusions.verdict(path, is_folder) or _is_ignored(path, is_folder, rules):
            continue
        yield from _walk(path, rules, exclusions) if is_folder else [path]


def _is_searched(folder: Path) -> bool:
    return folder.name not in _SKIPPED and not any(os.path.exists(folder / name) for name in _ENVIRONMENT_MARKERS)


def _is_ignored(path: Path, is_folder: bool, rules: list[_Rules]) -> bool:
    verdicts = (rule.verdict(path, is_folder) for rule in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)
