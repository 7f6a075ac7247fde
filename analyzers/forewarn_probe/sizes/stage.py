"""Chooses which examples to try at other sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable

from forewarn_probe.engine import calls, dynamic_axes, export_requests
from forewarn_probe.engine.calls import Example
from forewarn_probe.inputs import grids
from forewarn_probe.programs.program import Program
from forewarn_probe.protocol import Doubt, Plan, Span, Unchecked
from forewarn_probe.run import channel, doubts
from forewarn_probe.sizes import accepted, declarations, fragile, sweeps
from forewarn_probe.sizes.trials import Variations


def check(plan: Plan, home: Program) -> None:
    """`home` is the program of the plan's own file."""
    for grid in grids.declared:
        _work(f"{grid.span}", home, functools.partial(sweeps.check, grid), grid.span)
    for request in export_requests.made:
        call = request.call.span if request.call else None
        if request.example and (request.example.is_in(plan.path) or (call and call.path == plan.path)):
            _work(f"{call}", request.example.program, functools.partial(declarations.of_export, request), call)
    # A comment's example is the one that the user has chosen.
    ranked = sorted(calls.state.examples, key=lambda each: each.kind != "comment")
    for example in reversed({each.key: each for each in reversed(ranked) if each.is_in(plan.path)}.values()):
        _work(example.key, example.program, functools.partial(_check_model, example, plan), None)


def _check_model(example: Example, plan: Plan) -> None:
    variations = Variations(example)
    if not declarations.of_annotations(variations) and plan.fragile and not _is_declared(example):
        fragile.check(variations)
    if plan.conditions and (found := accepted.by(variations)):
        channel.emit(found)


def _is_declared(example: Example) -> bool:
    """Then a failure at another size is an error, and has been reported."""
    exported = (each for each in export_requests.made if each.example and each.example.key == example.key)
    is_dynamic = any(dynamic_axes.of(each.example, each.options) for each in exported)
    return is_dynamic or any(type(grid.model) is type(example.model) for grid in grids.declared)


def _work(name: str, program: Program, job: Callable[[], object], declaration: Span | None) -> None:
    """As work of its own, so that a size at which the model hangs or crashes costs no other finding."""
    program.enter()
    try:
        with channel.working(f"sizes of {name}"):
            job()
    except doubts.Unavailable as error:
        if declaration:
            channel.emit(Unchecked(None, Doubt(error.doubt.kind, error.doubt.subject), span=declaration))
