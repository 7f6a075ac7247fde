"""Each fix that is offered makes the file run under real torch."""

import textwrap
from pathlib import Path

import pytest

from forewarn.fixes.editing import apply
from forewarn.project.settings import load_settings
from forewarn.runner.pool import ProbePool
from forewarn_probe.protocol import Fault


def net(layers, forward, example="torch.rand(2, 3, 8, 8)"):
    layers, forward = (textwrap.indent(part, " " * 8) for part in (layers, forward))
    return (
        f"class Net(nn.Module):\n    def __init__(self, hidden=16):\n        super().__init__()\n{layers}\n\n"
        f"    def forward(self, x):\n{forward}\n\nNet()({example})\n"
    )


CONV = "self.a = nn.Conv2d(3, hidden, 3)\n"
CHAIN = "return self.b(self.a(x))"
# The program, a piece of it after the first fix, and whether that fix is safe.
CASES = {
    "a flat size": (net(CONV + "self.b = nn.Linear(500, 2)  # kept", "return self.b(self.a(x).flatten(1))"), "nn.Linear(hidden * 6 * 6, 2)  # kept", True),
    "a size as an expression": (net(CONV + "self.b = nn.Conv2d(hidden, 2, 1)", "h = self.a(x)\nreturn self.b(torch.cat([h, h], 1))"), "nn.Conv2d(hidden * 2, 2, 1)", False),
    "both directions": (net("self.a = nn.GRU(8, hidden, bidirectional=True)\nself.b = nn.Linear(hidden, 2)", "return self.b(self.a(x[0])[0])"), "nn.Linear(hidden * 2, 2)", False),
    "two readings": (net("self.a = nn.Linear(8, 64)\nself.b = nn.Linear(32, 2)", CHAIN), "nn.Linear(64, 2)", False),
    "two readings with two outputs": (net("self.a = nn.Conv2d(3, hidden * 2, 1)\nself.b = nn.BatchNorm2d(hidden)", CHAIN), "nn.Conv2d(3, hidden, 1)", False),
    "swapped arguments": (net(CONV + "self.b = nn.Conv2d(5, hidden, 1)\nself.c = nn.BatchNorm2d(5)", "return self.c(self.b(self.a(x)))"), "nn.Conv2d(hidden, 5, 1)", True),
    "a missing flatten": (net(CONV + "self.b = nn.Linear(576, 2)", CHAIN), "self.b(self.a(x).flatten(1))", True),
    "a missing Flatten": (net("self.a = nn.Sequential(\n    nn.Conv2d(3, 4, 3),\n    nn.Linear(144, 2),\n)", "return self.a(x)"), "nn.Flatten(),\n            nn.Linear(144", True),
    "a missing permute": (net(CONV, "return self.a(x)", "torch.rand(2, 8, 8, 3)"), "self.a(x.permute(0, 3, 1, 2))", False),
    "a missing unsqueeze": (net("self.a = nn.BatchNorm2d(3)", "return self.a(x)", "torch.rand(3, 8, 8)"), "self.a(x.unsqueeze(0))", False),
    "a missing batch": (net(CONV + "self.b = nn.Linear(576, 2)", "return self.b(self.a(x).flatten(1))", "torch.rand(3, 8, 8)"), "", False),
    "view": (net("", "return x.mT.view(2, -1)"), "x.mT.reshape(2, -1)", True),
    "a fixed batch size": (net("", "return x.view(5, 192)"), "x.view(x.size(0), 192)", True),
    "a stale view": (net(CONV + "self.b = nn.Linear(500, 2)", "return self.b(self.a(x).view(-1, 500))"), "view(-1, 576)", True),
    "float64": (net(CONV, "return self.a(x)", "torch.from_numpy(np.ones((2, 3, 8, 8)))"), "8, 8))).float()", True),
    "float indices": (net("self.a = nn.Embedding(9, 2)", "return self.a(x + 1)"), ".long()", False),
    "padding": (net("self.a = nn.Conv2d(3, 3, 3)", "h = self.a(x)\nreturn h + x"), "nn.Conv2d(3, 3, 3, padding=1)", False),
    "resizing": (net("", "h = F.interpolate(F.max_pool2d(x, 2), scale_factor=2)\nreturn torch.cat([h, x], 1)", "torch.rand(2, 3, 9, 9)"), "size=x.shape[2:]", False),
    "heads": (net("self.a = nn.MultiheadAttention(8, 3)", "return self.a(x[0], x[0], x[0])"), "nn.MultiheadAttention(8, 4)", False),
}  # fmt: skip


@pytest.mark.parametrize(("text", "piece", "safe"), CASES.values(), ids=CASES)
def test_the_likeliest_fix_comes_first_and_all_run(project, text, piece, safe):
    text = project.write("model.py", text).read_text()
    [finding] = project.outcome().files[0].diagnostics
    assert piece in apply(text, finding.fixes[0].edits)
    assert [fix.safe for fix in finding.fixes] == [safe] + [False] * (len(finding.fixes) - 1)
    for fix in finding.fixes:
        assert fix.verified
        exec(apply(text, fix.edits), {})


def test_the_squiggle_does_not_wait_for_its_fixes(project):
    path = project.write("model.py", CASES["view"][0])
    first, *_, last = (each.files[0].diagnostics[0] for each in project.session.check(path, load_settings(path)))
    assert (first.fixes, len(last.fixes)) == ([], 1)
    assert first.related[0].role == "cause"


def test_where_no_edit_is_known_there_is_a_hint(project):
    project.write("model.py", net("", "return x.topk(99)"))
    [finding] = project.outcome().files[0].diagnostics
    assert finding.hint
    assert finding.fixes == []


def test_a_fix_for_an_inferred_example(project):
    project.write(
        "model.py", (Path(__file__).parents[2] / "examples" / "digits.py").read_text().partition("if __name__")[0]
    )
    [finding] = project.outcome().files[0].diagnostics
    assert finding.related[0].range.start.line == 14
    assert finding.message == "`self.fc1` expects 9126 features but gets a multiple of 64, whatever the input's size"
    assert [(fix.title, fix.safe) for fix in finding.fixes] == [("Change 9126 to 9216", False)]


def test_a_wrong_fix_is_given_up_at_its_first_fault(project, monkeypatch):
    runs, run = [], ProbePool.run

    def watched(*args):
        runs.append([])
        for message in run(*args):
            runs[-1].append(type(message))
            yield message

    monkeypatch.setattr(ProbePool, "run", watched)
    layers = "self.a = nn.Linear(8, 64)\nself.b = nn.Linear(32, 2)\nself.c = nn.Linear(64, 2)"
    project.write("model.py", net(layers, "h = self.a(x)\nreturn self.c(h) + self.b(h)"))
    (finding,) = project.outcome().files[0].diagnostics
    assert [fix.title for fix in finding.fixes] == ["Change 32 to 64"]
    # The second run is the search for slips.
    failed = [kinds for kinds in runs[2:] if Fault in kinds]
    assert failed
    assert all(kinds[-1] is Fault for kinds in failed)
