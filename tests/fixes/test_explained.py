"""No size is changed unasked where something in the program explains it, and the other reading comes first."""

import textwrap

import numpy as np
import pytest
import torch

from expectations import PRELUDE
from forewarn.fixes.editing import apply

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.fc = nn.Linear(289, 2)
        {layers}
    def forward(self, x):
{forward}
Net()({example})
"""
PLAIN = "return self.fc(self.conv(x).flatten(1))"


def net(forward=PLAIN, layers="", example="torch.rand(2, 3, 8, 8)", size="289"):
    text = NET.format(forward=textwrap.indent(forward, " " * 8), layers=layers, example=example)
    return text.replace("289", size)


def finding(project, text):
    project.write("model.py", text)
    [found] = project.outcome(targets=[]).files[0].diagnostics
    return found


SIZES = {
    "nothing explains it": (net(), True),
    "a layer is never called": (net(layers="self.pool = nn.MaxPool2d(2)"), False),
    "a value is never used": (net("y = x.relu()\n" + PLAIN), False),
    "a value is overwritten": (net("y = x.relu()\ny = x.tanh()\n" + PLAIN + " + y.sum()"), False),
    "a value is read in the next iteration": (net("y = x\nfor _ in range(2):\n    x = x + y\n    y = x.relu()\n" + PLAIN), True),
    "a result is dropped": (net("x.relu()\n" + PLAIN), False),
    "another tensor has that width": (net("y = x.new_ones(1, 1, 289)\n" + PLAIN + " + y.sum()"), False),
    "an expression": (net(size="17 * 17"), False),
    "a name": ("WIDTH = 289\n" + net(size="WIDTH"), False),
    "the same channels in another map": (net(size="200"), False),
    "the same in a view": (net("return self.fc(self.conv(x).view(-1, 200))", size="200"), False),
    "a square image of another size": (net("return self.fc(x.flatten(1))", example="torch.rand(2, 3, 8, 12)", size="300").replace("self.conv = ", ""), False),
    "a layer that is reached without its name": (net(PLAIN + " + getattr(self, 'bias')(x).sum()", "self.bias = nn.ReLU()"), True),
    "a file that may be stale": (net(example="torch.from_numpy(np.load('images.npy'))"), False),
    "a file that sets no size": ("np.load('images.npy')\n" + net(), True),
}  # fmt: skip


@pytest.mark.parametrize(("text", "safe"), SIZES.values(), ids=SIZES)
def test_a_size_is_safe_to_change_only_if_nothing_explains_it(project, text, safe):
    np.save(project.folder / "images.npy", np.ones((2, 3, 8, 8), "f"))
    fixes = finding(project, text).fixes
    assert any("288" in fix.title for fix in fixes)
    assert any(fix.safe for fix in fixes) == safe


CODER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc, self.code, self.dec = nn.Linear(7, 30), nn.Linear(30, 4), nn.Linear(4, 7)
    def forward(self, x):
        h = self.enc(x)
        z = self.code(h)
        z = self.dec(z)
        z = z.repeat(1, 2)
        return z.view(2, 14, 1, 1).repeat(1, 1, 5, 3).transpose(1, 2).reshape(2, 5, 42)
result = Net()(torch.randn(2, 7))
"""
SLIPS = {
    "a wrong variable": ("self.code(h)", "self.code(x)"),
    "a dropped call": ("self.code(h)", "h"),
    "swapped statements": ("z = self.dec(z)\n        z = z.repeat(1, 2)", "z = z.repeat(1, 2)\n        z = self.dec(z)"),
    "a wrong transpose": ("transpose(1, 2).reshape", "transpose(2, 3).view"),
}  # fmt: skip


def result_of(text):
    torch.manual_seed(0)
    exec(text, names := {})
    return names["result"]


@pytest.mark.parametrize(("right", "wrong"), SLIPS.values(), ids=SLIPS)
def test_the_other_reading_comes_first_and_no_fix_is_safe(project, right, wrong):
    found = finding(project, CODER.replace(right, wrong))
    fixed = apply(project.texts["model.py"], found.fixes[0].edits)
    assert torch.equal(result_of(fixed), result_of(PRELUDE + CODER))
    assert not any(fix.safe for fix in found.fixes)


def test_a_script_is_offered_its_unused_variable(project):
    found = finding(project, "a = torch.ones(2, 3)\nboth = torch.cat([a, a], 1)\nnn.Linear(6, 1)(a)")
    assert found.fixes[0].title == "Change `a` to `both`"
    assert "`both` is never used" in found.hint


@pytest.mark.parametrize(("first", "blamed"), [("", {3}), ("model(torch.rand(2, 1, 6, 6))", set())])
def test_a_layer_that_an_earlier_call_got_through_is_no_cause(project, first, blamed):
    layers = "conv = nn.Conv2d(1, 2, 3)\nfc = nn.Linear(32, 2)\nmodel = nn.Sequential(conv, nn.Flatten(), fc)"
    found = finding(project, f"{layers}\n{first}\nx = torch.rand(2, 1, 10, 10)\nmodel(x)")
    causes = {each.range.start.line for each in found.related if each.role == "cause"}
    assert causes
    assert causes & {2, 3} == blamed
