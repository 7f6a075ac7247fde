import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from editor import vscode
from editor.vscode import USERS_PYTHON

MODEL = """\
import torch
from torch import nn


# forewarn: Net()(torch.randn(2, 4, 2, 2))
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(12, 4)

    def forward(self, x):
        return self.fc(x.flatten(1))
"""
RIGHT = MODEL.replace("12", "16")


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    if not vscode.is_set_up():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Run tests/editor/install first")
    with vscode.start(tmp_path_factory.mktemp("vscode")) as editor:
        yield editor


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A workspace of two folders, each with its own interpreter."""
    root = tmp_path_factory.mktemp("my projects") / "café"
    vscode.write_program(root / "first/.venv/bin/python", USERS_PYTHON)
    vscode.write_program(root / "second/venv/bin/python", f'touch "$0.ran"; {USERS_PYTHON}')
    (root / "first/start.py").write_text(RIGHT)
    (root / "both.code-workspace").write_text(json.dumps({"folders": [{"path": "first"}, {"path": "second"}]}))
    return root


@pytest.fixture(scope="module")
def window(editor, root):
    with editor.window(root / "both.code-workspace", root / "first/start.py") as window:
        window.trust()
        expect(window.status).to_contain_text("1 model checked")
        yield window


def show(window, file, text):
    file.write_text(text)
    window.open(file)
    return file


def test_the_server_runs_in_an_environment_of_its_own_without_torch(editor, window):
    [packages] = editor.storage.glob("*/lib/python*/site-packages")
    assert (packages / "forewarn_server").is_dir()
    assert not list(packages.glob("torch*"))


def test_a_squiggle_explains_itself_and_goes_with_a_typed_fix_or_a_quick_one(window, root):
    file = show(window, root / "first/wrong.py", MODEL)
    page, squiggle = window.page, window.squiggles
    expect(squiggle).to_have_count(1)

    hover = window.hover(squiggle, "Change 12 to 16")
    expect(hover.locator("strong", has_text="Hint")).to_be_visible()
    expect(hover).to_contain_text("forewarn(shape-mismatch)")
    expect(hover).to_contain_text("wrong.py(9, ")
    assert hover.inner_text().count("expects 12 features but gets 16") == 1
    page.keyboard.press("Escape")

    page.locator(".view-line").get_by_text("12", exact=True).dblclick()
    page.keyboard.type("16")
    expect(page.locator(".tab.dirty")).to_have_count(1)
    expect(squiggle).to_have_count(1)
    page.keyboard.press("Control+s")
    expect(squiggle).to_have_count(0)
    assert file.read_text() == RIGHT

    page.keyboard.press("Control+z")
    page.keyboard.press("Control+s")
    expect(squiggle).to_have_count(1)
    squiggle.click(force=True)
    expect(page.locator(".codicon-lightbulb-autofix, .codicon-gutter-lightbulb-auto-fix").first).to_be_visible()
    page.keyboard.press("Control+.")
    actions = page.locator(".action-widget .monaco-list-row.action")
    expect(actions.first).to_contain_text("Change 12 to 16")
    expect(actions.filter(has_text="Ignore")).to_contain_text("shape-mismatch")
    page.keyboard.press("Enter")
    expect(page.locator(".view-line", has_text="Linear")).to_contain_text("(16,")
    expect(squiggle).to_have_count(0)
    assert file.read_text() == MODEL


def test_a_line_shows_its_shape(window, root):
    show(
        window,
        root / "first/shapes.py",
        RIGHT.replace("return self.fc(x.flatten(1))", "flat = x.flatten(1)\n        return self.fc(flat)"),
    )
    expect(window.hints.filter(has_text=re.compile(r"\[B,\s16\]")).first).to_be_visible()


def test_a_notebook_cell_gets_its_squiggle(window, root):
    sources = [re.sub("# forewarn.*", "", MODEL), "%time 1\nNet()(torch.randn(2, 4, 2, 2))"]
    cells = [
        {"cell_type": "code", "metadata": {}, "source": text, "outputs": [], "execution_count": None}
        for text in sources
    ]
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {"language_info": {"name": "python"}}, "cells": cells}
    show(window, root / "first/study.ipynb", json.dumps(notebook))
    squiggle = window.page.locator(".notebookOverlay .squiggly-error")
    expect(squiggle).to_have_count(1)
    expect(window.status).to_contain_text("1 model checked")
    expect(window.hover(squiggle, "expects 12 features but gets 16")).to_contain_text("study.ipynb(9, ")
    window.page.keyboard.press("Escape")


def test_each_folder_has_its_own_interpreter_and_targets(window, root):
    witness = root / "second/venv/bin/python.ran"
    assert not witness.exists()
    show(window, root / "second/product.py", RIGHT.replace("x.flatten(1))", "x.flatten(1)).cumprod(1)"))
    expect(window.status).to_contain_text("1 model checked")
    expect(window.page.locator(".editor-instance .squiggly-info")).to_have_count(1)
    assert witness.exists()

    window.lenses.get_by_role("button", name="Choose targets").click()
    window.page.locator(".quick-input-list").get_by_text("onnx-legacy", exact=True).click()
    window.page.locator(".quick-input-widget").get_by_role("button", name="OK").click()
    expect(window.squiggles).to_have_count(1)
    assert json.loads((root / "second/.vscode/settings.json").read_text()) == {"forewarn.targets": ["onnx-legacy"]}
    assert not (root / "first/.vscode").exists()


def test_nothing_runs_until_the_workspace_is_trusted(editor, tmp_path):
    """The workspace names its own server and interpreter, and each leaves a witness."""
    forewarn = shlex.join([sys.executable, "-m", "forewarn_server"])
    vscode.write_program(tmp_path / "tools/server", f'touch "$0.ran"; exec {forewarn} "$@"')
    vscode.write_program(tmp_path / ".venv/bin/python", f'touch "$0.ran"; {USERS_PYTHON}')
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".vscode/settings.json").write_text(json.dumps({"forewarn.serverPath": "tools/server"}))
    (tmp_path / "model.py").write_text(MODEL)
    with editor.window(tmp_path, tmp_path / "model.py") as window:
        expect(window.status).to_contain_text("off until trusted")
        window.run("Forewarn: Restart Server")
        # Had the command started anything, there would be time for it to leave its witness.
        window.page.wait_for_timeout(3000)
        expect(window.status).to_contain_text("off until trusted")
        assert not list(tmp_path.rglob("*.ran"))

        window.trust()
        expect(window.squiggles).to_have_count(1)
        assert sorted(witness.name for witness in tmp_path.rglob("*.ran")) == ["python.ran", "server.ran"]

        (tmp_path / "tools/server").unlink()
        window.run("Forewarn: Restart Server")
        expect(window.notices).to_contain_text('forewarn.serverPath is "tools/server", but there is no such program')
        expect(window.status).to_contain_text("stopped")


def test_the_python_extensions_interpreter_is_followed(editor, tmp_path):
    vscode.write_program(tmp_path / "bare/python", f'exec {shlex.quote(sys.executable)} -S "$@"')
    vscode.write_program(tmp_path / "full/python", USERS_PYTHON)
    (tmp_path / ".vscode").mkdir()
    settings = tmp_path / ".vscode/settings.json"
    settings.write_text(json.dumps({"python.selected": str(tmp_path / "bare/python")}))
    (tmp_path / "model.py").write_text(MODEL)
    with editor.window(
        tmp_path, tmp_path / "model.py", extension=Path(__file__).with_name("python_extension")
    ) as window:
        window.trust()
        expect(window.notices).to_contain_text(re.compile(r"bare/python.*torch|torch.*bare/python"))
        expect(window.status).to_contain_text("not checked")

        settings.write_text(json.dumps({"python.selected": str(tmp_path / "full/python")}))
        expect(window.squiggles).to_have_count(1)
