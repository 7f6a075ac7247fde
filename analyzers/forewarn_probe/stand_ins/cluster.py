"""A cluster of one rank, which starts when something first needs it."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch.distributed as dist
from torch import nn

from forewarn_probe.engine import stages
from forewarn_probe.protocol import Doubt
from forewarn_probe.runtime import doubts, patches
from forewarn_probe.runtime.places import is_user_file
from forewarn_probe.torch_compat import internals

_LAUNCHER = {
    **dict.fromkeys(["RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "SLURM_PROCID", "SLURM_LOCALID"], "0"),
    **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_NTASKS"], "1"),
}


class _Environment(os._Environ):  # type: ignore[type-arg]
    """What a launcher would set, for code of the user's that has no default. A library sees no launcher."""

    def __getitem__(self, key: str) -> Any:
        try:
            return super().__getitem__(key)
        except KeyError:
            if key in _LAUNCHER and _user_is_asking():
                stages.guess("a world of one rank")
                return _LAUNCHER[key]
            raise

    def get(self, key: str, default: Any = None) -> Any:
        if default is None and key not in _LAUNCHER and key not in self and _user_is_asking():
            doubts.note(Doubt("default", key))
        return super().get(
            key, _LAUNCHER[key] if default is None and key in _LAUNCHER and _user_is_asking() else default
        )


def _user_is_asking() -> bool:
    frame = sys._getframe(2)
    if frame.f_code is os.getenv.__code__ and frame.f_back:
        frame = frame.f_back
    return is_user_file(frame.f_code.co_filename)


def install() -> None:
    os.environ.__class__ = _Environment
    # With one rank there is nothing to synchronise, but the real one insists on a GPU.
    patches.put(nn.SyncBatchNorm, forward=internals.BatchNormBase.forward)
    if not dist.is_available():
        return
    c10d = dist.distributed_c10d
    start, default_group = c10d.init_process_group, getattr(c10d, internals.DEFAULT_GROUP)

    def the_group(*args: Any, **kwargs: Any) -> Any:
        if not c10d.is_initialized():
            stages.guess("a world of one rank")
            start("fake", rank=0, world_size=1, store=internals.fake_store())
        return default_group()

    def init_process_group(*args: Any, **kwargs: Any) -> None:
        the_group()

    patches.put(c10d, **{internals.DEFAULT_GROUP: the_group})
    for module in (dist, c10d):
        patches.put(module, init_process_group=init_process_group, new_group=lambda *args, **kwargs: the_group())
