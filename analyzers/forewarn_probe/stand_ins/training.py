"""Tells the observers of backward passes and steps, and runs in this process what a script would start in others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing
from torch.optim.optimizer import register_optimizer_step_post_hook

from forewarn_probe.engine import observer, stages
from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.engine.record import running
from forewarn_probe.runtime import patches
from forewarn_probe.runtime.patches import nothing
from forewarn_probe.stand_ins import packages

_under_way = False


def install() -> None:
    patches.put(torch.Tensor, backward=_checked(torch.Tensor.backward))
    patches.put(torch.autograd, backward=_checked(torch.autograd.backward))
    register_optimizer_step_post_hook(_on_step)
    for name in ("spawn", "start_processes"):
        packages.patch(f"torch.multiprocessing.{name}", _first_rank)
    packages.patch("time.sleep", nothing)
    # A test runner would catch each error. The tests are called one by one instead.
    packages.replace("unittest.main", nothing)
    packages.replace("pytest.main", nothing)


def _checked(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def run(*args: Any, **kwargs: Any) -> None:
        global _under_way
        if running or _under_way:
            return original(*args, **kwargs)
        roots = leaves(args[0] if args else kwargs.get("tensors"), torch.Tensor)
        _under_way = True
        try:
            return observer.backward(lambda: original(*args, **kwargs), roots, whole=kwargs.get("inputs") is None)
        finally:
            _under_way = False

    return run


def _on_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for each in observer.attached:
        each.on_step(optimizer)


def _first_rank(fn: Callable[..., Any], args: tuple[Any, ...] = (), *_: Any, **__: Any) -> None:
    stages.guess("a world of one rank")
    fn(0, *args)
