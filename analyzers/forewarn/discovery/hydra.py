"""Hydra's call sites: configs that name a model as their `_target_`."""

import re
from collections.abc import Mapping, Set
from pathlib import Path

from forewarn.project.index import Index
from forewarn_probe.protocol import CallSite

_MOST_CONFIGS = 3
_TARGET = re.compile(r"""_target_["']?\s*:\s*["']?([\w.]+)""")
_DEFAULTS = re.compile(r"^defaults\s*:", re.MULTILINE)


def target_sites(index: Index, offered: Mapping[Path, Set[str]]) -> list[CallSite]:
    """`offered` has, for each file, the names in it that lead to the models."""
    names = {name for each in offered.values() for name in each}
    configs = [each for each in index.neighbours if each.path.suffix in (".yaml", ".yml")]
    sites: list[CallSite] = []
    for each in configs:
        for target in dict.fromkeys(_TARGET.findall(index.code(each.path))):
            is_wanted = len(sites) < _MOST_CONFIGS and not names.isdisjoint(target.split("."))
            if is_wanted and _names_model(target, each.path, index, offered) and not each.is_left_out():
                above = (other.path for other in configs if other.path.parent in each.path.parents[1:])
                primary = next((str(path) for path in above if _DEFAULTS.search(index.code(path))), None)
                sites.append(CallSite(str(each.path), None, True, target, primary))
                index.depend_on([each.path])
    return sites


def _names_model(target: str, config: Path, index: Index, offered: Mapping[Path, Set[str]]) -> bool:
    parts = target.split(".")
    # The last part may be a class method.
    for cut in range(max(1, len(parts) - 2), len(parts)):
        if (file := index.resolve(".".join(parts[:cut]), config)) and parts[cut] in offered.get(file, ()):
            return True
    return False
