import contextlib
import runpy
import shutil
import sys
import textwrap
import traceback

import pytest

SET_UP = """
import os
from torch.utils.data import DataLoader, TensorDataset
data = TensorDataset(torch.randn({rows}, 20), torch.randint(4, ({rows},)))
loader = DataLoader(data, batch_size=8)
model = nn.Sequential(nn.Linear(20, 8), nn.ReLU(), nn.Linear(8, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def step(x=data.tensors[0][:8], y=data.tensors[1][:8]):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss
"""


class Script:
    """A training script. The line that must get an error ends in `# !`."""

    def __init__(self, project, scratch):
        self.project = project
        self.scratch = scratch

    def check(self, body, rows=1003, set_up=SET_UP, **overrides):
        self.project.write("train.py", set_up.format(rows=rows) + textwrap.dedent(body))
        before = self.files()
        report = self.project.outcome("train.py", targets=[], **overrides).files[0]
        assert self.files() == before
        return report

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.project.folder.rglob("*")}

    def errors(self, report):
        return [each.range.start.line for each in report.diagnostics if each.severity == "error"]

    def marked(self):
        lines = self.project.texts["train.py"].split("\n")
        return [number for number, line in enumerate(lines, 1) if line.endswith("# !")]

    def fails_at(self):
        """The line at which a real run raises, in a copy of the folder."""
        copy = self.scratch / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.project.folder, copy)
        with contextlib.chdir(copy), pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["train.py"])
            try:
                runpy.run_path("train.py", run_name="__main__")
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                return [[frame.lineno for frame in frames if frame.filename == "train.py"][-1]]
        return []


@pytest.fixture
def script(project, tmp_path_factory):
    return Script(project, tmp_path_factory.mktemp("real"))
