"""Does `torch.jit.trace` work, and what does it silently freeze?"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import forewarn_probe
from forewarn_probe.diagnosis import faults
from forewarn_probe.engine.calls import Example
from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.programs import materialise
from forewarn_probe.protocol import Doubt, Refusal
from forewarn_probe.runtime import doubts
from forewarn_probe.runtime.places import frames_of, raised_in
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common.tracing import Bound, unanswered
from forewarn_probe.targets.jit_trace.reads import Reads, is_scripted

_OURS = os.path.dirname(forewarn_probe.__file__)
_MOST_AXES = 8


def ask(example: Example, options: Options) -> Answer:
    # A trace compiles exported methods, and functions under `script_if_tracing`.
    missing = materialise.as_written()
    # Where the project has no call of its own, it is free to write one that works.
    bound = Bound(example, every=options.call is not None)
    strict = bool(options.given.get("strict", options.call is not None))
    reads = Reads()
    try:
        _trace(bound, bound.inputs(), reads, strict)
    except BaseException as error:
        answer = _failed(error, example, options, missing)
    else:
        answer = Answer()
    frozen = {site for site, read in reads.sites.items() if not read.sizes}
    for other in _at_other_sizes(bound) if len(frozen) < len(reads.sites) else ():
        frozen |= {site for site, read in reads.sites.items() if read.differs(other.sites.get(site))}
        if len(frozen) == len(reads.sites):
            break
    answer.refusals = [
        Refusal(None, read.stack, None, kind="frozen", details={"what": read.what, "size": bool(read.sizes)})
        for site, read in reads.sites.items()
        if site in frozen
    ]
    return answer


def _trace(bound: Bound, inputs: tuple[Any, ...], reads: Reads, strict: bool) -> None:
    with reads.watching():
        # The check would compare values, which are stand-ins.
        torch.jit.trace(bound, inputs, check_trace=False, strict=strict)


def _failed(error: BaseException, example: Example, options: Options, missing: dict[str, Doubt]) -> Answer:
    answer = unanswered(error, example)
    if answer.failure is None:
        return answer
    if doubt := next((doubt for name, doubt in missing.items() if f"undefined value {name}" in str(error)), None):
        return Answer(doubt=doubt)
    innermost = frames_of(error)[-1].f_code.co_filename
    # Torch's own ops are called from the engine too, and raise these.
    by_engine = innermost.startswith(_OURS) and type(error) not in (RuntimeError, IndexError)
    if by_engine or is_scripted([frame for frame, _ in raised_in(error)]):
        return Answer(doubt=Doubt("backend", faults.summary(error)))
    if options.call and "input" in str(error).partition("\n")[0].lower() and not raised_in(error):
        return Answer(failure=replace(answer.failure, stack=[options.call]))
    return answer


def _at_other_sizes(bound: Bound) -> Iterator[Reads]:
    """A trace for each axis that the model lets grow. One that it refuses, such as channels, is fixed."""
    inputs = bound.inputs()
    axes = [(tensor, axis) for tensor in leaves(inputs, Tensor) for axis in range(tensor.dim()) if tensor.numel()]
    tried = set()
    for tensor, axis in axes[:_MOST_AXES]:
        length = tensor.shape[axis]
        alike = [(other, at) for other, at in axes if other.shape[at] == length]
        groups = [[(tensor, axis)], [(other, at) for other, at in alike if at == axis], alike]
        for group, more in ((group, more) for more in (1, length) for group in groups):
            if (key := (more, *((id(other), at) for other, at in group))) in tried:
                continue
            tried.add(key)
            reads = Reads()
            try:
                with doubts.ledger():
                    _trace(bound, _grown(inputs, group, more), reads, strict=False)
            except (Exception, doubts.Unavailable):
                continue
            yield reads
            break


def _grown(tree: Any, axes: list[tuple[Tensor, int]], more: int) -> Any:
    if isinstance(tree, dict):
        return {name: _grown(item, axes, more) for name, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(_grown(item, axes, more) for item in tree)
    for axis in [axis for tensor, axis in axes if tensor is tree]:
        tree = torch.cat([tree, tree.narrow(axis, 0, more)], axis)
    return tree
