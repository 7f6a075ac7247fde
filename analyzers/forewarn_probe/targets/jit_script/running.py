"""Calls the compiled model on its example. The compiler's types may not hold for what Python let pass."""

from __future__ import annotations

import functools
import inspect
import re
from dataclasses import replace
from typing import Any

import torch

from forewarn_probe.diagnosis import faults, recovery
from forewarn_probe.engine import calls, export_requests
from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Frame, Span
from forewarn_probe.run import doubts
from forewarn_probe.targets.jit_script import errors
from forewarn_probe.targets.jit_script.errors import CompilerError

# A fused kernel would read memory that a hollow tensor never filled.
_plainly = functools.partial(vars(torch.jit)["optimized_execution"], False)


def error_of(scripted: Any, example: Example) -> Exception | None:
    """None also where plain Python fails the same call now, as it may outside `autocast`."""
    error = _raised_by(scripted, example)
    return error if error and _raised_by(example.model, example) is None else None


def _raised_by(model: Any, example: Example) -> Exception | None:
    with doubts.ledger() as guesses, recovery.state_kept(example.model), _plainly():
        try:
            model(*calls.copied(example.args), **calls.copied(example.kwargs))
        except Exception as error:
            if doubt := faults.excuse(error) or next(iter(guesses), None):
                raise doubts.Unavailable(doubt) from None
            return error
    return None


def read(error: Exception, example: Example) -> CompilerError:
    text, failure = str(error).strip(), errors.read(error)
    if failure.stack:  # The interpreter's traceback is outermost first, and its reason comes last.
        return replace(
            failure,
            message=re.sub(
                r"^[\w.]+Error: ", "", text.rpartition("HERE")[2].rpartition("\nRuntimeError")[2].strip(": \n")
            ),
            stack=failure.stack[::-1],
        )
    model = example.model
    code = getattr(
        inspect.unwrap(model.function if isinstance(model, export_requests.FunctionModule) else model.forward),
        "__code__",
        None,
    )
    name = re.search(r"for argument '(\w+)'", text)
    if not (code and name):
        return failure
    return replace(
        failure, stack=[errors.at_parameter(Frame(Span(code.co_filename, code.co_firstlineno), code.co_name), name[1])]
    )
