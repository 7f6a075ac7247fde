"""DDP and FSDP on one rank: each calls the module that it wraps."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from torch import nn

from forewarn_probe.stand_ins import precision
from forewarn_probe.stand_ins.hooks import nothing, when_imported


def install() -> None:
    ddp: Any = nn.parallel.DistributedDataParallel
    ddp.__init__, ddp.forward, ddp.train = _wrap, _forward, nn.Module.train
    ddp.__getstate__, ddp.__setstate__ = lambda self: vars(self), nn.Module.__setstate__
    ddp.no_sync = ddp.join = _no_context
    ddp.register_comm_hook = ddp._set_static_graph = nothing
    when_imported("torch.distributed.fsdp", _change_fsdp)


def _wrap(self: Any, module: nn.Module, device_ids: Any = None, *args: Any, **kwargs: Any) -> None:
    nn.Module.__init__(self)
    self.module, self.device_ids, self.require_backward_grad_sync = module, device_ids, True


def _forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    if self.device_ids:
        return nn.parallel.data_parallel(self.module, args, module_kwargs=kwargs)  # It moves the inputs.
    return self.module(*args, **kwargs)


def _no_context(*args: Any, **kwargs: Any) -> Any:
    return nullcontext()


class FullyShardedDataParallel(nn.Module):
    no_sync = _no_context
    summon_full_params = state_dict_type = staticmethod(_no_context)
    set_state_dict_type = staticmethod(nothing)

    def __init__(self, module: nn.Module, *args: Any, mixed_precision: Any = None, **options: Any) -> None:
        super().__init__()
        self.module = _in_precision(module, mixed_precision)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("module"), name)


def _fully_shard(module: Any, *, mp_policy: Any = None, **options: Any) -> Any:
    for each in module if isinstance(module, list) else [module]:
        _in_precision(each, mp_policy)
    return module


def _in_precision(module: nn.Module, policy: Any) -> nn.Module:
    if dtype := getattr(policy, "param_dtype", None):
        module.to(dtype).register_forward_pre_hook(lambda _, *inputs: precision.cast(inputs, dtype), with_kwargs=True)
    return module


def _change_fsdp(package: Any) -> None:
    package.FullyShardedDataParallel = FullyShardedDataParallel
    package.fully_sharded_data_parallel.FullyShardedDataParallel = FullyShardedDataParallel
    if hasattr(package, "fully_shard"):
        package.fully_shard = _fully_shard
