"""NumPy maps a file that is too large to read, so that a run pays only for the items that it uses."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from forewarn_probe import guard
from forewarn_probe.run import patches


def change_numpy(numpy: Any) -> None:
    def load(real: Callable[..., Any], file: Any, mmap_mode: str | None = None, *args: Any, **kwargs: Any) -> Any:
        if not (_is_large(file) and os.fspath(file).endswith(".npy")):
            return real(file, mmap_mode, *args, **kwargs)
        with guard.lifted():
            array = real(file, "c", *args, **kwargs)
        return array if mmap_mode else array.view(numpy.ndarray)

    def map_file(
        real: Callable[..., Any],
        cls: type,
        filename: Any,
        dtype: Any = "uint8",
        mode: str = "r+",
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if mode.startswith("w") or not _is_large(filename):
            return real(cls, filename, dtype, mode, *args, **kwargs)
        with guard.lifted():
            # Writes stay in memory.
            return real(cls, filename, dtype, "r" if mode in ("r", "readonly") else "c", *args, **kwargs)

    patches.wrap(numpy, "load", load)
    patches.wrap(numpy.memmap, "__new__", map_file)


def _is_large(file: Any) -> bool:
    return isinstance(file, (str, os.PathLike)) and os.path.isfile(file) and os.path.getsize(file) > guard.LARGEST_READ
