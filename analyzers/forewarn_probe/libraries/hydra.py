"""Hydra composes the configs. It is only told how the script was started, and asked for its errors as they are."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from forewarn_probe.libraries import packages


def install() -> None:
    # A script runs here under the name that it is imported by, and Hydra would look for its configs in a package.
    os.environ.update(HYDRA_MAIN_MODULE="__main__", HYDRA_FULL_ERROR="1")
    for name in ("instantiate", "call"):
        packages.replace(f"hydra.utils.{name}", instantiate)


def instantiate(*args: Any, **kwargs: Any) -> Any:
    """Raises the target's own error, which has its place in the user's code."""
    try:
        return packages.real("hydra.utils", "instantiate")(*args, **kwargs)
    except Exception as error:
        cause: BaseException = error
        while type(cause).__name__ == "InstantiationException" and cause.__cause__:
            cause = cause.__cause__
    raise cause


def build(path: str, target: str, primary: str | None) -> None:
    """Build what a config names as `target`, even where the project would pass it more arguments later."""
    config = _composed(Path(path), Path(primary) if primary else None)
    for node in _nodes(config):
        if node.get("_target_") == target:
            instantiate(node, _partial_=False)


def _composed(file: Path, primary: Path | None) -> Any:
    """As an option of the primary config where it can be one, so that its references resolve."""
    hydra = importlib.import_module("hydra")
    choice = f"{file.parent.relative_to(primary.parent).as_posix()}={file.stem}" if primary else ""
    for override in (choice, f"+{choice}") if primary else ():
        assert primary
        with suppress(hydra.errors.HydraException), hydra.initialize_config_dir(str(primary.parent), version_base=None):
            return hydra.compose(primary.name, [override])
    with hydra.initialize_config_dir(str(file.parent), version_base=None):
        return hydra.compose(file.name)


def _nodes(config: Any) -> Iterator[Any]:
    omegaconf = importlib.import_module("omegaconf")
    is_mapping = isinstance(config, omegaconf.DictConfig)
    yield from [config] if is_mapping else ()
    for key in list(config) if is_mapping else range(len(config)):
        with suppress(omegaconf.errors.OmegaConfBaseException):
            if omegaconf.OmegaConf.is_config(config[key]):
                yield from _nodes(config[key])
