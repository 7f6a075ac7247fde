import subprocess
import sys

import pytest

MODEL = """\
import torch
from torch import nn
from sizes import WIDTH
nn.Sequential(nn.Linear(WIDTH, 2))(torch.rand(3, 4))
"""


@pytest.mark.posix("signals")
def test_each_change_is_checked(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "sizes.py").write_text("WIDTH = 5\n")
    command = [sys.executable, "-m", "forewarn_server", "check", "--watch", "--format", "concise", "."]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:

        def report():
            lines = []
            while "watching for changes" not in (line := process.stdout.readline()):
                assert line, lines
                lines.append(line)
            return lines

        try:
            finding, summary = report()
            assert finding.startswith("model.py:4:1: error[shape-mismatch] ") and summary.startswith(
                "1 error in 2 files"
            )
            for name, text, start in [
                ("sizes.py", "WIDTH = 4\n", "No findings in 2 files"),
                ("new.py", MODEL.replace("3, 4", "3, 6"), "new.py:4:1: error"),
                ("pyproject.toml", "[tool.forewarn]\nopset = 'x'\n", "forewarn: "),
                ("pyproject.toml", "[tool.forewarn]\nexclude = ['new.py']\n", "No findings in 2 files"),
            ]:
                (tmp_path / "draft").write_text(text)
                (tmp_path / "draft").replace(tmp_path / name)
                assert report()[0].startswith(start)
        finally:
            process.terminate()  # A job in the background does not hear Ctrl-C.
    assert process.returncode == 130
