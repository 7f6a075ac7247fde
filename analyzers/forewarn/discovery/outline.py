"""What a file imports and defines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import libcst as cst
from libcst.helpers import get_full_name_for_node

from forewarn.project.caching import per_file
from forewarn.project.source import Source
from forewarn.report import Range

_RESULT = re.compile(r"\b(return|yield)[ \t(]+(?!None\b|\d+\s*$)[^\s#]", re.MULTILINE)
_WORD = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Definition:
    name: str
    first_line: int
    """Of its first decorator, where it has any."""
    range: Range
    """Of its name."""
    words: frozenset[str]
    """Every identifier in its text."""
    gives_result: bool
    """Whether it returns something, as a factory or a helper does and a test does not."""


@dataclass(frozen=True)
class Class(Definition):
    bases: list[str]
    """With imports resolved: `torch.nn.Module`."""
    methods: list[Definition]


@dataclass
class Outline:
    imports: dict[str, str] = field(default_factory=dict)
    """The dotted name behind each imported name. A relative one keeps its dots."""
    starred: list[str] = field(default_factory=list)
    classes: list[Class] = field(default_factory=list)
    functions: list[Definition] = field(default_factory=list)
    runs_code: bool = False
    """Whether the top level does more than import and define."""
    loops: bool = False
    acts_on: set[str] = field(default_factory=set)
    """The identifiers in the top-level statements that are calls."""
    assigned: list[tuple[frozenset[str], frozenset[str]]] = field(default_factory=list)
    """The identifiers on the left and on the right of each top-level assignment."""

    def qualify(self, name: str) -> str:
        head, dot, rest = name.partition(".")
        return self.imports.get(head, head) + dot + rest


@per_file(64)
def outline_of(source: Source) -> Outline:
    outline = Outline()
    for node in source.ranges:
        if isinstance(node, cst.Import | cst.ImportFrom):
            _note_import(outline, node)
    for statement in _top_level(source.tree.body):
        if isinstance(statement, cst.FunctionDef):
            outline.functions.append(_definition(source, statement))
        elif isinstance(statement, cst.Expr | cst.Assign | cst.AnnAssign | cst.Assert):
            outline.runs_code |= "(" in source.code(statement)
            if isinstance(statement, cst.Expr) and isinstance(statement.value, cst.Call):
                outline.acts_on |= words_in(source.code(statement))
            elif isinstance(statement, cst.Assign):
                left = "".join(map(source.tree.code_for_node, statement.targets))
                outline.assigned.append((words_in(left), words_in(source.code(statement.value))))
    outline.loops = any(
        isinstance(each, cst.For | cst.While) and "(" in source.code(each.body) for each in source.tree.body
    )
    for node in sorted(source.nodes(cst.ClassDef), key=source.ranges.__getitem__):
        bases = [outline.qualify(get_full_name_for_node(base.value) or "") for base in node.bases]
        methods = [_definition(source, each) for each in node.body.body if isinstance(each, cst.FunctionDef)]
        outline.classes.append(Class(**vars(_definition(source, node)), bases=bases, methods=methods))
    return outline


def words_in(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text))


def _definition(source: Source, node: cst.FunctionDef | cst.ClassDef) -> Definition:
    first = source.ranges[node.decorators[0] if node.decorators else node].start.line
    text = source.code(node)
    return Definition(node.name.value, first, source.ranges[node.name], words_in(text), bool(_RESULT.search(text)))


def _note_import(outline: Outline, node: cst.Import | cst.ImportFrom) -> None:
    package = ""
    if isinstance(node, cst.ImportFrom):
        package = "." * len(node.relative) + (f"{get_full_name_for_node(node.module)}." if node.module else "")
    if isinstance(node.names, cst.ImportStar):
        outline.starred.append(package)
        return
    for alias in node.names:
        outline.imports[alias.evaluated_alias or alias.evaluated_name] = package + alias.evaluated_name


def _top_level(body: Sequence[cst.CSTNode]) -> Iterator[cst.CSTNode]:
    """The statements that run on import or as a script, through `if`, `try`, `with` and loops."""
    for node in body:
        if isinstance(node, cst.FunctionDef | cst.ClassDef | cst.BaseSmallStatement):
            yield node
        elif not isinstance(node, cst.BaseExpression):
            yield from _top_level(node.children)
