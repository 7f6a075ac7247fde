"""Find a folder's Python files as Ruff does: ignored files and environments are left out."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from forewarn.errors import ForewarnError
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
            yield _Rules(folder, _lenient_spec(lines))


def _lenient_spec(lines: Iterable[str]) -> GitIgnoreSpec:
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
        wanted = _is_searched(path) if is_folder else path.suffix == ".py" and os.path.isfile(path)
        if not wanted or exclusions.verdict(path, is_folder) or _is_ignored(path, is_folder, rules):
            continue
        yield from _walk(path, rules, exclusions) if is_folder else [path]


def _is_searched(folder: Path) -> bool:
    return folder.name not in _SKIPPED and not any(os.path.exists(folder / name) for name in _ENVIRONMENT_MARKERS)


def _is_ignored(path: Path, is_folder: bool, rules: list[_Rules]) -> bool:
    verdicts = (rule.verdict(path, is_folder) for rule in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)
