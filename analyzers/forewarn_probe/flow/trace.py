"""What one program has guessed or left out so far, and the search for what of that bears on an expression."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from forewarn_probe.flow.index import Key, Write, index_of, indexes, parameters_of
from forewarn_probe.protocol import Doubt, Span
from forewarn_probe.run import context, syntax
from forewarn_probe.run.places import Place
from forewarn_probe.run.syntax import At, Function

GUESSED_TESTS = ("branch", "flag", "fault")
ABOUT_VALUES = ("values", "cut")
"""The doubts that leave every object there, and of its real type. A fuller run can lift them."""
ABSENCES = ("absent", "default")
"""What is true on this machine, and may not be where the script is meant to run: a missing file, a flag not given."""


class Trace:
    def __init__(self) -> None:
        self.sides: dict[At, set[bool]] = defaultdict(set)
        """The ways that each test has gone. For a loop, True says that it took a turn."""
        self.skipped: list[Doubt] = []
        """Why statements were left out, in order."""
        self.pinned: set[ast.stmt] = set()
        """The loops whose items come from a comment, and so from nothing that is doubted."""
        self._seeds: dict[object, dict[Doubt, None]] = defaultdict(dict)
        self._noted: dict[tuple[Doubt, Place], bool] = {}

    def __bool__(self) -> bool:
        return bool(self._seeds or self._noted)

    def note(self, doubt: Doubt, place: Place) -> None:
        """It holds for the statement at this place, and for all that the statement sets."""
        self._noted.setdefault((doubt, place), False)

    def doubt_statement(self, doubt: Doubt, path: str, statement: ast.AST) -> None:
        """The same, with all the statements inside it."""
        keys = (key for node in syntax.own_nodes(statement) for key, _ in index_of(path).set_by(node))
        self.doubt_keys(doubt, [statement, *keys])

    def doubt_keys(self, doubt: Doubt, keys: Iterable[object]) -> None:
        for key in keys:
            self._seeds[key][doubt] = None

    def last_absence(self) -> str | None:
        return next((doubt.subject for doubt, _ in reversed(self._noted) if doubt.kind == "absent"), None)

    def seeds(self) -> dict[object, dict[Doubt, None]]:
        """Every `item()` is noted, and most runs never ask. So the text is read only now."""
        for (doubt, place), done in list(self._noted.items()):
            node = None if done else syntax.node_at(span := place.span())
            if node and (statement := syntax.statement_of(node)) not in self.pinned:
                doubt_here = doubt if doubt.span or doubt.kind == "fault" else replace(doubt, span=span)
                if doubt.kind == "values":  # An argument that holds the read passes the guess on.
                    around = (each for each in (node, *syntax.ancestors(node)) if isinstance(each, ast.expr))
                    self.doubt_keys(doubt_here, around)
                if hasattr(statement, "body") and not isinstance(statement, (ast.ClassDef, *Function)):
                    keys = (key for part in _header(statement) for key, _ in index_of(span.path).set_by(part))
                    self.doubt_keys(doubt_here, [statement, *keys])
                else:
                    self.doubt_statement(doubt_here, span.path, statement)
            self._noted[doubt, place] = True
        return self._seeds


current = Trace()
context.own_variables(globals(), "current")


def _header(statement: ast.stmt) -> list[ast.AST]:
    return [statement, *getattr(statement, "items", ())]


class Search:
    """One search. `stack` has the places of the user's frames, innermost first."""

    def __init__(self, stack: Sequence[Span], through_calls: bool = True) -> None:
        """Without `through_calls`, a parameter is not followed to calls that have returned."""
        self.found: dict[Doubt, None] = {}
        self._seeds = current.seeds()
        self._through_calls = through_calls
        self._frames = [(span.path, node) for span in stack if self._seeds and (node := syntax.node_at(span))]
        self._seen: set[object] = set()

    def of_value(self, only_type: bool = False) -> Search:
        """The doubts about what the innermost expression reads. With `only_type`, any number will do for another."""
        for path, node in self._frames[:1]:
            statement = syntax.statement_of(node)
            self._take(statement, only_type)
            self._follow(path, _parts(node), only_type)
        return self

    def of_way(self, kinds: Sequence[str]) -> Search:
        """The doubts of these kinds about the tests that led here."""
        way = Search([], self._through_calls)
        way._frames = self._frames
        for path, node in self._frames:
            for each in syntax.ancestors(syntax.statement_of(node)):
                if isinstance(each, (ast.If, ast.While)):
                    way._take(each, False)
                    way._follow(path, [each.test], False)
                elif isinstance(each, Function):
                    break
        self.found.update({doubt: None for doubt in way.found if doubt.kind in kinds})
        return self

    def _take(self, key: object, only_type: bool) -> None:
        seeds = self._seeds.get(key, ())
        self.found.update({doubt: None for doubt in seeds if not (only_type and doubt.kind in ABOUT_VALUES)})

    def _follow(self, path: str, nodes: Sequence[ast.AST], only_type: bool) -> None:
        pending = [(path, node, only_type) for node in nodes]
        while pending:
            path, node, only_type = pending.pop()
            self._take(node if isinstance(node, ast.expr) else None, only_type)
            for key in index_of(path).read_by(node):
                if (key, only_type) not in self._seen:
                    self._seen.add((key, only_type))
                    self._take(key, only_type)
                    for write in self._writes(key):
                        pending += [(write.path, source, only_type) for source in write.sources]
                        for header in _closed_doors(write):
                            self._take(header, False)
                            pending.append((write.path, getattr(header, "test", header), False))

    def _writes(self, key: Key) -> Iterator[Write]:
        for index in indexes():
            yield from (each for each in index.writes.get(key, ()) if each.statement not in current.pinned)
        function, name = key
        if not isinstance(function, Function) or name not in parameters_of(function):
            return
        for (_, inner), (path, call) in zip(self._frames, [*self._frames[1:], ("", None)]):
            if syntax.function_around(inner) is function:
                if call is not None:
                    yield Write(path, syntax.statement_of(call), _passed_as(name, function, call))
                return
        called_as = getattr(syntax.parent_of(function), "name", "") if function.name == "__init__" else function.name
        for index in indexes() if self._through_calls else ():
            for write in index.calls.get(called_as, ()):
                yield write._replace(sources=_passed_as(name, function, write.sources[0]))


