"""What the user's torch will do with each op of an archive."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from forewarn.archives import uses
from forewarn.archives.container import Archive
from forewarn.archives.origins import SourceMap, SourcePlace
from forewarn.archives.uses import SIZE, OpUse
from forewarn_probe.protocol import Operators, Upgrader

Kind = Literal[
    "version", "unknown", "arguments", "raises", "foreign",
    "upgraded", "left-alone", "left-changed", "changed", "may-have-changed",
]  # fmt: skip
_OLDEST_VERSION = 1
_RETURN_COMPLEX_AT = 9  # In `torch.functional.stft`.
_TORCHS_OWN = ("aten", "quantized", "_quantized")
# The compiler handles many of these itself, and they have no schema.
_BUILT_IN = ("prim", "cuda")


@dataclass
class Fate:
    kind: Kind
    op: str | None
    upgraders: list[Upgrader] = field(default_factory=list)
    origins: list[SourcePlace | None] = field(default_factory=list)
    """One for each call."""


@dataclass(frozen=True)
class Judgement:
    version: int
    torch: Operators
    fates: list[Fate]


def judge(archive: Archive, ask: Callable[[list[str]], Operators]) -> Judgement:
    """`ask` gives what the user's torch knows of some ops. Raises `NoArchive`."""
    trees = [uses.parse(code) for code in archive.code]
    torch = ask(sorted({op for tree in trees for node in ast.walk(tree) if (op := uses.op_of(node))}))
    if not _OLDEST_VERSION <= archive.version <= torch.newest_version:
        return Judgement(archive.version, torch, [Fate("version", None)])
    fates: dict[tuple[str, Kind], Fate] = {}
    for code, tree in zip(archive.code, trees, strict=True):
        origins = None
        functions = {node for each in tree.body if isinstance(each, ast.FunctionDef) for node in ast.walk(each)}
        for use in uses.Reader(code, torch.overloads).uses(tree):
            for kind, upgraders in _fates(use, archive, torch):
                # Torch upgrades methods only. Its own functions divide nothing but floats.
                if kind == "upgraded" and use.call in functions:
                    differs = _may_take_integers(use) and not code.name.startswith("code/__torch__/torch/")
                    kind = "left-changed" if differs else "left-alone"
                origins = origins or SourceMap(code.records)
                if kind == "changed" and not origins.predate_string_tables:
                    kind = "may-have-changed"
                fate = fates.setdefault((use.op, kind), Fate(kind, use.op))
                fate.upgraders += [each for each in upgraders if each not in fate.upgraders]
                fate.origins.append(origins.at(use.offset))
    return Judgement(archive.version, torch, list(fates.values()))


def _fates(use: OpUse, archive: Archive, torch: Operators) -> Iterator[tuple[Kind, list[Upgrader]]]:
    space = use.op.partition("::")[0]
    # With too few arguments for today's op, it is the plain old one.
    name = use.overloads[0].name if use.overloads else use.op
    due = [each for each in torch.upgraders.get(name, ()) if archive.version < each.version]
    if due:
        yield "upgraded", [min(due, key=lambda each: each.version)]
    elif space in _BUILT_IN:
        return
    elif not torch.overloads.get(use.op):
        yield ("unknown" if space in _TORCHS_OWN else "foreign"), []
    elif use.op == "aten::stft":
        if not _says_if_complex(use):
            yield "raises", []
    elif not use.overloads:
        yield "arguments", []
    elif use.op in ("aten::floor_divide", "aten::floor_divide_") and not archive.is_recent and use.types[0:1] != [SIZE]:
        yield "changed", []


def _may_take_integers(use: OpUse) -> bool:
    """Whether it is a call whose old meaning differs from today's."""
    if use.op == "aten::full":
        typed = any(each.arg == "dtype" and ast.unparse(each.value) != "None" for each in use.call.keywords)
        return use.types[1:2] in (["int"], ["bool"]) and not typed
    return use.op in ("aten::div", "aten::div_") and "float" not in use.types and len(use.call.keywords) == 0


def _says_if_complex(use: OpUse) -> bool:
    names = use.overloads[0].names if use.overloads else [""] * _RETURN_COMPLEX_AT + ["return_complex"]
    given = dict(zip(names, use.call.args, strict=False))
    given |= {each.arg or "": each.value for each in use.call.keywords}
    flag = given.get("return_complex", ast.Constant(None))
    return not (isinstance(flag, ast.Constant) and flag.value is None)
