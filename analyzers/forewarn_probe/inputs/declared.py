"""Inputs that a project declares and does not call: `get_inputs()` and `example_input_array`."""

from __future__ import annotations

import inspect
from typing import Any

from torch import Tensor, nn

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import calls, layers
from forewarn_probe.inputs.arguments import parameters_of
from forewarn_probe.run import doubts

_ATTRIBUTES = ("example_input_array", "get_inputs", "example_inputs")


def run(cls: type[nn.Module], variables: dict[str, Any], is_main: bool) -> None:
    """`is_main` says that the file's own `get_inputs()` is meant for this class."""
    with doubts.ledger():
        try:
            if is_main and "get_inputs" in variables:
                _call(_built(cls, variables), variables["get_inputs"]())
            elif any(name in _words_of(cls) for name in _ATTRIBUTES):
                model = _built(cls, {})
                declared = next(
                    (each for name in _ATTRIBUTES if (each := getattr(model, name, None)) is not None), None
                )
                _call(model, declared() if inspect.ismethod(declared) else declared)
        except BaseException as error:
            faults.settle(error)


def _words_of(cls: type) -> set[str]:
    own = [base for base in cls.__mro__ if base in layers.user_classes]
    names = {name for base in own for name in vars(base)}
    return names | {
        name for base in own for name in getattr(getattr(vars(base).get("__init__"), "__code__", None), "co_names", ())
    }


def _built(cls: type[nn.Module], variables: dict[str, Any]) -> nn.Module | None:
    if (maker := variables.get("get_init_inputs")) is not None:
        given = list(maker())
        with_keywords = len(given) == 2 and isinstance(given[0], (list, tuple)) and isinstance(given[1], dict)
        return cls(*given[0], **given[1]) if with_keywords else cls(*given)
    built = next((each for each in calls.state.instances if type(each) is cls), None)
    needs_arguments = any(each.default is each.empty for each, _ in parameters_of(cls).values())
    return built if built is not None or needs_arguments else cls()


def _call(model: nn.Module | None, given: Any) -> None:
    if model is None or given is None:
        return
    if isinstance(given, dict):
        model(**given)
    else:
        model(*([given] if isinstance(given, Tensor) else given))
