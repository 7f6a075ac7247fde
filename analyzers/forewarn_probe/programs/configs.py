"""Hydra's configs and `instantiate`, for an interpreter that need not have Hydra."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from forewarn_probe.engine.missing import Missing
from forewarn_probe.programs import program
from forewarn_probe.protocol import Doubt
from forewarn_probe.runtime import syntax
from forewarn_probe.runtime.doubts import Unavailable
from forewarn_probe.stand_ins import packages

_MISSING = "???"
_OPTIONS = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")


class Config(MutableMapping[str, Any]):
    """Its keys are attributes too, and a missing value matters only where it is read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self).update(values)

    def __getattribute__(self, name: str) -> Any:
        return _known(super().__getattribute__(name), name)

    def __getitem__(self, key: str) -> Any:
        return _known(vars(self)[key], key)

    def __setitem__(self, key: str, value: Any) -> None:
        vars(self)[key] = value

    def __delitem__(self, key: str) -> None:
        del vars(self)[key]

    def __contains__(self, key: object) -> bool:
        return key in vars(self)

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


def _known(value: Any, key: str) -> Any:
    for item in value if type(value) is list else [value]:
        if type(item) is str and item == _MISSING:
            raise Unavailable(Doubt("argument", str(key)))
    return value


def load(literal: str) -> Any:
    """The config in a site, which the planner wrote with `repr`."""
    return _wrapped(eval(literal, {"__builtins__": {}, "inf": math.inf, "nan": math.nan}))


def _wrapped(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_wrapped(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    # Code that has OmegaConf may hand its config to it, and that takes only its own kind.
    if _MISSING not in repr(tree) and importlib.util.find_spec("omegaconf"):
        return importlib.import_module("omegaconf").OmegaConf.create(tree)
    return Config({key: _wrapped(item) for key, item in tree.items()})


def instantiate(config: Any, /, *args: Any, **overrides: Any) -> Any:
    if isinstance(config, MutableSequence):
        return [instantiate(item) for item in config]
    if not isinstance(config, Mapping):
        return config
    values = {key: config[key] for key in config if key not in overrides}
    options = {key: overrides.pop(key, values.pop(key, None)) for key in _OPTIONS}
    if options["_recursive_"] is not False:
        values = {key: instantiate(item) for key, item in values.items()}
    if options["_convert_"] not in (None, "none"):
        values = _plain(values)
    if options["_target_"] is None:
        return Config({**values, **overrides}) if "_target_" in repr(_plain(config)) or overrides else config
    positional = args or instantiate(options["_args_"] or [])
    call = functools.partial(_locate(options["_target_"]), *positional, **values, **overrides)
    return call if options["_partial_"] else call()


def main(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    """`hydra.main`, with the config that the plan has composed. Overrides on the command line need the real one."""
    run = program.current
    if run.launch.arguments:
        real: Callable[[Any], Any] = packages.real("hydra", "main")(*args, **kwargs)
        return real

    def decorate(function: Any) -> Any:
        node = syntax.node_of(function)
        own = (site.config for site in run.plan.sites if site.path == run.path and node and site.line == node.lineno)
        literal = next(own, None)

        @functools.wraps(function)
        def start(given: Any = None) -> Any:
            return function(given or (load(literal) if literal else Missing(Doubt("argument", "its Hydra config"))))

        return start

    return decorate


def install() -> None:
    packages.replace("hydra.main", main)
    for name in ("instantiate", "call"):
        packages.replace(f"hydra.utils.{name}", instantiate)
    packages.replace("hydra.utils.get_original_cwd", os.getcwd)
    packages.replace("hydra.utils.to_absolute_path", os.path.abspath)


def build(literal: str) -> None:
    """Build the model that a config names, even where the project would pass it more arguments later."""
    instantiate(load(literal), _partial_=False)


def _plain(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _plain(item) for key, item in tree.items()}
    return [_plain(item) for item in tree] if isinstance(tree, MutableSequence) else tree


def _locate(target: Any) -> Any:
    if not isinstance(target, str):
        return target
    path, *parts = target.split(".")
    found = importlib.import_module(path)
    for part in parts:
        path = f"{path}.{part}"
        found = getattr(found, part) if hasattr(found, part) else importlib.import_module(path)
    return found
