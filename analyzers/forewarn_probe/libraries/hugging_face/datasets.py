"""`datasets` runs in this process, and `map` and `filter` see a sample of a large set's rows."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from forewarn_probe.libraries import library_loops, packages
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import context, doubts, patches

_MOST_MAPPED, _MOST_FILTERED = 1000, 20_000
_SAMPLE = 256
_MOST_CLASSES = 500
_under_way: list[object] = context.own([])


def install() -> None:
    for name in ("load_dataset", "load_from_disk"):
        packages.replace(f"datasets.{name}", _loader(name))


def in_process(real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return real(*args, **{**options, "num_proc": None})


def _loader(name: str) -> Callable[..., Any]:
    def load(*args: Any, **options: Any) -> Any:
        try:
            return packages.real("datasets", name)(*args, **options)
        except (ConnectionError, FileNotFoundError) as error:
            wanted = options.get("data_files") or next(iter([*args, *options.values()]))
            is_on_the_hub = isinstance(error, ConnectionError)
            raise doubts.Unavailable(Doubt("dataset" if is_on_the_hub else "file", str(wanted))) from error

    return load


def change_dataset(module: Any) -> None:
    patches.wrap(module.Dataset, "map", _sampling(_MOST_MAPPED))
    patches.wrap(module.Dataset, "filter", _sampling(_MOST_FILTERED))
    patches.wrap(module.Dataset, "save_to_disk", in_process)


def _sampling(most: int) -> Callable[..., Any]:
    def transform(real: Callable[..., Any], dataset: Any, *args: Any, **options: Any) -> Any:
        options.update(num_proc=None, keep_in_memory=True, cache_file_name=None)
        rows = _sample_of(dataset) if len(dataset) > most and not _under_way else None
        _under_way.append(dataset)
        try:
            result = real(dataset if rows is None else dataset.select(rows, keep_in_memory=True), *args, **options)
            if rows is None or not len(result):
                return result if rows is None else real(dataset, *args, **options)
        finally:
            _under_way.pop()
        # Each row of the result is a true one. Only its length may be a guess.
        if len(result) != len(rows) or most == _MOST_FILTERED:
            library_loops.note_cut()
        order = sys.modules["numpy"].arange(len(dataset) * len(result) // len(rows)) % len(result)
        return result.select(order, keep_in_memory=True)

    return transform


def _sample_of(dataset: Any) -> list[int]:
    """Rows from all over, the longest, and one for each class of each column of labels."""
    rows, numpy = set(range(0, len(dataset), len(dataset) // _SAMPLE)), sys.modules["numpy"]
    rows.update(int(each.argmax()) for each in column_lengths(dataset))
    for column in integer_columns(dataset):
        first = numpy.unique(column, return_index=True)[1].tolist()
        rows.update(first if len(first) <= _MOST_CLASSES else (first[0], first[-1]))
    return sorted(rows)


def integer_columns(dataset: Any) -> list[Any]:
    names = [field.name for field in dataset.data.schema if "int" in str(field.type) and "<" not in str(field.type)]
    return [dataset.select_columns([name]).with_format("arrow")[:][name].to_numpy() for name in names]


def column_lengths(dataset: Any) -> list[Any]:
    """For each column of lists or texts, the length of each row."""
    compute = importlib.import_module("pyarrow.compute")
    found = []
    for field in dataset.data.schema:
        kind = str(field.type).removeprefix("large_")
        if kind.startswith(("list<", "string")):
            measure = compute.list_value_length if kind.startswith("list") else compute.binary_length
            lengths = measure(dataset.data.column(field.name)).fill_null(0).to_numpy()
            # A selection or a shuffle only keeps a table of indices.
            found.append(lengths if dataset._indices is None else lengths[dataset._indices.column(0).to_numpy()])
    return found
