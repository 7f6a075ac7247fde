"""Cells into a script, and edits back into the file."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forewarn.project import ipynb
from forewarn.project.files import Files, Unreadable
from forewarn.project.notebooks import join_cells
from forewarn.project.parsing import parsed
from forewarn.project.source import Source, split_lines
from forewarn.report import Edit, Position, Range
from forewarn.rules.not_checked import cells_left_out


def file_of(*sources, metadata=None, **style):
    cells = [{"source": source, "cell_type": "code", "outputs": [{"source": "12", "n": 1e-5}]} for source in sources]
    return json.dumps({"metadata": metadata or {}, "cells": cells}, **style).encode()


def edit(line, start, end, text):
    return Edit("n.ipynb", text, Range(Position(line, start), Position(line, end)))


@pytest.mark.parametrize(
    ("cell", "script"),
    [
        ("!pip install a \\\n  b\nx = 1", "pass\n\nx = 1"),
        ("if x:\r\n\t%cd ..\r\n", "if x:\r\n\tpass\r\n"),
        ("%time y = f(x)", "pass; y = f(x)"),
        ("y = %time f(x)", "y =       f(x)"),
        ("!echo it's\nnn.Linear??\npip install a", "pass\npass\npass"),
        ("%ls\ny = (a\n% b\n!= c)\ns = '''\n!kept\n'''", "pass\ny = (a\n% b\n!= c)\ns = '''\n!kept\n'''"),
        ("%%time\nawait f()", "pass\nawait f()"),
        ("\n%%bash\nx=1", "\n\n"),
    ],
)
def test_magics_go_and_python_keeps_its_place(cell, script):
    assert join_cells([cell]).text == script + "\n"


PIECES = [
    "x",
    " = ",
    "1",
    "\n",
    "\r\n",
    "\r",
    "\f",
    "!",
    "%",
    "%%sh",
    "%time ",
    "\\",
    "(",
    ")",
    "'",
    "#",
    " ",
    "\0",
    "é",
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), max_size=3))
def test_no_cell_disturbs_the_next(cells):
    script = join_cells([*cells, "last = 1"])
    assert parsed(script.text).body[-1].lineno == script.starts[-1] == len(split_lines(script.text))
    assert script.locate(script.starts[-1]) == (len(cells), 1)


def test_a_cell_of_python_that_is_left_out_is_said():
    cells = ["%%bash\npip install torch", "x = 1\ny = (2", "%%writefile net.py\nclass Net(nn.Module): ..."]
    source = Source(Path("n.ipynb"), join_cells(cells).text)
    found = [each.diagnostic for each in cells_left_out(source, Files({}))]
    assert [(each.range, each.message) for each in found] == [
        (edit(4, 1, 7, "").range, "This cell was not checked: there is a syntax error: '(' was never closed"),
        (
            edit(5, 1, 19, "").range,
            "This cell was not checked: `%%writefile` does not run it as the notebook's own Python",
        ),
    ]


@pytest.mark.parametrize("style", [{}, {"indent": 1, "ensure_ascii": False}, {"indent": "\t"}])
@pytest.mark.parametrize("as_lines", [True, False])
@pytest.mark.parametrize(("mark", "end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_an_edit_changes_no_other_byte(style, as_lines, mark, end):
    def spelled(*cells):
        sources = [cell.splitlines(keepends=True) if as_lines else cell for cell in cells]
        return mark + file_of(*sources, **style).replace(b"\n", end)

    edits = [edit(2, 1, 1, "import a\n"), edit(3, 11, 13, '"16"'), edit(4, 5, 6, "é")]
    before = spelled("", 'x = 1\nf("é😀\\t", 12)', "y = z # é")
    assert ipynb.edited(before, edits) == spelled("", 'import a\nx = 1\nf("é😀\\t", "16")', "y = é # é")


def test_a_magic_is_not_edited():
    notebook = ipynb.read(file_of("%%time\n%time f(12)"))
    assert [notebook.can_take(each) for each in (edit(1, 1, 1, "a\n"), edit(2, 9, 11, "16"))] == [False, True]


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b'{"cells": [\n<<<<<<< HEAD', "not valid JSON at line 2"),
        (b"\xff\xfe", "not UTF-8"),
        (b"[]", "not a Jupyter notebook"),
        (b'{"worksheets": []}', "not a Jupyter notebook"),
        (b'{"cells": [1]}', "not a Jupyter notebook"),
        (file_of([1]), "not a Jupyter notebook"),
    ],
)
def test_a_damaged_notebook_says_how(tmp_path, data, why):
    (tmp_path / "n.ipynb").write_bytes(data)
    with pytest.raises(Unreadable, match=why):
        Files({}).text(tmp_path / "n.ipynb")


@pytest.mark.parametrize("data", [b"", file_of("library(torch)", metadata={"kernelspec": {"language": "R"}})])
def test_a_new_notebook_or_one_in_another_language_has_no_code(data):
    assert ipynb.read(data).script.text == ""
