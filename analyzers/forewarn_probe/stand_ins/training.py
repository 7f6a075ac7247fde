"""Stops code that has begun to train, and gives it one batch where it asks for data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from forewarn_probe.doubts import Unavailable
from forewarn_probe.engine.record import running
from forewarn_probe.protocol import Doubt

_backward: Any = torch.Tensor.backward


def install() -> None:
    torch.Tensor.backward = _stop  # type: ignore[method-assign]
    DataLoader.__iter__ = _one_batch  # type: ignore[method-assign, assignment]


def _stop(self: torch.Tensor, *args: Any, **kwargs: Any) -> None:
    if not running:
        raise Unavailable(Doubt("training", ""))
    _backward(self, *args, **kwargs)


def _one_batch(loader: DataLoader[Any]) -> Iterator[Any]:
    data = loader.dataset
    if isinstance(data, IterableDataset):
        items = list(itertools.islice(data, loader.batch_size or 1))
    elif loader.batch_size is None and loader.batch_sampler is not None:
        items = [data[index] for index in next(iter(loader.batch_sampler))]
    else:
        items = [data[index] for index in range(min(loader.batch_size or 1, len(data)))]  # type: ignore[arg-type]
    if items:
        yield loader.collate_fn(items if loader.batch_sampler is not None else items[0])
