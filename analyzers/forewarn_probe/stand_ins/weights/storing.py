"""Saving and loading. What a script saves and then loads is kept in memory, and hides an older file."""

from __future__ import annotations

import os
from collections import OrderedDict
from typing import Any, NamedTuple

import torch

from forewarn_probe import doubts
from forewarn_probe.engine import calls
from forewarn_probe.engine.cuda.placement import wants_gpu
from forewarn_probe.places import user_frames
from forewarn_probe.protocol import Clash, Doubt
from forewarn_probe.stand_ins.weights import files, reports, script
from forewarn_probe.stand_ins.weights.unread import UnreadCheckpoint, unread


class _Save(NamedTuple):
    path: str
    line: int
    target: object
    contents: Any
    doubts: list[Doubt]


saves: list[_Save] = []


class _Contents(OrderedDict[Any, Any]):
    """The outermost dictionary of a checkpoint, where a key that is not there is a fault."""

    def __missing__(self, key: object) -> Any:
        details = {"absent": str(key), "held": [str(each) for each in self]}
        reports.refuse(KeyError(key), Clash("checkpoint", details=details))
        return UnreadCheckpoint(f"a checkpoint[{key!r}]")


def save(contents: Any, target: Any) -> None:
    frame = next(user_frames())
    kept = files.with_tensors(contents, lambda tensor: tensor)
    where = os.path.abspath(path) if (path := _path_of(target)) else target
    saves.append(_Save(frame.f_code.co_filename, frame.f_lineno, where, kept, doubts.current()))


def load(source: Any, map_location: Any = None) -> Any:
    path = _path_of(source)
    name = os.path.basename(path) if path else None
    choices = [os.path.abspath(path), os.path.join(script.running.root, path)] if path else []
    found = next(filter(os.path.isfile, choices), None)
    try:
        writes = script.earlier_writes(name)
        if not all(any(call.holds(each.path, each.line) for each in saves) for call in writes):
            raise files.Unreadable("weights-stale")
        made = [each for each in saves if any(call.holds(each.path, each.line) for call in writes)]
        if made := [each for each in made if each.target is source or each.target in choices[:1]]:
            doubts.inherit(made[-1].doubts)
            contents = made[-1].contents
        elif found is None:
            return unread(source)
        elif calls.state.kind == "inferred" or script.is_passed_over():
            raise files.Unreadable("weights-guess")
        else:
            contents = files.outline(found)
        return _marked(files.hollowed(contents, _goes_to_gpu(map_location)))
    except files.Unreadable as error:
        return UnreadCheckpoint(name or "a checkpoint", Doubt(str(error), name) if found and name else None)


def _path_of(source: Any) -> str | None:
    name = source if isinstance(source, (str, os.PathLike)) else getattr(source, "name", None)
    return os.fsdecode(name) if isinstance(name, (str, os.PathLike)) else None


def _goes_to_gpu(map_location: Any) -> bool | None:
    if map_location is None:
        return None
    return isinstance(map_location, (str, int, torch.device)) and bool(wants_gpu(map_location))


def _marked(contents: Any) -> Any:
    if type(contents) not in (dict, OrderedDict):
        return contents
    marked = _Contents(contents)
    vars(marked).update(getattr(contents, "__dict__", {}))
    return marked
