"""Calls that start training somewhere else, rewritten so that the loader can follow them."""

from __future__ import annotations

import ast

from forewarn_probe.stand_ins.lightning import PACKAGES

TRAINERS = ("lightning.Trainer", *(f"{package}{inner}.Trainer" for package in PACKAGES for inner in ("", ".trainer")))
_SPAWNERS = ("torch.multiprocessing.spawn", "torch_xla.launch", "torch_xla.distributed.xla_multiprocessing.spawn")


def simplify(call: ast.Call, name: str) -> None:
    """`name` is the dotted name of the library function that is called."""
    if name in TRAINERS:
        # Loggers and callbacks need accounts, folders and packages, and bear on no shape.
        call.keywords = [keyword for keyword in call.keywords if keyword.arg == "precision"]
    elif name in _SPAWNERS:
        _call_first_rank(call)


def _call_first_rank(call: ast.Call) -> None:
    """`spawn(work, args=(a, b))` becomes `work(0, a, b)`."""
    given = dict(zip(("fn", "args"), call.args)) | {keyword.arg or "**": keyword.value for keyword in call.keywords}
    if "fn" not in given or "**" in given or isinstance(given["fn"], ast.Starred):
        return
    rest = given.get("args", ast.Tuple([], ast.Load()))
    others = rest.elts if isinstance(rest, (ast.Tuple, ast.List)) else [ast.Starred(rest, ast.Load())]
    call.func, call.args, call.keywords = given["fn"], [ast.Constant(0), *others], []
    ast.fix_missing_locations(call)
