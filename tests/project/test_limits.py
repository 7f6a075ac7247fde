"""Input past a limit is refused in one line that names it, and what lies within is checked."""

import json
import os

import pytest

from forewarn.project.digest import digest_of

DEEP = "more than 1,000 deep"
PADDING = "# padding\n" * 600_000
NET = """
class Net(nn.Module):
    def forward(self, x):
        return x.view(7)
"""


def said(project, name="model.py"):
    return [(each.code, each.message) for file in project.outcome(name).files for each in file.diagnostics]


def notebook(code):
    return json.dumps({"cells": [{"cell_type": "code", "source": code}]})


REFUSED = {
    "size": (PADDING, "larger than 5 MB"),
    "length": ("x = [" + "1," * 501_000 + "]", "more than 500,000"),
    "statements": ("x = 1\n" * 21_000, "more than 20,000 statements"),
    "brackets": ("x = " + "(" * 5000, DEEP),
    "sum": ("x = 1" + " + 1" * 50_000, DEEP),
    "chain": ("x = y" + ".relu()" * 50_000, DEEP),
    "and": ("x = 1" + " and 1" * 50_000, DEEP),
    "f-string": ("x = f'{1" + " and 1" * 50_000 + "}'", DEEP),
    "newer syntax": ("type X = int\nx = " + "-" * 50_000 + "1", DEEP),
    "lambdas": ("x = " + "lambda a=1, b=2: " * 5000 + "1", DEEP),
    "elif": ("if x: pass\n" + "elif x: pass\n" * 5000, DEEP),
    "blocks": ("".join(" " * depth + "if x:\n" for depth in range(200)), "too many levels of indentation"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_code_past_a_limit(project, case):
    project.write("model.py", REFUSED[case][0])
    [(code, message)] = said(project)
    assert code == ("model-error" if case == "blocks" else "not-checked") and REFUSED[case][1] in message


def test_long_code_within_the_limits(project):
    text = "'a.b, (c'\n" * 900
    project.write("model.py", f"TEXT = ({text})\n{NET.replace('x.', 'x' + '.relu()' * 200 + '.')}Net()(torch.rand(2))")
    assert [code for code, _ in said(project)] == ["shape-mismatch"]


def test_a_large_notebook(project):
    project.write("model.ipynb", notebook("import torch\n" + PADDING))
    assert said(project, "model.ipynb") == [("not-checked", "This file was not checked: its code is larger than 5 MB")]


@pytest.mark.parametrize("text", [PADDING, "forward = [" + "1," * 600_000 + "]"], ids=["size", "length"])
def test_nothing_is_said_of_large_data(project, text):
    (project.folder / "data.py").write_text(text)
    project.write("data.ipynb", notebook(PADDING))
    assert said(project, "data.py") == said(project, "data.ipynb") == []


def test_an_import_that_is_too_large(project):
    project.write("data.py", "SIZE = 7\n" + PADDING)
    project.write("model.py", f"from data import SIZE\n{NET.replace('7', 'SIZE')}Net()(torch.rand(2))")
    of_run, of_model = said(project)
    for code, message in (of_run, of_model):
        assert code == "not-checked" and "`data.py`, which is larger than 5 MB" in message


def test_a_fault_in_an_import_that_is_too_deep(project):
    project.write("deep.py", f"{NET}\nLONG = 1{' and 1' * 2000}")
    project.write("model.py", "from deep import Net\nNet()(torch.rand(2))")
    assert [code for code, _ in said(project)] == ["shape-mismatch"] * 2


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and links")
def test_pipes_and_loops_of_links(project):
    os.mkfifo(project.folder / "pipe.py")
    os.mkfifo(project.folder / "pipe.ipynb")
    (project.folder / "loop.py").symlink_to("loop.py")
    (project.folder / "again").symlink_to(".")
    project.write("model.py", f"{NET}Net()(torch.rand(2))")
    assert [code for code, _ in said(project)] == ["shape-mismatch"]
    for name in ("pipe.py", "pipe.ipynb", "loop.py"):
        assert [code for code, _ in said(project, name)] == ["not-checked"]


def test_too_many_ops(project):
    project.write(
        "model.py",
        """
        class Net(nn.Module):
            def forward(self, x):
                # Spares the test the wait for the first of them.
                __import__("sys").modules["forewarn_probe.engine.lineage"].made += 249_900
                for _ in range(10**9):
                    x = x + 1

        Net()(torch.rand(2))
        """,
    )
    assert said(project)[0] == ("not-checked", "`Net` was not wholly checked: it runs more than 250,000 ops")


def test_old_versions_of_a_file_are_not_kept(tmp_path):
    first, other = digest_of(tmp_path / "a.py", "x = 0"), digest_of(tmp_path / "b.py", "x = 0")
    for version in range(1, 10):
        digest_of(tmp_path / "a.py", f"x = {version}")
    assert digest_of(tmp_path / "a.py", "x = 0") is not first
    assert digest_of(tmp_path / "b.py", "x = 0") is other
