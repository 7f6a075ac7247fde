"""A real trace judges each program: it is frozen if it disagrees with the model on some other input."""

import textwrap
import warnings

import pytest
import torch

pytestmark = pytest.mark.usefixtures("torchscript")

TRACE = {"targets": ["jit-trace"]}
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 3, 1)
        self.more = nn.ModuleList([nn.Tanh(), nn.InstanceNorm1d(3), nn.Upsample(scale_factor=2)])

    def forward(self, x):
        x = self.conv(x)
{}
"""


def really_freezes(path):
    variables = {"__name__": "model"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        exec(compile(path.read_text(), path, "exec"), variables)
        torch.manual_seed(0)
        model = variables["Net"]()
        torch.nn.init.ones_(model.conv.weight)
        traced = torch.jit.trace(model, torch.rand(2, 3, 4) + 1)
        for other in (-torch.rand(2, 3, 4) - 1, torch.rand(5, 3, 9)):
            expected, got = model(other), traced(other)
            if expected.shape != got.shape or not torch.allclose(expected, got, atol=1e-5):
                return True
    return False


# The end of `forward`, and the expression that is frozen.
BODIES = {
    "a branch on a value": ("if x.sum() > 0:\n    x = x * 2\nreturn x", "x.sum() > 0"),
    "item": ("return x / x.max().item()", "x.max().item()"),
    "float": ("return x * float(x.mean())", "float(x.mean())"),
    "tolist": ("return x * sum(x[0, 0].tolist())", "x[0, 0].tolist()"),
    "numpy": ("return x * float(x.detach().numpy().sum())", "x.detach().numpy()"),
    "len": ("return x / len(x)", "len(x)"),
    "int of a size": ("return x / int(x.size(2))", "int(x.size(2))"),
    "a threshold on a size": ("return x * 2 if x.size(2) > 8 else x", "x.size(2) > 8"),
    "a counted loop": ("for t in range(x.size(2)):\n    x = x + 1\nreturn x", "range(x.size(2))"),
    "a loop over channels": ("return sum(x[:, c] for c in range(x.size(1)))", None),
    "a check on channels": ("if x.size(1) == 3:\n    x = x * 2\nreturn x", None),
    "sizes that always agree": ("y = x.relu()\nif y.shape != x.shape:\n    y = y[:1]\nreturn x + y", None),
    "traced sizes": ("b, c, t = x.shape\nreturn x.view(b, c * t)[:, :t] + torch.zeros(b, t) + torch.arange(t)", None),
    "an assertion": ("assert x.isfinite().all() and x.size(0) > 1\nreturn x", None),
    "a guard": ("if x.isnan().any():\n    raise ValueError(len(x))\nreturn x", None),
    "a message": ("print(x.mean().item())\nreturn x", None),
    "torch's own layers": ("for layer in self.more:\n    x = layer(x)\nreturn x", None),
    "weights": ("return x * len(self.conv.weight) * int(self.conv.weight.size(0)) * self.conv.bias[0].item()", None),
}  # fmt: skip


@pytest.mark.parametrize(("body", "frozen"), BODIES.values(), ids=BODIES)
def test_it_agrees_with_a_real_trace(project, body, frozen):
    path = project.write("model.py", NET.format(textwrap.indent(body, " " * 8)) + "Net()(torch.rand(2, 3, 4))")
    assert really_freezes(path) == bool(frozen)
    lines = path.read_text().split("\n")
    found = [
        (each.code, each.severity, lines[start.line - 1][start.column - 1 : each.range.end.column - 1])
        for each in project.outcome(**TRACE).files[0].diagnostics
        for start in [each.range.start]
    ]
    assert found == ([("trace-frozen", "warning", frozen)] if frozen else [])


def test_a_loop_over_a_tensor(project):
    project.check(
        """
        class Net(nn.Module):
            def forward(self, x):
                rows = []
                for row in x:
                    #      ^ trace-frozen: The trace unrolls the loop over `x` to the example's count, whatever the sizes of later inputs
                    rows.append(row * 2)
                return torch.stack(rows)

        torch.jit.trace(Net(), torch.rand(3, 2))
        """
    )


def test_scripted_code_keeps_its_branches(project):
    project.check(
        """
        @torch.jit.script
        def flip(x):
            return x if x.sum() > 0 else -x

        class Net(nn.Module):
            def forward(self, x):
                return flip(x)

        torch.jit.trace(Net(), torch.rand(3))
        """
    )


CALLS = {
    "a dict": ("{'y': x}", "torch.rand(2)", False),
    "a dict that is allowed": ("{'y': x}", "torch.rand(2), strict=False", True),
    "a list": ("[x, x]", "torch.rand(2)", True),
    "a number as input": ("x * by", "(torch.rand(2), 3)", False),
    "a dict as input": ("x['a']", "({'a': torch.rand(2)},)", True),
}


@pytest.mark.parametrize(("result", "arguments", "works"), CALLS.values(), ids=CALLS)
def test_the_call_fails_as_it_really_would(project, result, arguments, works):
    text = f"class Net(nn.Module):\n    def forward(self, x, by=1):\n        return {result}\n"
    path = project.write("model.py", f"{text}torch.jit.trace(Net(), {arguments})")
    with warnings.catch_warnings(action="ignore"):
        try:
            exec(path.read_text(), {"__name__": "model"})
        except RuntimeError:
            assert not works
        else:
            assert works
    assert [each.code for each in project.outcome().files[0].diagnostics] == ([] if works else ["capture-failed"])
