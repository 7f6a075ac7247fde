"""The project's own export calls: each is asked about, as it was made, and what it raises is an error."""

import pytest
import torch

from expectations import PRELUDE
from forewarn_probe.engine.export_requests import Site
from forewarn_probe.engine.model_states import ModelState
from forewarn_probe.protocol import Frame, Span
from forewarn_probe.targets.common import failures

pytestmark = pytest.mark.filterwarnings("ignore")

START = """\
import io
class Net(nn.Module):
    def __init__(self, kind=0):
        super().__init__()
        self.layer, self.kind = nn.Linear(4, 4), kind
    def forward(self, x):
        return torch.linalg.eigvalsh(x) if self.kind == 3 else self.layer(x).tril()
net, x = Net().eval(), torch.randn(4, 4)
def legacy(model, **options):
    torch.onnx.export(model, (x,), io.BytesIO(), dynamo=False, **options)
"""
FIRST_LINE = (PRELUDE + START).count("\n") + 1
CALLS = [
    "torch.export.export(net, (x,))",
    "torch.export.export(net, x)",
    "torch.export.export(net.forward, (x,))",
    "torch.export.export(net, (x,), constraints=[])",
    "torch.export.export(torch.jit.trace(net, x), (x,))",
    "torch.export.export(torch.export.export(net, (x,)).module(), (x,))",
    "torch.export.export(torch.ao.quantization.quantize_dynamic(net, {nn.Linear}), (x,))",
    "torch.jit.trace(net, x, check=False)",
    "torch.onnx.export(torch.export.export(net, (x,)))",
    "torch.onnx.export(net, x, io.BytesIO(), dynamo=False, example_outputs=x)",
    "torch.onnx.export(net, x, io.BytesIO(), dynamo=False, opset_version=99)",
    "torch.onnx.export(net, x, io.BytesIO(), dynamo=False, input_names=['x', 'weight'])",
    "torch.onnx.export(net, x, io.BytesIO(), dynamo=False, output_names=['a', 'b'])",
    "torch.onnx.export(net, x, io.BytesIO(), dynamo=False, input_names=['x'], dynamic_axes={'x': 0})",
]


def findings(project, text):
    project.defaults.pop("targets", None)
    project.write("model.py", START + text)
    outcome = project.outcome(ignore=["deprecated-api", "fragile-size"], timeout=300)
    assert outcome.verdicts
    return outcome.files[0].diagnostics


def test_a_call_is_an_error_where_torch_raises(project):
    expected, names = [], {}
    exec(PRELUDE + START, names)
    for line, call in enumerate(CALLS, FIRST_LINE):
        try:
            exec(call, names)
        except Exception as error:
            expected.append((line, "error", f"This call raises {type(error).__name__}"))
    assert 0 < len(expected) < len(CALLS)
    found = findings(project, "\n".join(CALLS))
    assert [(each.range.start.line, each.severity, each.message.partition(":")[0]) for each in found] == expected


@pytest.mark.parametrize(
    ("text", "op"),
    [
        ("".join(f"torch.onnx.export(Net({k}), x, 'a.onnx', dynamo=False)\n" for k in range(4)), "linalg_eigvalsh"),
        ("for kind in range(5):\n    legacy(Net(kind))", "linalg_eigvalsh"),
        ("for net.kind in (0, 3, 0):\n    legacy(net)", "linalg_eigvalsh"),
        ("for opset in (17, 11):\n    legacy(net, opset_version=opset)", "tril"),
    ],
)
def test_every_export_is_asked_about(project, text, op):
    assert [(each.severity, each.op) for each in findings(project, text)] == [("error", f"aten::{op}")]


@pytest.mark.parametrize(
    ("change", "codes"),
    [("net.kind, net.layer = 3, nn.Linear(7, 2)", []), ("net.double()", ["not-checked"])],
)
def test_a_later_change_to_the_model_is_no_fault_of_its_export(project, change, codes):
    assert [each.code for each in findings(project, f"legacy(net)\n{change}")] == codes


def test_a_refused_argument_goes_to_the_codes_own_handler(project):
    text = "try:\n    legacy(net, example_outputs=x)\nexcept TypeError:\n    legacy(Net(3))"
    assert [each.op for each in findings(project, text)] == ["aten::linalg_eigvalsh"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("These failed:\n  first:\n  a b\nmore", "These failed: first: a b"),
        ("Exception from src/model.cpp:758:\nNo input 'y'.\n", "No input 'y'."),
        ("It ends in:", "It ends in"),
    ],
)
def test_a_backends_message_is_not_cut_at_a_colon(text, message):
    assert failures.message(RuntimeError(text)) == message


def test_the_tracers_message_has_its_reason_and_no_made_up_values():
    with pytest.raises(RuntimeError) as raised:
        torch.jit.trace(lambda x: {"a": x, "b": 1}, torch.ones(2))
    message = failures.message(raised.value)
    assert "consistent type" in message
    assert "tensor(" not in message


def test_an_exception_from_the_probe_is_never_the_users():
    with pytest.raises(AttributeError) as raised:
        failures.call_for_user(Site([Frame(Span("model.py", 1), "<module>")]), ModelState, (None,), {})
    answer = failures.of_call(raised.value)
    assert not answer.refusals
    assert answer.doubt.kind == "internal"