def _parts(node: Any) -> list[ast.AST]:
    """What a failing node reads: of a statement with a body, only its header."""
    if isinstance(node, ast.For):
        return [node]
    if hasattr(node, "body") and isinstance(node, ast.stmt):
        return [each for each in ast.iter_child_nodes(node) if isinstance(each, (ast.expr, ast.withitem))]
    # What cannot be unpacked or stored is the value on the other side.
    return _parts(syntax.statement_of(node)) if isinstance(getattr(node, "ctx", None), ast.Store) else [node]


def _closed_doors(write: Write) -> Iterator[ast.stmt]:
    """The tests and loops that may have kept the write from running."""
    inner: ast.AST = write.statement
    for outer in syntax.ancestors(inner):
        if isinstance(outer, Function):
            return
        if isinstance(outer, (ast.If, ast.While, ast.For)):
            side = inner in outer.body
            if side not in current.sides.get((write.path, outer.lineno, outer.col_offset), ()):
                yield outer
        inner = outer


def _passed_as(name: str, function: Any, call: ast.AST) -> list[ast.AST]:
    """The parts of a call that a parameter's value may come from."""
    if not isinstance(call, ast.Call):
        return _parts(call)
    names = parameters_of(function)
    is_method = isinstance(owner := syntax.parent_of(function), ast.ClassDef) and names[:1] in (["self"], ["cls"])
    if is_method and name == names[0]:
        return [call.func]
    direct = syntax.last_name(call.func) in (function.name, getattr(owner, "name", None))
    unpacked = any(isinstance(each, ast.Starred) for each in call.args) or not all(k.arg for k in call.keywords)
    if not direct or unpacked or function.args.vararg or function.args.kwarg:
        return [call]
    given = {**dict(zip(names[is_method:], call.args)), **{each.arg or "": each.value for each in call.keywords}}
    return [given[name]] if name in given else []
