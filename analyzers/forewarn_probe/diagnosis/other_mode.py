"""Runs an example again in the mode that it did not use, for the branches that only the other takes."""

from __future__ import annotations

from forewarn_probe.diagnosis import faults
from forewarn_probe.engine import calls, layers
from forewarn_probe.protocol import Fault, FeatureMismatch
from forewarn_probe.run import channel, doubts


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
    mismatch = fault.mismatch
    if not isinstance(mismatch, FeatureMismatch) or not (mismatch.expected and mismatch.got):
        return False
    factors = [part.value for part in mismatch.got.parts if part.source == "layer" and mismatch.got.source == "product"]
    return mismatch.got.source in ("layer", "sum") or any(mismatch.expected.value % factor for factor in factors)
