"""Runs an example again in the mode that it did not use, for the branches that only the other takes."""

from __future__ import annotations

from forewarn_probe import channel, doubts
from forewarn_probe.engine import calls, faults, layers
from forewarn_probe.protocol import Fault


def check(example: calls.Example) -> None:
    modes = [(module, module.training) for module in example.model.modules()]
    if not any(_asks_its_mode(cls) for cls in {type(module) for module, _ in modes}):
        return
    example.program.enter()
    examples = len(calls.state.examples)
    with doubts.ledger(), calls.examples_from(example.kind):
        doubts.inherit(example.doubts)
        try:
            example.model.train(not example.model.training)
            example.model(*example.args, **example.kwargs)
        except BaseException as error:
            fault = None if faults.excuse(error) else faults.describe(error)
            if fault and not fault.doubts and _is_between_layers(fault):
                channel.emit(fault)
    del calls.state.examples[examples:]
    for module, training in modes:
        module.training = training


def _asks_its_mode(cls: type) -> bool:
    methods = [each for base in cls.__mro__ if base in layers.user_classes for each in vars(base).values()]
    return any("training" in getattr(getattr(each, "__code__", None), "co_names", ()) for each in methods)


def _is_between_layers(fault: Fault) -> bool:
    """The other mode may be meant for other inputs: a larger batch, a target, a larger image."""
    clash = fault.clash
    if clash is None or clash.kind != "features" or not (clash.expected and clash.got):
        return False
    factors = [part.value for part in clash.got.parts if part.source == "layer" and clash.got.source == "product"]
    return clash.got.source in ("layer", "sum") or any(clash.expected.value % factor for factor in factors)
