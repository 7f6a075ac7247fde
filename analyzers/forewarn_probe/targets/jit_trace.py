"""Does `torch.jit.trace` work, and what does it silently freeze?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from forewarn_probe.engine import axes
from forewarn_probe.engine.calls import Example
from forewarn_probe.programs import materialise
from forewarn_probe.protocol import Doubt
from forewarn_probe.run.places import raised_in
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import failures
from forewarn_probe.targets.common.reads import Reads, is_scripted
from forewarn_probe.targets.common.tracing import Bound, unanswered

_MOST_AXES = 8


def ask(example: Example, options: Options) -> Answer:
    # A trace compiles exported methods, and functions under `script_if_tracing`.
    missing = materialise.as_written()
    # Where the project has no call of its own, it is free to write one that works.
    bound = Bound(example, every=options.call is not None)
    strict = bool(options.given.get("strict", options.call is not None))
    reads = Reads()
    try:
        with reads.watching():
            _trace(bound, bound.inputs(), strict)
    except BaseException as error:
        answer = _failed(error, example, options, missing)
    else:
        answer = Answer()
    frozen = {site for site, read in reads.sites.items() if not read.sizes}
    for other in _at_other_sizes(bound) if len(frozen) < len(reads.sites) else ():
        frozen |= {site for site, read in reads.sites.items() if read.differs(other.sites.get(site))}
        if len(frozen) == len(reads.sites):
            break
    answer.refusals = [read.refusal() for site, read in reads.sites.items() if site in frozen]
    return answer


def _trace(bound: Bound, inputs: tuple[Any, ...], strict: bool) -> None:
    # The check would compare values, which are stand-ins.
    torch.jit.trace(bound, inputs, check_trace=False, strict=strict)


def _failed(error: BaseException, example: Example, options: Options, missing: dict[str, Doubt]) -> Answer:
    answer = unanswered(error, example)
    if answer.failure is None:
        return answer
    if doubt := next((doubt for name, doubt in missing.items() if f"undefined value {name}" in str(error)), None):
        return Answer(doubt=doubt)
    if is_scripted([frame for frame, _ in raised_in(error)]):
        return failures.unanswered(error)
    if options.call and "input" in str(error).partition("\n")[0].lower() and not raised_in(error):
        return Answer(failure=replace(answer.failure, stack=[options.call]))
    return answer


def _at_other_sizes(bound: Bound) -> Iterator[Reads]:
    """A trace for each axis that the model lets grow. One that it refuses, such as channels, is fixed."""
    tensors = [each for each in axes.tensors_in(bound.inputs()) if each.numel()]
    dims = [(tensor, dim) for tensor in tensors for dim in range(tensor.dim())]
    tried = set()
    for tensor, dim in dims[:_MOST_AXES]:
        choices = axes.ties(tensors, tensor, dim, "")
        alike = frozenset(axes.Member(id(each), at) for each, at in dims if each.shape[at] == tensor.shape[dim])
        choices = [each for each in dict.fromkeys([*choices, choices[0]._replace(members=alike)]) if each not in tried]
        tried.update(choices)
        if reads := Reads.at_another_size(choices, lambda inputs: _trace(bound, inputs, strict=False), bound.inputs()):
            yield reads
