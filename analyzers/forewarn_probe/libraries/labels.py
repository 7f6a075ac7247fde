"""Finds the items of a dataset that are the longest, or have the largest and smallest labels, without loading any."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.utils.data import Subset

from forewarn_probe.engine.hollow import marks
from forewarn_probe.libraries.hugging_face.datasets import column_lengths, integer_columns
from forewarn_probe.libraries.vision.datasets import Images
from forewarn_probe.torch_compat.internals import unobserved

_MOST_ITEMS = 200_000
_MOST_NUMBERS = 1 << 21
_MOST_IMAGES = 5000
_MOST_COLUMNS = 4


def extremes(dataset: Any, pool: Sequence[Any]) -> list[Any]:
    """Those among the keys in `pool`, the largest first."""
    keys = places = pool[:_MOST_ITEMS]
    if not keys:
        return []
    while isinstance(dataset, Subset):
        indices = dataset.indices.tolist() if hasattr(dataset.indices, "tolist") else dataset.indices
        dataset, places = dataset.dataset, [indices[each] for each in places]
    if isinstance(dataset, Images):
        labels = [dataset.label_at(each) for each in places[:_MOST_IMAGES]]
        return list(dict.fromkeys(keys[labels.index(pick(labels))] for pick in (max, min)))
    largest, smallest = [], []
    with suppress(Exception), unobserved():
        for lengths, _ in zip(_lengths(dataset), range(_MOST_COLUMNS)):
            rows = sys.modules["numpy"].asarray(lengths)[sys.modules["numpy"].asarray(places)]
            largest += [keys[int(rows.argmax())]] if rows.min() < rows.max() else []
    # A dataset may keep anything at all. Where it is no column after all, nothing is lost.
    with suppress(Exception), unobserved():
        for column, _ in zip(_columns(dataset), range(_MOST_COLUMNS)):
            rows = column.reshape(len(column), -1)[sys.modules["numpy"].asarray(places)]
            largest.append(keys[int(rows.max(1).argmax())])
            smallest.append(keys[int(rows.min(1).argmin())])
    return list(dict.fromkeys(largest + smallest))


def _lengths(dataset: Any) -> Iterator[Any]:
    """The length of each row, for each column of texts or sequences."""
    if type(dataset).__module__ == "datasets.arrow_dataset":
        yield from column_lengths(dataset)
        return
    held: list[Any] = [dataset] if isinstance(dataset, list) else list(vars(dataset).values())
    for value in held:
        if type(value).__name__ == "DataFrame":
            held += [list(value[name]) for name in value.select_dtypes(exclude="number")]
        elif isinstance(value, Mapping):
            held += list(value.values())[:_MOST_COLUMNS]
        elif isinstance(value, list) and 0 < len(value) == len(dataset) <= _MOST_ITEMS:
            yield [_length_of(each) for each in value]


def _length_of(item: Any) -> int:
    """That of its longest field."""
    if isinstance(item, (Mapping, tuple)):
        return max(map(_length_of, item.values() if isinstance(item, Mapping) else item), default=0)
    return math.prod(item.shape) if hasattr(item, "shape") else len(item) if isinstance(item, (list, str)) else 0


def _columns(dataset: Any) -> Iterator[Any]:
    """Arrays of integers with a row for each item."""
    if type(dataset).__module__ == "datasets.arrow_dataset":
        yield from integer_columns(dataset)
        return
    held: list[Any] = [dataset] if isinstance(dataset, (list, Tensor)) else list(vars(dataset).values())
    for value in held:
        if type(value).__name__ == "DataFrame":
            held += [value[name].to_numpy() for name in value.select_dtypes("integer")]
        elif type(value) in (tuple, dict) and len(value) != len(dataset):
            held += list(value.values() if isinstance(value, dict) else value)[:_MOST_COLUMNS]
        elif isinstance(value, (list, Tensor)) or type(value).__name__ == "ndarray":
            yield from (each for each in _as_arrays(value) if each.ndim and len(each) == len(dataset))


def _as_arrays(value: Any) -> list[Any]:
    numpy = sys.modules["numpy"]
    if isinstance(value, list):
        first = value[0] if 0 < len(value) <= _MOST_ITEMS else None
        fields = first.items() if type(first) is dict else enumerate(first) if type(first) is tuple else ()
        columns = [[item[key] for item in value] for key, field in fields if type(field) is int]
        return [numpy.array(each) for each in (*columns, *([value] if type(first) is int else []))]
    if isinstance(value, Tensor):
        if value.is_floating_point() or marks.is_tainted(value):
            return []
        value = value.numpy()
    return [value] if value.dtype.kind in "iu" and value.size <= _MOST_NUMBERS else []
