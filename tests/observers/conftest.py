import textwrap

import pytest
import torch

from expectations import PRELUDE
from forewarn.fixes import editing

SCRIPT = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.drop, self.head = nn.Linear(6, 10), nn.Dropout(), nn.Linear(10, 3)
{init}
    def forward(self, x):
{forward}
data = torch.utils.data.TensorDataset(torch.randn(48, {shape}), torch.randint(3, (48,)))
loader, model, kept = torch.utils.data.DataLoader(data, 4), Net(), []
optimizer = torch.optim.SGD({weights}, 0.1)
{before}
for epoch in range(2):
{epoch}
    for at, (x, y) in enumerate(loader):
{zero}
        loss = {loss}
{step}
{after}
"""
PARTS = {
    "init": (8, ""), "forward": (8, "return self.head(self.drop(self.body(x)))"), "shape": (0, "6"), "before": (0, ""),
    "weights": (0, "model.parameters()"), "epoch": (4, ""), "zero": (8, "optimizer.zero_grad()"), "after": (4, ""),
    "loss": (0, "F.cross_entropy(model(x), y)"), "step": (8, "loss.backward()\noptimizer.step()"),
}  # fmt: skip


class Training:
    """A training script of which some parts are changed."""

    def __init__(self, project):
        self.project = project

    def write(self, parts):
        filled = {name: textwrap.indent(parts.get(name, usual), " " * depth) for name, (depth, usual) in PARTS.items()}
        self.text = PRELUDE + SCRIPT.format(**filled).removeprefix("\n")
        self.project.write("train.py", SCRIPT.format(**filled))

    def findings(self):
        self.outcome = self.project.outcome("train.py", targets=[])
        return self.outcome.files[0].diagnostics

    def run(self, text=None):
        """Its variables after a real run."""
        torch.manual_seed(0)
        exec(text or self.text, names := {})
        return names

    def check(self, code, parts, has_the_fault):
        """Real torch has the fault, and no longer with the first fix."""
        self.write(parts)
        [found] = self.findings()
        assert (found.code, found.severity) == (code, "warning")
        assert has_the_fault(self, self.text)
        assert bool(found.fixes) == parts.get("fix", True)
        for fix in found.fixes[:1]:
            assert not fix.safe
            assert not has_the_fault(self, editing.apply(self.text, fix.edits))

    def check_innocent(self, parts):
        self.write(parts)
        self.run()
        assert self.findings() == []
        assert self.outcome.files[0].runs[0].status == "finished"


@pytest.fixture
def training(project):
    return Training(project)
