"""The calls that need the shards of all ranks at once. Each waits for the others, and has this rank's state alone."""

from __future__ import annotations

import os
from concurrent.futures import Future
from typing import Any

import torch.distributed as dist

from forewarn_probe.engine import stages
from forewarn_probe.machine.cluster import collectives
from forewarn_probe.run import patches
from forewarn_probe.run.imports import when_imported
from forewarn_probe.torch_compat import distributed


def install() -> None:
    when_imported(
        "torch.distributed.checkpoint",
        lambda it: patches.put(it, save=_save, async_save=_save_later, load=patches.nothing),
    )
    when_imported("torch.distributed.fsdp", lambda it: _change_fsdp(it.FullyShardedDataParallel))
    when_imported("torch.distributed.optim", lambda it: _change_zero(it.ZeroRedundancyOptimizer))


def _save(state_dict: Any, *, checkpoint_id: Any = None, storage_writer: Any = None, **options: Any) -> None:
    for each in state_dict.values():
        getattr(each, "state_dict", patches.nothing)()
    if not options.get("no_dist") and dist.is_initialized():
        collectives.record("checkpoint.save", options.get("process_group"))
    if folder := checkpoint_id or getattr(storage_writer, "path", None):
        os.makedirs(folder, exist_ok=True)
    stages.reach("save")


def _save_later(state_dict: Any, **options: Any) -> Future[None]:
    _save(state_dict, **options)
    done: Future[None] = Future()
    done.set_result(None)
    return done


def _change_fsdp(wrapper: Any) -> None:
    def gather(model: Any, optim: Any, *_: Any, **options: Any) -> Any:
        collectives.record("optim_state_dict", options.get("group"))
        return optim.state_dict()

    def scatter(model: Any, optim: Any, *_: Any, **__: Any) -> Any:
        return optim.state_dict()

    patches.put(wrapper, **dict.fromkeys(["full_optim_state_dict", "optim_state_dict"], staticmethod(gather)))
    patches.put(wrapper, optim_state_dict_to_load=staticmethod(scatter))


def _change_zero(optimizer: Any) -> None:
    def consolidate(self: Any, to: int = 0) -> None:
        collectives.record("consolidate_state_dict", self.process_group)
        # `state_dict` then raises on any rank but `to`, and fills in the others' parts with no state.
        parts = [{"state": {}, "param_groups": _numbered(each)} for each in distributed.partitions_of(self)]
        distributed.keep_consolidated(self, parts if self.rank == to else [])

    patches.put(optimizer, consolidate_state_dict=consolidate)


def _numbered(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{**each, "params": list(range(len(each["params"])))} for each in groups]
