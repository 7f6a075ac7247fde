"""Stops code that has begun to train, after one backward pass, and gives it one batch where it asks for data."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, Subset

from forewarn_probe.doubts import Unavailable
from forewarn_probe.engine import backward, broadcasts
from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.engine.record import running
from forewarn_probe.protocol import Doubt
from forewarn_probe.stand_ins.vision.datasets import Images

# These may give any item, so the first will do.
_UNSELECTIVE = (torch.utils.data.SequentialSampler, torch.utils.data.RandomSampler, torch.utils.data.DistributedSampler)
_MOST_LABELS = 5000
_under_way = False
_wants_second = False


def install() -> None:
    broadcasts.install()
    torch.Tensor.backward = _then_stop(torch.Tensor.backward)  # type: ignore[method-assign]
    torch.autograd.backward = _then_stop(torch.autograd.backward)
    DataLoader.__iter__ = _one_batch  # type: ignore[method-assign, assignment]


def _then_stop(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def run(*args: Any, **kwargs: Any) -> None:
        global _under_way
        if running or _under_way:
            return original(*args, **kwargs)
        roots = leaves(args[0] if args else kwargs.get("tensors"), torch.Tensor)
        _under_way = True
        try:
            backward.check(roots, lambda: original(*args, **kwargs), whole=kwargs.get("inputs") is None)
        finally:
            _under_way = False
        raise Unavailable(Doubt("training", ""))

    return run


@contextmanager
def second_batch() -> Iterator[None]:
    """Lets a loader that has given its one batch give it again."""
    global _wants_second
    _wants_second = True
    try:
        yield
    finally:
        _wants_second = False


def _one_batch(loader: DataLoader[Any]) -> Iterator[Any]:
    data = loader.dataset
    if isinstance(data, IterableDataset):
        items = list(itertools.islice(data, loader.batch_size or 1))
    elif loader.batch_size is None and loader.batch_sampler is not None:
        items = [data[index] for index in next(iter(loader.batch_sampler))]
    else:
        items = [data[index] for index in _indices(loader)]
    if items:
        yield loader.collate_fn(items if loader.batch_sampler is not None else items[0])
        if _wants_second and not isinstance(data, IterableDataset) and len(loader) > 1:
            yield loader.collate_fn(items if loader.batch_sampler is not None else items[0])


def _indices(loader: DataLoader[Any]) -> list[Any]:
    count, sampler = loader.batch_size or 1, loader.sampler
    pool: Sequence[Any]
    if isinstance(sampler, _UNSELECTIVE):
        pool = range(len(loader.dataset))  # type: ignore[arg-type]
    elif isinstance(sampler, torch.utils.data.SubsetRandomSampler):
        pool = sampler.indices
    else:
        pool = list(itertools.islice(sampler, count))
    chosen = list(pool[:count])
    if chosen and _label(loader.dataset, chosen[0]) is not None:
        # A head with too few classes fails only on a batch that holds the highest.
        highest = max(pool[:_MOST_LABELS], key=lambda index: _label(loader.dataset, index) or 0)
        if highest not in chosen:
            chosen[-1] = highest
    return chosen


def _label(data: Any, index: Any) -> int | None:
    while isinstance(data, Subset):
        data, index = data.dataset, data.indices[index]
    return data.label_at(index) if isinstance(data, Images) else None
