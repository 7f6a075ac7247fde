"""Every set-up gives the same answers. Without fork each run starts an interpreter, so the programs are few."""

import os
import subprocess

import pytest

from expectations import statuses
from forewarn.ide.hints import hints
from forewarn.runner.interpreter import torch_version


@pytest.fixture
def torch_release(project):
    return torch_version(os.environ["FOREWARN_PYTHON"])


@pytest.fixture
def python_release(project):
    command = [os.environ["FOREWARN_PYTHON"], "-c", "import sys; print(sys.version_info.minor)"]
    return 3, int(subprocess.check_output(command))


def test_a_wrong_size_has_its_place_its_cause_and_a_fix(project):
    report = project.check(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.größe, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(12, 4)
                #                                                   ^^ cause

            def forward(self, x):
                return F.relu(self.fc(self.größe(x).flatten(1))) + 1
                #             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ shape-mismatch: `self.fc` expects 12 features but gets 16 (4 × 2 × 2)

        Net()(torch.rand(2, 3, 4, 4))
        """,
        targets=[],
    )
    [found] = report.diagnostics
    assert [edit.text for edit in found.fixes[0].edits] == ["16"]
    assert found.related[-1].message == "`Net.forward` is called here"


def test_an_innocent_model_is_checked_without_an_example_and_has_hints(project):
    path = project.write(
        "model.py",
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.heads = nn.ModuleList(nn.Linear(4096, 4096) for _ in range(2))
                self.norm = nn.LayerNorm(8192)

            def forward(self, x):
                both = torch.cat([head(x) for head in self.heads], -1)
                return (
                    self.norm(both)
                    .mean(0)
                )
        """,
    )
    *_, outcome = project.session.check(path, project.settings(targets=[]), shape_hints=True)
    assert not outcome.files[0].diagnostics
    assert statuses(outcome.files[0]) == {"Net": ("checked", "inferred")}
    labels = [hint.label.removesuffix(" (guessed)") for hint in hints(path, outcome)]
    assert labels[-1] == "[T, 8192]"
    assert "[B, T, 8192]" in labels


def test_an_exporter_names_the_call_that_it_refuses(project):
    project.check("""
        class Net(nn.Module):
            def forward(self, x):
                return x.relu().lgamma() + 1
                #      ^^^^^^^^^^^^^^^^^ unsupported-op

        torch.onnx.export(Net(), (torch.rand(4),), "net.onnx", dynamo=False)
    """)


@pytest.mark.needs_another_interpreter
def test_a_fault_of_each_other_family(project):
    project.check(
        """
        class Unpacks(nn.Module):
            def forward(self, x):
                if True: batch, width = x.shape
                #        ^^^^^^^^^^^^ shape-mismatch

        class Lacks(nn.Module):
            def forward(self, x):
                return self.head(x)
                #      ^^^^^^^^^ model-error

        class Narrow(nn.Module):
            def __init__(self, width=1):
                super().__init__()

            def forward(self, x):
                return x

        Unpacks()(torch.rand(2, 3, 4))
        Lacks()(torch.rand(2))
        Narrow()(torch.rand(2))
        net = Narrow(depth=3)
        #     ^^^^^^^^^^^^^^^ model-error
        on_gpu = nn.Sequential(nn.Linear(4, 4)).cuda()
        out = on_gpu(torch.rand(2, 4))
        #     ^^^^^^^^^^^^^^^^^^^^^^^^ device-mismatch
        score = nn.Sequential(nn.Linear(4, 1))
        loss = ((score(torch.rand(7, 4)) - torch.rand(7)) ** 2).mean()
        #        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ silent-broadcast
        gate = score(torch.rand(2, 4)).sigmoid()
        doubled = gate.mul_(2)
        #         ^^^^^^^^^^^^ backward-error
        doubled.sum().backward()
        """,
        targets=[],
    )


@pytest.mark.needs_another_interpreter
def test_a_branch_op_is_no_error(project):
    body = "return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))"
    project.write("model.py", f"class Net(nn.Module):\n    def forward(self, x):\n        {body}\nNet()(torch.ones(3))")
    report = project.outcome(targets=[]).files[0]
    assert all(each.code == "not-checked" and "needs a newer torch" in each.message for each in report.diagnostics)
    assert [each.status == "checked" for each in report.models] == [not report.diagnostics]


# For each target: a line that it refuses, the finding, and the releases of torch that can be asked.
TARGETS = {
    "jit-script": ("return x * np.sqrt(2)", "script-error", (2, 4), (2, 15)),
    "jit-trace": ("return x * x.sum().item()", "trace-frozen", (2, 4), (2, 15)),
    "export": ("return x if x.max() > 1 else -x", "capture-failed", (2, 8), (9, 9)),
    "compile": ("print(x); return x + 1", "graph-break", (2, 13), (9, 9)),
    "onnx": ("return x.cummax(0)[0]", "unsupported-op", (2, 8), (9, 9)),
    "onnxruntime": ("return F.conv1d(x.double()[None], x.double()[None, None])", "missing-kernel", (2, 8), (9, 9)),
    "tvm": ("return x.lgamma()", "unsupported-op", (2, 8), (9, 9)),
    "xla": ("return x[: int(x.sum())]", "recompiles", (2, 4), (9, 9)),
}


@pytest.mark.needs_another_interpreter
@pytest.mark.parametrize("target", TARGETS)
def test_a_target_answers_or_names_the_torch_that_it_needs(project, torch_release, target):
    line, code, oldest, newest = TARGETS[target]
    project.write("model.py", f"class Net(nn.Module):\n    def forward(self, x):\n        {line}\nNet()(torch.ones(3))")
    [found] = project.outcome(targets=[target]).files[0].diagnostics
    if oldest <= torch_release <= newest:
        assert (found.code, found.range.start.line) == (code, 4)
    else:
        assert found.code == "target-unavailable"
        assert "needs torch {}.{} or ".format(*(oldest if torch_release < oldest else newest)) in found.message


@pytest.mark.needs_another_interpreter
def test_syntax_is_judged_by_the_users_python(project, python_release):
    project.write(
        "layers.py",
        """
        type Size = int

        class Net[T](nn.Module):
            def __init__(self, sizes: dict[str, Size]):
                super().__init__()
                self.name, self.fc = f"{sizes["in"]} wide", nn.Linear(sizes["in"], 2)

            def forward[U](self, x: U) -> U:
                return self.fc(x)
        """,
    )
    project.write("train.py", 'from layers import Net\ndef main[T]():\n    Net({"in": 3})(torch.rand(2, 4))\nmain()\n')
    found = project.outcome("layers.py", targets=[]).files[0].diagnostics[0]
    if python_release >= (3, 12):
        assert (found.code, found.range.start.line) == ("shape-mismatch", 10)
    else:
        assert (found.code, found.message) == ("model-error", "SyntaxError: invalid syntax")


@pytest.mark.needs_another_interpreter
def test_an_annotation_may_name_what_only_a_type_checker_sees(project, python_release):
    if python_release < (3, 14):
        pytest.skip("annotations are evaluated at once")
    report = project.check(
        """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from torch import Tensor

        class Net(nn.Module):
            width: int

            def __init__(self, width: int) -> None:
                super().__init__()
                self.fc = nn.Linear(width, 2)

            def forward(self, x: Tensor) -> Tensor:
                return self.fc(x)
        """,
        targets=[],
    )
    assert statuses(report) == {"Net": ("checked", "inferred")}
