"""What the real DDP, FSDP, `fully_shard` and tensor parallelism need of the machine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from forewarn_probe.engine import observer, stages
from forewarn_probe.machine.cluster import collectives
from forewarn_probe.machine.gpu import placement
from forewarn_probe.run import patches
from forewarn_probe.run.imports import when_imported
from forewarn_probe.torch_compat import distributed, internals

_SIZE = "forewarn_size"


def install() -> None:
    from torch.distributed.algorithms.join import Join

    patches.put(nn.SyncBatchNorm, forward=internals.BatchNormBase.forward)  # The real one has only CUDA kernels.
    patches.put(nn.parallel.distributed, **{distributed.VERIFY_SHAPES: _compare_models})
    distributed.place_shards(_device_of_shards, _move)
    patches.wrap(Join, "__enter__", _join)
    when_imported("torch.distributed.fsdp", _change_fsdp)
    when_imported("torch.distributed.tensor.parallel", lambda it: patches.wrap(it, "parallelize_module", _parallelize))


def _compare_models(group: Any, weights: list[Tensor], *_: Any, **__: Any) -> None:
    collectives.record("DistributedDataParallel", group, f"{sum(each.numel() for each in weights):,} parameters")


def _join(real: Callable[[Any], Any], context: Any) -> Any:
    """A rank that has run out of batches answers the others' collectives, for as long as they say."""
    stages.current.may_be_uneven = True
    return real(context)


def _device_of_shards() -> torch.device:
    if stages.current.ranks is None:
        stages.cannot_count("ranks")
    return placement.DISGUISED if stages.current.has_gpu_mesh else torch.device("cpu")


def _move(tensors: list[Tensor]) -> None:
    """Each gets a copy on the GPU, so that what it held on the CPU is not counted there."""
    for each in tensors if stages.current.has_gpu_mesh else ():
        if type(each) in (Tensor, nn.Parameter) and not each.is_meta:
            each.data = each.data.cuda()
        else:
            placement.adopt([each])


def _parallelize(real: Callable[..., Any], /, module: Any, *args: Any, **kwargs: Any) -> Any:
    result = real(module, *args, **kwargs)
    _move([*module.parameters(), *module.buffers()])
    return result


def _change_fsdp(fsdp: Any) -> None:
    _change_storages()
    if policy := getattr(fsdp, "CPUOffloadPolicy", None):
        patches.wrap(policy, "__init__", _offload)


def _offload(real: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    stages.cannot_count("offloading")
    real(*args, **kwargs)


def _change_storages() -> None:
    """FSDP frees gathered weights by resizing their storages. Here they keep their memory, and only say so."""
    real = torch.UntypedStorage.nbytes

    def resize(grow: Callable[..., Any], storage: Any, size: int) -> Any:
        if size > real(storage):
            grow(storage, size)
        vars(storage)[_SIZE] = size
        for each in observer.of_kernels:
            each.on_resize(storage)
        return storage

    def nbytes(storage: Any) -> Any:  # Under `torch.export` it may be a symbol.
        return vars(storage)[_SIZE] if _SIZE in vars(storage) else real(storage)

    patches.wrap(torch.UntypedStorage, "resize_", resize)
    patches.put(torch.UntypedStorage, nbytes=nbytes, size=nbytes)
