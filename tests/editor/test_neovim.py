"""Real Neovim, set up with the very lines that the manual gives."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NEOVIM = ROOT / ".tools/nvim/bin/nvim"
MODEL = """\
import torch
from torch import nn


# forewarn: Net()(torch.randn(2, 4, 2, 2))
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.größe = nn.Linear(12, 4)

    def forward(self, x):
        flat = x.flatten(1)
        return "😀", self.größe(flat)
"""


@pytest.mark.skipif(not NEOVIM.exists() and os.environ.get("CI") != "true", reason="run tests/editor/install")
def test_squiggle_hint_hover_and_quick_fix(tmp_path):
    manual = (ROOT / "docs/editors.md").read_text(encoding="utf-8")
    (tmp_path / "init.lua").write_text(re.search(r"```lua\n(.*?)```", manual, re.DOTALL)[1])
    model = tmp_path / "model.py"
    model.write_text(MODEL, encoding="utf-8")
    homes = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    env = os.environ | homes | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])}
    script = Path(__file__).with_name("neovim.lua")
    command = [NEOVIM, "--headless", "-n", "-i", "NONE", "-u", tmp_path / "init.lua", "-l", script, model]

    seen = json.loads(subprocess.run(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)

    assert seen["squiggle"] == ["shape-mismatch", "self.größe(flat)"]
    assert seen["hints"] == ["[B, 16]"]
    assert "expects 12 features but gets 16" in seen["hover"]
    assert model.read_text(encoding="utf-8") == MODEL.replace("12", "16")
