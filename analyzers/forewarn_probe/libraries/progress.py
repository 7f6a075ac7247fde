"""tqdm hands on what it is given in a way that a loop can still be cut. `Bar` stands in where it is not installed."""

from __future__ import annotations

from typing import Any

from forewarn_probe.libraries import packages, trackers
from forewarn_probe.run import patches
from forewarn_probe.run.patches import nothing


class Counted:
    """In place of tqdm's generator, which would hide how many items are left."""

    def __init__(self, bar: Any) -> None:
        self.inner, self._bar = iter(bar.iterable), bar

    def __iter__(self) -> Counted:
        return self

    def __next__(self) -> Any:
        item = next(self.inner)
        self._bar.n += 1
        return item


class Bar:
    n = 0
    write = staticmethod(nothing)
    clear = close = display = refresh = reset = unpause = nothing
    set_description = set_description_str = set_postfix = set_postfix_str = nothing

    def __init__(self, iterable: Any = None, desc: Any = None, total: Any = None, *_: Any, **options: Any) -> None:
        self.iterable, self.desc, self.disable = iterable, desc, options.get("disable", False)
        self.total = len(iterable) if total is None and _has_length(iterable) else total

    def __iter__(self) -> Any:
        return Counted(self)

    def update(self, n: Any = 1) -> None:
        self.n += n

    def __len__(self) -> int:
        return len(self.iterable) if self.total is None else int(self.total)

    def __bool__(self) -> bool:
        return self.total is None or self.total > 0

    def __enter__(self) -> Bar:
        return self

    __exit__ = nothing


def _has_length(iterable: Any) -> bool:
    """A loader over a stream has `__len__`, and raises in it."""
    try:
        len(iterable)
    except TypeError:
        return False
    return True


def _trange(*bounds: int, **options: Any) -> Bar:
    return Bar(range(*bounds), **options)


def install() -> None:
    if trackers.is_installed("tqdm"):
        return
    for module in ("tqdm", "tqdm.auto", "tqdm.autonotebook", "tqdm.notebook", "tqdm.std"):
        packages.replace(f"{module}.tqdm", Bar)
        packages.replace(f"{module}.trange", _trange)


def change_tqdm(module: Any) -> None:
    patches.put(module.tqdm, __iter__=lambda bar: Counted(bar), monitor_interval=0)
