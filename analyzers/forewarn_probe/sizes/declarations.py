"""Tries the axes that an export call or an annotation declares."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torch import Tensor

from forewarn_probe.engine import axes, dynamic_axes
from forewarn_probe.engine.axes import Axis
from forewarn_probe.engine.dynamic_axes import Dynamic
from forewarn_probe.engine.export_requests import ExportRequest
from forewarn_probe.protocol import Condition, OtherSizes
from forewarn_probe.run import channel, syntax
from forewarn_probe.sizes import fragile
from forewarn_probe.sizes.conditions import Search
from forewarn_probe.sizes.trials import Trial, Variations
from forewarn_probe.targets import Options
from forewarn_probe.targets.common.capture_run import as_deployed


def of_export(request: ExportRequest) -> None:
    variations = Variations(request.example)
    declared = dynamic_axes.of(request.example, request.options)
    options = Options(given={**request.options, "dynamo": request.target != "onnx-legacy"}, call=request.call)
    with as_deployed(request.example.model, options):
        for each in declared if declared and variations.repeats else ():
            axis = each.axis
            # Axes with names of their own may still have to be equal, which the exporter works out.
            tied = [axis._replace(members=axis.members | e.axis.members) for e in declared if e.axis.size == axis.size]
            axis = variations.free([axis, *tied]) or axis
            condition = Search(variations, axis).condition()
            # `torch.export` names the line that pins an axis.
            if condition is None or (condition.is_fixed and request.target != "onnx-legacy"):
                continue
            for size in _suspects(each, condition):
                trial = variations.at({axis: size})
                is_open = each.least is None and each.most is None
                if trial.fault and not trial.lacks_rows and not (is_open and _is_refused_on_purpose(trial)):
                    at = axis.declared or (request.call.span if request.call else None)
                    works = (
                        condition if axis.declared and not (condition.exception and condition.exception.at) else None
                    )
                    channel.emit(trial.reported(OtherSizes("declared", {axis.name: str(size)}, at, works)))
                    break


def _suspects(declared: Dynamic, condition: Condition) -> list[int]:
    """Every model has a smallest input, and many a largest. These are faults only where a bound says otherwise."""
    least = condition.least.value if condition.least else 1
    most = condition.most.value if condition.most else None
    is_batch = any(each.dim == 0 for each in declared.axis.members)
    lowest = declared.least or (1 if is_batch else least)
    found = [
        lowest,
        max(lowest, least) + 1,
        max(lowest, least) + 2,
        condition.size + 1,
        *([condition.exception.value] if condition.exception else ()),
    ]
    found += [most + 1] if most and (declared.most or condition.is_fixed) else []
    found += [declared.most] if declared.most else []
    highest = declared.most or (None if condition.is_fixed else most)
    return sorted({each for each in found if lowest <= each <= (highest or each)})


def of_annotations(variations: Variations) -> bool:
    """Return whether one of them fails."""
    example = variations.example
    tied = axes.names_in_expressions(example.model, example.args, example.kwargs)
    for axis in axes.annotated(example.model, example.args, example.kwargs):
        for size, trial in () if axis.name in tied else _failures(variations, axis):
            if variations.repeats and not trial.lacks_rows and not _is_refused_on_purpose(trial):
                channel.emit(trial.reported(OtherSizes("declared", {axis.name: str(size)}, axis.declared)))
                return True
    return False


def _failures(variations: Variations, axis: Axis) -> Iterator[tuple[int, Trial]]:
    """A name does not say that a size is free: `dim` is bound by the layers, and `height` may be."""
    free = variations.free(axes.widened(axis, variations.tensors))
    if free is None:
        trial, dim = variations.at({axis: axis.size + 1}), min(each.dim for each in axis.members)
        settings = [value for each in variations.example.model.modules() for value in vars(each).values()]
        is_a_setting = any(type(each) is int and each == axis.size for each in settings)
        may_vary = _is_batch_or_length(axis, variations.tensors) and not is_a_setting
        is_written_in = may_vary and fragile.written_in(trial, axis.size, dim)
        if fragile.lacks_transpose(trial) or (is_written_in and (dim == 0 or not (trial.fault and trial.fault.layer))):
            yield axis.size + 1, trial
        return
    if fragile.squeezed_batch(trial := variations.at({free: 1})):
        yield 1, trial
    if variations.at({free: axis.size + 1}).passed and variations.at({free: axis.size + 2}).passed:
        return
    condition = Search(variations, free).condition()
    if condition and condition.step:
        size = (condition.least.value if condition.least else (axis.size - 1) % condition.step.value + 1) + 1
        if (trial := variations.at({free: size})).fault:
            yield size, trial


def _is_batch_or_length(axis: Axis, tensors: list[Tensor]) -> bool:
    """Return whether the axis comes first or second in an input. The columns of a float matrix are features."""
    matrices = {id(each) for each in tensors if each.dim() == 2 and each.is_floating_point()}
    return any(each.dim < (1 if each.tensor in matrices else 2) for each in axis.members)


def _is_refused_on_purpose(trial: Trial) -> bool:
    node = syntax.node_at(trial.place) if trial.place else None
    return isinstance(node, ast.Raise) or isinstance(trial.error, AssertionError)
