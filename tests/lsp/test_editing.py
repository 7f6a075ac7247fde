"""Hints and lenses over the protocol, and the settings that belong to the editor."""

import sys

import pytest
from lsprotocol import types

from lsp.client import running, span, until

MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(12, 4)

    def forward(self, x):
        é = "😀"; y = x.flatten(1)
        return self.fc(y)


Net()(torch.randn(2, 4, 2, 2))
"""
BROKEN_LINE = 11


@pytest.mark.parametrize(("encoding", "codec", "unit"), [("utf-8", "utf-8", 1), ("utf-16", "utf-16-le", 2)])
async def test_a_hint_stands_right_in_a_file_as_people_save_it(tmp_path, encoding, codec, unit):
    path = tmp_path / "a model.py"
    text = "\ufeff\f\r\n" + MODEL.replace("    ", "\t").replace("\n", "\r\n")
    line = text.split("\r\n")[BROKEN_LINE]
    params = types.InlayHintParams(types.TextDocumentIdentifier(path.as_uri()), span(BROKEN_LINE, 0, 99))
    async with running(encoding) as editor:
        editor.open(path, text)
        [found] = await editor.shows(path, "shape-mismatch")
        assert found.range == span(BROKEN_LINE + 1, 9, 19)
        await until(lambda: editor.statuses[-1].state == "done")
        [hint] = await editor.text_document_inlay_hint_async(params)
        ends = [line.index(" = x"), len(line)]
        assert hint.position.character in [len(line[:end].encode(codec)) // unit for end in ends]
        assert hint.label.endswith(", 16]")
        assert editor.statuses[-1].message == "1 model checked, 0 not checked. 1 run failed"

        editor.edit(path, span(BROKEN_LINE, 2, 2), "# ")
        assert await editor.text_document_inlay_hint_async(params) in ([], ())


async def test_a_lens_sets_the_example(tmp_path):
    path = tmp_path / "model.py"
    async with running() as editor:
        editor.open(path, MODEL.replace("Net()(", "("))
        await until(lambda: editor.statuses and editor.statuses[-1].state == "done")
        lenses = await editor.text_document_code_lens_async(
            types.CodeLensParams(types.TextDocumentIdentifier(path.as_uri()))
        )
        assert [lens.command.command for lens in lenses] == ["", "", "forewarn.apply", "forewarn.chooseTargets"]
        assert lenses[0].command.title.startswith("Forewarn: 1 run finished")
        [change] = await editor.choose(lenses[2])
        assert change.edits[0].new_text.startswith("# forewarn: Net()(")


@pytest.mark.posix("a shell script")
async def test_each_folder_has_its_own_settings(tmp_path):
    typing, quiet, bare = (tmp_path / name / "model.py" for name in ("typing", "quiet", "bare"))
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    own = {typing: {"checkOnType": True}, quiet: {"ignore": ["shape-mismatch"]}, bare: {"defaultPython": str(python)}}
    async with running() as editor:
        editor.configure(targets=[], folders={path.parent.as_uri(): options for path, options in own.items()})
        for path in own:
            path.parent.mkdir()
            editor.open(path, MODEL)
        await editor.shows(typing, "shape-mismatch")
        await editor.shows(quiet)
        await until(lambda: editor.messages)
        [message] = editor.messages
        assert f"`{python}` has no torch" in message.message
        assert "`forewarn.python`" in message.message

        editor.edit(typing, span(7, 28, 30), "16")
        await editor.shows(typing)
