"""An open model follows its call sites in other files."""

from pathlib import Path

from lsp.client import running, span

NET = """\
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(12, 4)

    def forward(self, x):
        return self.fc(x)
"""
TRAIN = "import torch\nfrom net import Net\nNet()(torch.rand(2, 16))\n"


async def test_writing_a_call_site_checks_the_open_model_again(tmp_path: Path) -> None:
    net, train = tmp_path / "net.py", tmp_path / "train.py"
    async with running() as editor:
        editor.open(net, NET)
        await editor.shows(net)
        editor.write(train, TRAIN)
        await editor.shows(net, "shape-mismatch")
        editor.write(train, TRAIN.replace("16", "12") + "\n")
        await editor.shows(net)
        editor.open(train, TRAIN)
        await editor.shows(net, "shape-mismatch")
        editor.edit(train, span(2, 20, 22), "12")
        editor.save(train)
        await editor.shows(net)
