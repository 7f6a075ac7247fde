"""`generate` and diffusion pipelines take a few steps of their hundreds."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from forewarn_probe.engine import observer
from forewarn_probe.libraries import library_loops
from forewarn_probe.libraries.hugging_face import pretrained
from forewarn_probe.run import patches

_TOKENS = 3
_STEPS = 4  # PNDM takes no fewer.


def generate(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    asked = options.get("max_new_tokens") or 0
    if (asked or _TOKENS + 1) > _TOKENS:
        library_loops.note_cut()
        options.update(max_new_tokens=_TOKENS, min_new_tokens=0, min_length=0)
    result = real(*args, **options)
    for each in observer.attached if asked > _TOKENS else ():
        each.on_more_calls(asked - _TOKENS)
    return result


def change_diffusers(module: Any) -> None:
    pretrained.explain_failures("DiffusionPipeline", module)
    _change_pipelines(module.DiffusionPipeline)


def _change_pipelines(cls: Any) -> None:
    if "__call__" in vars(cls) and "num_inference_steps" in inspect.signature(cls.__call__).parameters:
        patches.wrap(cls, "__call__", _sample)
    if cls.__name__ == "DiffusionPipeline":
        patches.put(cls, __init_subclass__=classmethod(_change_pipelines))
    for each in cls.__subclasses__():
        _change_pipelines(each)


def _sample(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(real).bind(*args, **kwargs)
    if (call.arguments.get("num_inference_steps") or _STEPS + 1) > _STEPS:
        library_loops.note_cut()
        call.arguments["num_inference_steps"] = _STEPS
    return real(*call.args, **call.kwargs)
