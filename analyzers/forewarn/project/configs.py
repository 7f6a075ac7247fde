"""Reads YAML configs as Hydra composes them. A value that cannot be had becomes Hydra's own `???`."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from forewarn.project.index import Index

Tree = dict[str, Any]
MISSING = "???"
_SUFFIXES = (".yaml", ".yml")
_REFERENCE = re.compile(r"\$\{([^${}]*)\}")
_PACKAGE = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)
_DEEPEST = 24
# Aliases and references can make a small file stand for a huge tree.
_MOST_VALUES = 20_000


class _YamlLoader(yaml.SafeLoader):
    """As OmegaConf reads: `1e-3` is a number, and a date is a string."""


_YamlLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")
_YamlLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class _TooLarge(Exception):
    pass


class ComposedConfig:
    """A primary config with its defaults merged in. `choices` replaces the option that it takes from a group."""

    def __init__(self, index: Index, primary: Path, choices: Mapping[str, str] = {}) -> None:
        self._index = index
        self._home = primary.parent
        self._choices = choices
        self._budget = itertools.count()
        self.places: dict[Path, list[str]] = {}
        """The files that it is made of, and the keys under which each one lies."""
        try:
            self._raw = self._compose(primary, [])
            self.tree: Tree = self._resolved(self._raw, [], 0)
        except (_TooLarge, RecursionError):
            self.tree = {}

    def part_from(self, file: Path) -> Any:
        return _at(self.tree, self.places[file])

    def _compose(self, file: Path, keys: list[str]) -> Tree:
        self._spend()
        text = self._index.code(file)
        if package := _PACKAGE.search(text):
            keys = keys if package[1] == "_group_" else [key for key in package[1].split(".") if key != "_global_"]
        self.places[file] = keys
        own = dict(_load(text))
        defaults = own.pop("defaults") if isinstance(own.get("defaults"), list) else []
        tree: Tree = {}
        for entry in defaults if "_self_" in defaults else [*defaults, "_self_"]:
            if entry == "_self_":
                tree = self._merged(tree, functools.reduce(lambda inner, key: {key: inner}, reversed(keys), own))
            else:
                for other, place in self._named_by(entry, file.parent, keys):
                    tree = self._merged(tree, self._compose(other, place))
        return tree

    def _named_by(self, entry: object, folder: Path, keys: list[str]) -> Iterator[tuple[Path, list[str]]]:
        if isinstance(entry, dict) and entry:
            label, option = next(iter(entry.items()))
            group, _, package = str(label).rpartition(" ")[2].partition("@")
        else:
            name, _, package = str(entry).partition("@")
            group, _, option = name.rpartition("/")
        folder = (self._home if group.startswith("/") else folder) / group.strip("/")
        if isinstance(entry, dict) and folder.is_relative_to(self._home):
            option = self._choices.get(folder.relative_to(self._home).as_posix(), option)
        inner = [key for key in re.split("[./]", package or group) if key not in ("", "_here_", "_global_")]
        for each in option if isinstance(option, list) else [option]:
            if file := config_file(self._index, folder, str(each)):
                yield file, inner if package.startswith("_global_") else [*keys, *inner]

    def _merged(self, base: Any, over: Any) -> Any:
        self._spend()
        if not (isinstance(base, dict) and isinstance(over, dict)):
            return base if over == MISSING else over
        return base | {key: self._merged(base[key], item) if key in base else item for key, item in over.items()}

    def _resolved(self, value: Any, keys: list[str], depth: int) -> Any:
        self._spend()
        if depth > _DEEPEST:
            return MISSING
        if isinstance(value, dict):
            return {key: self._resolved(item, [*keys, key], depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolved(item, [*keys, str(at)], depth + 1) for at, item in enumerate(value)]
        if not isinstance(value, str) or not (found := _REFERENCE.search(value)):
            return value if isinstance(value, str | int | float | None) else MISSING
        name = found[1].strip().lstrip(".")
        climbs = len(found[1].strip()) - len(name)
        place = [*(keys[:-climbs] if climbs else []), *re.findall(r"[^.\[\]]+", name)]
        target = self._resolved(_at(self._raw, place), place, depth + 1)
        if found[0] == value or target == MISSING:
            return target
        return self._resolved(value.replace(found[0], str(target)), keys, depth + 1)

    def _spend(self) -> None:
        if next(self._budget) > _MOST_VALUES:
            raise _TooLarge


def config_file(index: Index, folder: Path, name: str) -> Path | None:
    files = [folder / name] if name.endswith(_SUFFIXES) else [folder / f"{name}{suffix}" for suffix in _SUFFIXES]
    return next((file for file in files if index.code(file)), None)


def config_around(index: Index, file: Path) -> ComposedConfig:
    """The primary config that can take the file as a group's option, so that its references resolve; else itself."""
    for each in index.neighbours:
        if (
            each.path.suffix in _SUFFIXES
            and each.path.parent in file.parents[1:]
            and "defaults" in index.code(each.path)
        ):
            config = ComposedConfig(index, each.path, {file.parent.relative_to(each.path.parent).as_posix(): file.name})
            if file in config.places:
                return config
    return ComposedConfig(index, file)


@functools.lru_cache(maxsize=256)
def _load(text: str) -> Tree:
    try:
        tree = yaml.load(text, _YamlLoader)
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}
    return tree if isinstance(tree, dict) else {}


def _at(tree: Any, keys: list[str]) -> Any:
    for key in keys:
        tree = {str(at): item for at, item in enumerate(tree)} if isinstance(tree, list) else tree
        tree = tree.get(key, MISSING) if isinstance(tree, dict) else MISSING
    return tree
