import ast

import pytest

from forewarn.project.notebooks import join_cells, left_out
from forewarn.project.parsing import is_no_newer, parsed

NEWER = [
    "type Pair[T] = tuple[T, build(3)]",
    "def make[T: int, *Ts](size: T): return build(3)",
    "class Net[\r\n    Größe,\r\n\r\n](build(3)): pass",
    'name = f"größe {sizes["a"]!r:>{build(3)}}"',
    'name = ("é" f"{f"{(build(3))}"}"\n    "b")',
    'name = f"{\n    build(3)  # why\n}"',
    'name = t"{build(3)=}"',
    "try: pass\nexcept KeyError, ValueError: build(3)",
]


@pytest.mark.parametrize("code", NEWER)
def test_syntax_of_a_newer_python_keeps_each_call_in_its_place(code):
    [call] = [node for node in ast.walk(parsed(f"{code}\nimport torch\n")) if isinstance(node, ast.Call)]
    assert ast.get_source_segment(code, call) == "build(3)"


def test_a_cell_in_newer_syntax_is_kept():
    assert not list(left_out(join_cells(NEWER).text))


@pytest.mark.parametrize("code", ["def make[T(size): pass", 'name = f"{sizes["a"}"', "type Pair ="])
def test_broken_code_is_still_broken(code):
    assert parsed(code) is None


def test_an_edit_may_keep_newer_syntax():
    assert is_no_newer("type Size = int\nb = 1", "type Size = int\na = 1")
    assert not is_no_newer("b = ", "a = 1")
