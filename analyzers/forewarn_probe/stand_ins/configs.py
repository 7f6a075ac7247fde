"""Configuration files: a check depends on those that the user's code reads, and sees their unsaved text."""

from __future__ import annotations

import builtins
import io
import os
from typing import Any

from forewarn_probe import channel
from forewarn_probe.places import sources, user_frames
from forewarn_probe.protocol import Read

_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_open = io.open


def install() -> None:
    def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        path = _config_path(file) if set(mode) <= set("rbt") else None
        if path:
            channel.emit(Read(path))  # Also when it is missing: making it should start a new check.
            if (text := sources.get(path, sources.get(os.path.realpath(path)))) is not None:
                buffer: Any = io.BytesIO(text.encode()) if "b" in mode else io.StringIO(text, newline=None)
                buffer.name = path
                return buffer
        return _open(file, mode, *args, **kwargs)

    # For libraries too: OmegaConf and pathlib open the file on the user's behalf.
    vars(builtins)["open"] = vars(io)["open"] = open_file


def _config_path(file: Any) -> str | None:
    name = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else ""
    if not name.lower().endswith(_SUFFIXES) or next(user_frames(), None) is None:
        return None
    path = os.path.abspath(name)
    return path if {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)) else None
