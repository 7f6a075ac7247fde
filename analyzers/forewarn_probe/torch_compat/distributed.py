"""The private parts of `torch.distributed` on which the simulated cluster rests."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import _disable_current_modes

from forewarn_probe.run import patches
from forewarn_probe.run.imports import when_imported
from forewarn_probe.torch_compat import internals

_C: Any = torch._C
c10d: Any = getattr(dist, "distributed_c10d", None)
DEFAULT_GROUP = "_get_default_group"
NEW_GROUP = "_new_process_group_helper"
VERIFY_SHAPES = "_verify_param_shape_across_processes"
IGNORED_BY_DDP = "_ddp_params_and_buffers_to_ignore"
_GO_BETWEENS = (
    "forewarn_probe.",
    "torch.distributed.c10d_logger",
    "torch.distributed.distributed_c10d",
    "torch.overrides",
    "torch.utils.",
)
_PROPAGATE = "_propagate_tensor_meta_non_cached"
# Where `fully_shard` lives, since and before torch 2.6.
_FSDP2 = ("torch.distributed.fsdp._fully_shard._fsdp_init", "torch.distributed._composable.fsdp._fsdp_init")


def fake_store() -> Any:
    from torch.testing._internal.distributed.fake_pg import FakeStore  # It registers the `fake` backend.

    return FakeStore()


def rename_backend(group: Any, backend: str) -> None:
    """Have `get_backend` give this name."""
    c10d._world.pg_map[group] = backend, c10d._world.pg_map[group][1]


def group_in(given: dict[str, Any]) -> Any:
    """Return the process group among the arguments of a collective op."""
    if "process_group" in given:
        return dist.ProcessGroup.unbox(given["process_group"])
    name = given.get("group_name")
    return c10d._resolve_process_group(name) if isinstance(name, str) else name


def is_a_sum(boxed: Any) -> bool:
    """Return whether this is the reduction that adds, as the dispatcher has it. Torch 2.4 does not say."""
    return hasattr(boxed, "op") and bool(boxed.op() == _C._distributed_c10d.ReduceOp.SUM.value)


def finished_work(tensors: Any) -> Any:
    """Return the handle of a collective that has ended, as the dispatcher wants it."""
    future: Any = torch.futures.Future()
    future.set_result(tensors)
    return _C._distributed_c10d._create_work_from_future(future).boxed()


def let_dtensor_run() -> None:
    """It works out each result's whole shape on fake tensors, which the engine must not see."""

    def outside_the_engine(real: Callable[..., Any], *args: Any) -> Any:
        with internals.no_function_modes(), _disable_current_modes():
            return real(*args)

    def change(module: Any) -> None:
        if hasattr(module.ShardingPropagator, _PROPAGATE):
            patches.wrap(module.ShardingPropagator, _PROPAGATE, outside_the_engine)

    when_imported("torch.distributed.tensor._sharding_prop", change)


def place_shards(device: Callable[[], torch.device], move: Callable[[list[torch.Tensor]], None]) -> None:
    """Tell `fully_shard` of its mesh's device, and have `move` called with the tensors that it would move there."""

    def change(module: Any) -> None:
        if hasattr(module, "_get_device_from_mesh"):
            patches.put(module, _get_device_from_mesh=lambda mesh: device())
            patches.put(module, _move_states_to_device=lambda weights, buffers, _: move([*weights, *buffers]))

    for name in _FSDP2:
        when_imported(name, change)


def is_called_from_python() -> bool:
    """Return whether the running collective comes from `torch.distributed`'s functions, and not from DDP's C++."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("forewarn_probe."):
        frame = frame.f_back
    return frame.f_globals is vars(c10d)


def is_torchs_own_collective() -> bool:
    """Return whether another part of torch has called it, which would have chosen the backend's device."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(each for each in modules if not each.startswith(_GO_BETWEENS)).startswith("torch.distributed.")


def shared_layout(tensors: list[Any]) -> tuple[Any, Any] | None:
    """Return the mesh and placements of DTensors that have the same, and whose last two dimensions are whole."""
    if not all(type(each).__name__ == "DTensor" for each in tensors):
        return None
    [layout, *others] = [(each.device_mesh, each.placements) for each in tensors]
    is_whole = all(each.is_replicate() or (each.is_shard() and each.dim < tensors[0].ndim - 2) for each in layout[1])
    return layout if is_whole and all(each == layout for each in others) else None


def partitions_of(optimizer: Any) -> Any:
    """Return each rank's groups of parameters, of a `ZeroRedundancyOptimizer`."""
    return optimizer._partition_parameters()


def keep_consolidated(optimizer: Any, states: list[dict[str, Any]]) -> None:
    optimizer._all_state_dicts = states
