from pathlib import Path

import pytest

from expectations import Project
from forewarn.fixes.editing import apply
from forewarn.ide.actions import quick_fixes
from forewarn.ide.comments import ignoring
from forewarn.report import Diagnostic, Position, Range

IGNORE = "  # forewarn: ignore[model-error]"


@pytest.mark.parametrize(
    ("text", "last", "expected"),
    [
        ("f(x) \r\ny", 1, f"f(x){IGNORE}\r\ny"),
        ("f('é')  # noqa", 1, f"f('é')  # noqa{IGNORE}"),
        ("f(x)  # forewarn: ignore[a, ] why\n", 1, "f(x)  # forewarn: ignore[a, model-error, ] why\n"),
        ("f(\n x)  # forewarn: ignore[]\n", 2, "f(\n x)  # forewarn: ignore[model-error]\n"),
        ("f(\n x)\n", 2, f"f({IGNORE}\n x)\n"),
        ("f('# forewarn: ignore[a]')\n", 1, f"f('# forewarn: ignore[a]'){IGNORE}\n"),
        ("f(x) + \\\n 1\n", 1, f"f(x) + \\\n 1{IGNORE}\n"),
        ("f(x), f'''{\n1}\n'''\n", 1, f"f(x), f'''{{\n1}}\n'''{IGNORE}\n"),
        ("# forewarn: f(x)\n", 1, None),
        ("#!/bin/python\n", 1, None),
        ("f(x), '''\n", 1, None),
    ],
)
def test_the_comment_goes_where_there_is_room(text: str, last: int, expected: str | None) -> None:
    found = Diagnostic(code="model-error", severity="error", message="", range=Range(Position(1, 1), Position(last, 3)))
    edit = ignoring(Path("m.py"), text, found)
    assert (edit and apply(text, [edit])) == expected


def test_a_comment_after_a_continued_line_is_honoured(project: Project) -> None:
    path = project.write("model.py", "y = nn.Linear(3, 2)(torch.ones(4)) + \\\n    1\n")
    [found] = project.outcome().files[0].diagnostics
    path.write_text(apply(path.read_text(), [ignoring(path, path.read_text(), found)]))
    assert project.outcome().files[0].diagnostics == []


def test_a_model_that_was_not_checked_is_offered_its_best_guess(project: Project) -> None:
    path = project.write(
        "model.py", "class Net(nn.Module):\n    def forward(self, x):\n        assert not x.ndim + 1\n"
    )
    outcome = project.outcome()
    [found] = outcome.files[0].diagnostics
    example, ignore = quick_fixes(path, found.range, [outcome])
    comment = apply(path.read_text(), example.edits).splitlines()[1]
    assert f"`{comment}`" in found.hint
    assert ignore.title == "Ignore `not-checked` here"
