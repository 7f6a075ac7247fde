"""The ONNX targets capture one of a run of equal blocks. That must change neither a verdict nor a count."""

import pytest
import torch
from torch import nn

from forewarn_probe.engine.calls import Example
from forewarn_probe.targets.common import abridging

TARGETS = ["onnx", "onnx-legacy"]
PROGRAM = """
seen = []
class Block(nn.Module):
    def __init__(self, at):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        {setting}
    def forward(self, x):
        {body}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block(at) for at in range(12))
    def forward(self, x):
        seen.clear()
        {calls}
Net()(torch.rand(2, 4))
"""
CHAIN = "for block in self.blocks: x = block(x)\n        return x"
REFUSED = "self.fc(x).cummax(1)[0]"
# A block's setting, its body, how the blocks are called, and how often the refused op is reached.
PROGRAMS = {
    "in every block": ("pass", f"return {REFUSED}", CHAIN, 12),
    "by a setting": ("self.late = at > 9", f"return {REFUSED} if self.late else self.fc(x).neg().neg()", CHAIN, 2),
    "by a global": ("pass", f"seen.append(1); return {REFUSED} if len(seen) == 4 else self.fc(x)", CHAIN, 1),
    "side by side, with one result used": ("pass", f"return {REFUSED}", "return [b(x) for b in self.blocks][-1]", 1),
    "a weight read from outside": (
        "pass",
        "return self.fc(x)",
        "for block in self.blocks: x = block(x)\n        return (x @ self.blocks[7].fc.weight).cummax(1)[0]",
        1,
    ),
    "kept in a list": (
        "pass",
        "seen.append(x); return self.fc(x)",
        "for block in self.blocks: x = block(x)\n        return seen[4].cummax(1)[0]",
        1,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_refused_op_is_found_as_often_as_it_is_reached(project, name):
    setting, body, calls, count = PROGRAMS[name]
    project.write("model.py", PROGRAM.format(setting=setting, body=body, calls=calls))
    found = project.outcome(targets=TARGETS, timeout=300).files[0].diagnostics
    assert [(each.op, each.count, each.targets) for each in found] == [("aten::cummax", count, TARGETS)]


def test_equal_blocks_are_captured_once():
    blocks = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(12)))
    x = torch.rand(2, 4, requires_grad=True)
    example = Example("", blocks, (x,), {}, "call-site", set(), [])
    program = abridging.attempt(example, lambda: torch.export.export(blocks, (x,)))
    assert (str(program.graph).count("aten.linear"), len(program.state_dict)) == (1, 2)
    assert str(torch.export.export(blocks, (x,)).graph).count("aten.linear") == 12
