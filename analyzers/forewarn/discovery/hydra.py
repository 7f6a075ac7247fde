"""Hydra's call sites: configs that name a model as their `_target_`, and the config that `main` is given."""

import ast
import itertools
import os
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from forewarn.project.configs import ComposedConfig, Tree, config_around, config_file
from forewarn.project.index import Index
from forewarn_probe.protocol import CallSite

_MOST_CONFIGS = 3
_MOST_READ = 30


def target_sites(index: Index, offered: Mapping[Path, Set[str]]) -> list[CallSite]:
    """`offered` has, for each file, the names in it that lead to the models."""
    names = {f".{name}" for each in offered.values() for name in each}
    mentions = (
        each.path
        for each in index.neighbours
        if each.path.suffix in (".yaml", ".yml")
        and "_target_" in (text := index.code(each.path))
        and any(name in text for name in names)
        and not each.is_left_out()
    )
    sites: dict[str, CallSite] = {}
    for file in itertools.islice(mentions, _MOST_READ):
        config = config_around(index, file)
        for node in _targets(config.part_from(file)):
            if _names_model(node["_target_"], file, index, offered) and len(sites) < _MOST_CONFIGS:
                sites.setdefault(repr(node), CallSite(str(file), None, always=False, config=repr(node)))
                index.depend_on(config.places)
    return list(sites.values())


def config_for(index: Index, path: Path, line: int) -> str | None:
    """What `@hydra.main` would pass to the function on this line."""
    if "config_name" not in index.code(path):
        return None
    nodes = (each.node for each in index.digest(path).bindings if each.node.lineno == line)
    for call in (each for node in nodes if isinstance(node, ast.FunctionDef) for each in node.decorator_list):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("main"):
            given = dict(zip(("config_path",), call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
            texts = {key: each.value or "" for key, each in given.items() if isinstance(each, ast.Constant)}
            folder = Path(os.path.normpath(path.parent / str(texts.get("config_path", ""))))
            if file := config_file(index, folder, str(texts.get("config_name"))):
                config = ComposedConfig(index, file)
                index.depend_on(config.places)
                return repr(config.tree)
    return None


def _targets(tree: object) -> Iterator[Tree]:
    if isinstance(tree, dict) and isinstance(tree.get("_target_"), str):
        yield tree
    for inner in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _targets(inner)


def _names_model(target: str, config: Path, index: Index, offered: Mapping[Path, Set[str]]) -> bool:
    parts = target.split(".")
    # The last part may be a class method.
    for cut in range(max(1, len(parts) - 2), len(parts)):
        if (file := index.resolve(".".join(parts[:cut]), config)) and parts[cut] in offered.get(file, ()):
            return True
    return False
