"""PyTorch/XLA as one device that needs no package. Moving a model there, or compiling for it, names the target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from forewarn_probe.libraries import packages
from forewarn_probe.run.patches import nothing
from forewarn_probe.targets.common import eager, exports


def _device(*_: Any, **__: Any) -> torch.device:
    return torch.device("xla", 0)


def _compile(f: Any = None, *_: Any, **__: Any) -> Any:
    return _Step() if f is None else exports.REQUESTS["torch.compile"](f, backend="openxla")


class _Step:
    """Without a function, `torch_xla.compile()` is a decorator or a block."""

    __call__ = staticmethod(_compile)
    __enter__ = __exit__ = nothing


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _first(value: Any, *_: Any, **__: Any) -> Any:
    return value


def _launch(fn: Callable[..., Any], args: tuple[Any, ...] = (), *_: Any, **__: Any) -> None:
    fn(0, *args)


@contextmanager
def _autocast(device: Any = None, enabled: bool = True, dtype: Any = None, **_: Any) -> Iterator[None]:
    with torch.autocast("cpu", dtype or torch.bfloat16, enabled):
        yield


_RANKS = {
    **dict.fromkeys(["world_size", "xrt_world_size", "global_device_count", "global_runtime_device_count"], _answer(1)),
    **dict.fromkeys(
        ["global_ordinal", "local_ordinal", "process_index", "get_ordinal", "get_local_ordinal"], _answer(0)
    ),
}
_NAMES: dict[str, dict[str, Any]] = {
    "torch_xla": {
        "device": _device,
        "devices": lambda: [_device()],
        "device_count": _answer(1),
        "launch": _launch,
        **dict.fromkeys(["compile", "step"], _compile),
        **dict.fromkeys(["sync", "manual_seed"], nothing),
    },
    "torch_xla.core.xla_model": {
        **_RANKS,
        "xla_device": _device,
        "is_master_ordinal": _answer(True),
        "optimizer_step": lambda optimizer, *args, **kwargs: optimizer.step(),
        "all_reduce": lambda reduce_type, inputs, *args, **kwargs: inputs,
        "mesh_reduce": lambda tag, data, reduce_fn: reduce_fn([data]),
        "all_gather": _first,
        **{f"REDUCE_{kind.upper()}": kind for kind in ("sum", "mul", "and", "or", "min", "max")},
        **dict.fromkeys(["mark_step", "wait_device_ops", "rendezvous", "master_print", "save"], nothing),
        **dict.fromkeys(["add_step_closure", "reduce_gradients", "broadcast_master_param", "set_rng_state"], nothing),
    },
    "torch_xla.runtime": {**_RANKS, **dict.fromkeys(["use_spmd", "initialize_cache"], nothing)},
    "torch_xla.amp": {"autocast": _autocast},
    "torch_xla.debug.metrics": dict.fromkeys(["metrics_report", "short_metrics_report", "clear_all"], _answer("")),
    "torch_xla.distributed.parallel_loader": {"MpDeviceLoader": _first},
    "torch_xla.distributed.xla_multiprocessing": {"spawn": _launch},
    "torch_xla.distributed.xla_backend": {},
}


def install() -> None:
    for package, names in _NAMES.items():
        vars(packages.facade(package)).update(names)
    eager.chosen_by_moves("xla")
