"""What the text of the running script tells about a load. A slice leaves out most of what comes before one."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from forewarn_probe import places
from forewarn_probe.engine.cuda import reading
from forewarn_probe.protocol import Site

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Calls whose second argument is a file that they write, and calls that choose its name themselves.
_WRITERS = re.compile(r"(.*\.)?(save|save_file|save_model|copyfile|urlretrieve)|(shutil|os)\.(copy2?|move|re\w+)")
_NAMERS = ("fit", "save_checkpoint", "save_pretrained", "save_state")


@dataclass
class _Running:
    site: Site
    checked: str = ""
    """The file that the check is about."""
    root: str = ""


running = _Running(Site(""))


class Call(NamedTuple):
    path: str
    node: ast.Call
    around: tuple[ast.AST, ...]
    """The nodes that hold it, outermost first."""

    @property
    def name(self) -> str:
        return str(getattr(self.node.func, "attr", None) or getattr(self.node.func, "id", ""))

    @property
    def function(self) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        return next((each for each in reversed(self.around) if isinstance(each, _FUNCTIONS)), None)

    @property
    def runs_as(self) -> str | None:
        """The name by which the code around it is called."""
        if self.function is None or self.function.name != "__init__":
            return self.function.name if self.function else None
        return next((each.name for each in reversed(self.around) if isinstance(each, ast.ClassDef)), None)

    @property
    def is_in_method(self) -> bool:
        return self.function is not None and any(isinstance(each, ast.ClassDef) for each in self.around)

    def holds(self, path: str, line: int) -> bool:
        return path == self.path and self.node.lineno <= line <= (self.node.end_lineno or 0)


@functools.cache
def _calls_in(path: str) -> list[Call]:
    def walk(node: ast.AST, around: tuple[ast.AST, ...]) -> Iterator[Call]:
        if isinstance(node, ast.Call):
            yield Call(path, node, around)
        for child in ast.iter_child_nodes(node):
            yield from walk(child, (*around, node))

    try:
        return list(walk(places.tree_of(path), ()))
    except (KeyError, SyntaxError, ValueError, RecursionError):
        return []


def _all_calls() -> list[Call]:
    """Other scripts' top levels are no part of this run."""
    found = [call for path in sorted(places.user_files) for call in _calls_in(path)]
    return [call for call in found if call.function or call.path == running.site.path]


def _way_here() -> list[Call]:
    """The calls that are under way, and any that may have led to them."""
    stack = [(frame.f_code.co_filename, frame.f_lineno) for frame in places.user_frames()]
    way = [call for path, line in stack[:1] for call in _calls_in(path) if call.holds(path, line)]
    calls, seen = _all_calls(), {None, ""}
    for call in way:
        if (name := call.runs_as or "") not in seen:
            seen.add(name)
            way += [each for each in calls if each.name == name]
    return way + [call for path, line in stack[1:] for call in _calls_in(path) if call.holds(path, line)]


def is_load(name: str) -> bool:
    return name in ("load_state_dict", "safetensors.torch.load_model")


def loads_after(line: int) -> bool:
    calls = _calls_in(running.site.path)
    return any(call.name in ("load_state_dict", "load_model") and call.node.lineno > line for call in calls)


def is_passed_over() -> bool:
    """Whether a function is run on its own, although the script calls it: so under a flag that is off."""
    calls = _calls_in(running.site.path)
    own = next((c.function.name for c in calls if c.function and c.function.lineno == running.site.line), None)
    return any(call.name == own and _is_conditional(call) for call in calls)


def _is_conditional(call: Call) -> bool:
    return any(isinstance(each, (ast.If, ast.IfExp)) and "__name__" not in ast.dump(each.test) for each in call.around)


def wraps_by_hardware() -> bool:
    """Whether it depends on the machine if the model's keys start with `module.`."""
    return any(
        isinstance(each, (ast.If, ast.IfExp)) and re.search("(?i)cuda|gpu|device|world|rank", ast.unparse(each.test))
        for call in _all_calls()
        if call.name.endswith(("DataParallel", "DDP"))
        for each in call.around
    )


def may_be_caught() -> bool:
    # The innermost line need not hold a call: it may look up an entry.
    here = [each for frame in places.user_frames() for each in reading.around(places.Place.of(frame))]
    for each in (*here, *(node for call in _way_here() for node in call.around)):
        if isinstance(each, ast.Try) and each.handlers:
            return True
        if isinstance(each, ast.With) and re.search("aises|suppress", str([*map(ast.unparse, each.items)])):
            return True
    return False


def earlier_writes(name: str | None) -> list[Call]:
    """The calls that may have written a file of this name, or else a buffer, before the code that is running."""
    calls = _all_calls()
    pending = [call for here in _way_here() for call in calls if _precedes(call, here)]
    defined, named = {call.runs_as for call in calls}, {call.name for call in calls}
    # A method that nothing calls by its name may be a callback, or the `__call__` of an early stopper.
    pending += [call for call in calls if call.is_in_method and call.runs_as not in (*named, "forward")]
    seen: set[str] = set()
    for call in pending:
        # A function that is handed on, as to `spawn`, may be called too.
        for word in {call.name, *(each.id for each in call.node.args if isinstance(each, ast.Name))} - seen:
            seen.add(word)
            pending += [each for each in calls if each.runs_as == word]
    return [
        call for call in pending if _writes(call, name) or (name and call.name in _NAMERS and call.name not in defined)
    ]


def _precedes(call: Call, here: Call) -> bool:
    if call.path != here.path or call.function is not here.function:
        return False
    in_one_loop = any(isinstance(each, (ast.For, ast.While)) and each in here.around for each in call.around)
    return in_one_loop or (call.node.end_lineno or 0) < here.node.lineno


def _writes(call: Call, name: str | None) -> bool:
    if not _WRITERS.fullmatch(callee := ast.unparse(call.node.func)) or callee.startswith(("np.", "numpy.")):
        return False
    targets = call.node.args[1:2] or [each.value for each in call.node.keywords if each.arg in ("f", "filename", "dst")]
    return any(name is None or _may_name(target, name, call.path) for target in targets)


def _may_name(node: ast.expr, name: str, path: str, depth: int = 0) -> bool:
    """Only the end of a path's text can rule it out."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return name.endswith(re.split(r"[/\\]", node.value)[-1].rpartition("}")[2]) or "%" in node.value
    if isinstance(node, ast.JoinedStr) and node.values:
        return _may_name(node.values[-1], name, path, depth)
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Div)):
        return _may_name(node.right, name, path, depth)
    if isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith(("path.join", "Path")):
        return _may_name(node.args[-1], name, path, depth)
    if isinstance(node, ast.Name) and depth < 4:
        nodes = list(ast.walk(places.tree_of(path)))
        bound = [
            each
            for each in nodes
            if (isinstance(each, ast.arg) and each.arg == node.id)
            or (isinstance(each, ast.Name) and each.id == node.id and isinstance(each.ctx, ast.Store))
        ]
        values = [each.value for each in nodes if isinstance(each, ast.Assign) and each.targets == bound]
        return not values or _may_name(values[0], name, path, depth + 1)
    return True
