"""The ONNX targets leave plain batch norms out of a capture. That must change no verdict."""

import io

import onnxruntime
import pytest
import torch
from torch import nn

from expectations import sampled
from forewarn_probe.engine.calls import Example
from forewarn_probe.targets.common import abridging, plain_norms

pytestmark = pytest.mark.filterwarnings("ignore")

PROGRAM = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm1d(4) for _ in range(11))
    def forward(self, x):
        for norm in self.norms[:-1]:
            x = norm(x)
        norm = self.norms[-1]
        return {result}

model, x = Net().eval(), torch.rand(2, 4, 4)
model(x)
"""
RESULTS = [
    "norm(x).cummax(1)[0]",
    "norm(x).relu_()",
    "norm(input=x)",
    "norm(x) * norm.running_var",
    "norm(x.transpose(1, 2)).view(2, 16)",
    "norm(x.transpose(1, 2)).transpose(1, 2).reshape(2, 16)",
    "norm(x.bfloat16())",
    "norm.train()(x)",
]


def loads(model, x, **options):
    """Whether the real exporter converts it, and ONNX Runtime takes the result."""
    try:
        exported = torch.onnx.export(model, (x,), file := None if options["dynamo"] else io.BytesIO(), **options)
    except Exception:
        return False, False
    try:
        onnxruntime.InferenceSession(file.getvalue() if file else exported.model_proto.SerializeToString())
    except Exception:
        return True, False
    return True, True


@pytest.mark.parametrize("result", sampled(RESULTS, len(RESULTS)))
def test_the_verdict_is_the_real_backends(project, result):
    text, made = PROGRAM.format(result=result), {}
    exec(text, made)
    converts, runs = loads(made["model"].eval(), made["x"], dynamo=True)
    legacy, _ = loads(made["model"].eval(), made["x"], dynamo=False)
    project.write("model.py", text)
    real = {"onnx": converts, "onnx-legacy": legacy, "onnxruntime": runs}
    outcome = project.outcome(targets=list(real), timeout=300)
    errors = [each for each in outcome.files[0].diagnostics if each.severity == "error"]
    assert {target for each in errors for target in each.targets} == {target for target in real if not real[target]}
    passed = {each.target for each in outcome.summaries if each.answer == "passes"}
    assert passed == {target for target in real if real[target]}


@pytest.mark.parametrize("dynamo, opset", [(False, 7), (False, 13), (False, 20), (True, 18), (True, 23)])
def test_a_plain_norm_converts_and_loads(dynamo, opset):
    layers = [nn.BatchNorm3d(2), nn.Flatten(3), nn.BatchNorm2d(2), nn.Flatten(2), nn.BatchNorm1d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.BatchNorm1d(16)).eval()
    assert sum(map(plain_norms.is_plain, model)) == 4
    assert loads(model, torch.rand(2, 2, 2, 2, 2), dynamo=dynamo, opset_version=opset) == (True, True)


def test_only_plain_norms_are_left_out():
    unusual = [nn.BatchNorm1d(4, affine=False), nn.BatchNorm1d(4, track_running_stats=False), nn.BatchNorm1d(4)]
    model, x = nn.Sequential(*(nn.BatchNorm1d(4) for _ in range(11)), *unusual).eval(), torch.rand(2, 4)
    unusual[-1].train()
    example = Example("", model, (x,), {}, "call-site", set(), [])
    program = abridging.attempt(example, lambda: torch.export.export(model, (x,)))
    assert str(program.graph).count("aten.batch_norm") == len(unusual)
