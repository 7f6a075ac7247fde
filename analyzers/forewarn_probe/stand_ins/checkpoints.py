"""The calls that save and load weights. `weights/` does the work, for the user's code; a library reads nothing."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import nn

from forewarn_probe import doubts
from forewarn_probe.engine.record import running
from forewarn_probe.places import is_user_file
from forewarn_probe.protocol import Doubt, Plan, Site
from forewarn_probe.stand_ins import packages
from forewarn_probe.stand_ins.hooks import nothing, when_imported
from forewarn_probe.stand_ins.weights import files, fitting, prefixes, script, storing
from forewarn_probe.stand_ins.weights.unread import unread

_SAVING = ("torch.save", "safetensors.torch.save_file")
LOADER = re.compile("load|restore|resume|from_")
"""The name of a method that does little but load. One that trains may load its best weights too."""


def enter(plan: Plan, site: Site | None = None) -> None:
    """Name the code that is about to run, which is the file itself where there is no site."""
    script.running.site, script.running.checked, script.running.root = site or Site(plan.path), plan.path, plan.root
    storing.saves.clear()


def is_read_back(function: str, line: int) -> bool:
    """Whether this is a call that saves weights, which the script may go on to load."""
    return function in _SAVING and script.loads_after(line)


def moves_weights(function: str, method: str, line: int) -> bool:
    """Whether a call, by its name in a library or else as a method, is a load or the save that one reads."""
    return script.is_load(function or method) or is_read_back(function, line)


def loads_in(cls: type, method: str) -> bool:
    """Whether a method, or a loader that it calls, loads weights. The class may be a predictor, and no model."""

    def names(method: str) -> tuple[str, ...]:
        return getattr(getattr(getattr(cls, method, None), "__code__", None), "co_names", ())

    return any("load_state_dict" in names(each) for each in (method, *filter(LOADER.search, names(method))))


def _torch_load(*args: Any, **kwargs: Any) -> Any:
    caller = sys._getframe(1)
    if is_user_file(caller.f_code.co_filename):
        return _load(*args, **kwargs)
    # The exporters use `torch.load` on what they have just saved.
    own = caller.f_globals.get("__name__", "").startswith(("torch._", "torch.export", "torch.onnx"))
    return (files.real_load if own else unread)(*args, **kwargs)


def _load(f: Any, map_location: Any = None, *_: Any, **__: Any) -> Any:
    return storing.load(f, map_location)


def _load_file(filename: Any, device: Any = "cpu", **_: Any) -> Any:
    return storing.load(filename, device)


def _load_model(model: nn.Module, filename: Any, strict: bool = True, *_: Any, **__: Any) -> Any:
    return fitting.load_tied(model, storing.load(filename), strict)


def _saving(real: Callable[..., Any]) -> Callable[..., Any]:
    def save(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        asked = len(args) > 1 and not running and is_user_file(caller.f_code.co_filename)
        return storing.save(*args[:2]) if asked and script.loads_after(caller.f_lineno) else real(*args, **kwargs)

    return functools.wraps(real)(save)


def _save_file(*args: Any, **kwargs: Any) -> Any:
    return packages.real("safetensors.torch", "save_file")(*args, **kwargs)


def _hub_load(repo_or_dir: Any, model: Any = "", *args: Any, **kwargs: Any) -> NoReturn:
    raise doubts.Unavailable(Doubt("hub", f"{repo_or_dir}: {model}"))


def install() -> None:
    vars(torch)["load"] = vars(torch.serialization)["load"] = _torch_load
    vars(torch)["save"] = _saving(torch.save)
    nn.Module.load_state_dict = fitting.load_state_dict  # type: ignore[method-assign]
    nn.Module.state_dict = prefixes.state_dict  # type: ignore[method-assign]
    vars(torch.hub).update(load=_hub_load, load_state_dict_from_url=unread)
    for name, value in {"load_file": _load_file, "load_model": _load_model, "save_file": _saving(_save_file)}.items():
        packages.replace(f"safetensors.torch.{name}", value)
    when_imported("torch.utils.model_zoo", lambda module: vars(module).update(load_url=unread))
    when_imported("safetensors.torch", lambda module: vars(module).update(load_file=unread))
    when_imported("torchvision.models._api", lambda module: setattr(module.WeightsEnum, "get_state_dict", unread))
    when_imported(
        "timm.models._builder",
        lambda module: vars(module).update(load_pretrained=nothing, load_custom_pretrained=nothing),
    )
    when_imported("timm.models._factory", lambda module: vars(module).update(load_checkpoint=nothing))
