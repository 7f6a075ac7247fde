"""Core ML, ExecuTorch and OpenVINO, against their real conversions. `benchmarks/devices.py` has the long sweep."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from expectations import PRELUDE, sampled
from forewarn.fixes.verify import edited
from forewarn.project.files import Files

PYTHON = Path(sys.prefix, "devices", "Scripts/python.exe" if sys.platform == "win32" else "bin/python")
FIRST_LINE = 5
OPS = [
    "x.relu().cumsum(1)",
    "F.max_pool2d(x, 2)",
    "F.max_pool2d(x, 2, 2)",
    "x.cummax(1)[0].erfinv()",
    "x.argsort(1)",
    "torch.fft.rfft(x).abs()",
    "x.masked_select(x > 0.5)",
    "F.normalize(x, dim=1)",
    "x.view(2, 2, 2, 2, 2, 4).permute(0, 1, 3, 2, 5, 4).reshape(2, -1)",
    "x.view(2, 2, 2, 2, 2, 4).relu().permute(0, 1, 3, 2, 5, 4).reshape(2, -1)",
    "x.mode(1)[0]",
]


def model_of(*ops, then="model(*inputs)"):
    lines = "".join(f"            {op},\n" for op in ops)
    return (
        f"class Net(nn.Module):\n    def forward(self, x):\n        return (\n{lines}        )\n"
        f"model, inputs = Net().eval(), (torch.rand(2, 4, 4, 4),)\n{then}\n"
    )


@pytest.fixture
def devices(project):
    if not PYTHON.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run scripts/test.py once to install the converters")
    project.defaults = {"python": str(PYTHON), "ignore": ["fragile-size", "deprecated-api"]}
    return project


def check(project, text, **settings):
    project.write("model.py", text)
    before = sorted(project.folder.rglob("*"))
    [file] = project.outcome("model.py", timeout=300, **settings).files
    assert sorted(project.folder.rglob("*")) == before
    return file


def fixed(fix):
    [text] = edited(fix.edits, Files({})).values()
    return text


@pytest.mark.parametrize(
    ("target", "route"), [("coreml", "export"), ("executorch", "export"), ("openvino", "jit-trace")]
)
@pytest.mark.parametrize("ops", sampled([["x.relu()", "x.cummax(1)[0]", "x.mode(1)[0]"], OPS], 2))
def test_one_check_lists_what_the_real_converter_refuses(devices, target, route, ops):
    """Each op that is refused must fail alone, and all the others must convert together."""
    devices.write("model.py", model_of(*ops))
    found = devices.verdicts(targets=[target])
    assert {(each.code, each.severity, *each.targets) for each in found} == {("unsupported-op", "error", target)}
    refused = sorted({ops[each.range.start.line - FIRST_LINE] for each in found})
    groups = [*([op] for op in refused), [op for op in ops if op not in refused]]
    paths = [devices.write(f"real{at}.py", model_of(*group)) for at, group in enumerate(groups)]
    command = [PYTHON, Path(__file__).with_name("real_devices.py"), target, route, *paths]
    errors = [json.loads(line)[1] for line in subprocess.check_output(command, text=True).splitlines()]
    assert list(map(bool, errors)) == [True] * len(refused) + [False], errors
    assert len(refused) >= 2


COREML = "import coremltools as ct\n{}.save('net.mlpackage')"
OPENVINO = "import openvino as ov\nov.save_model(ov.convert_model(model, example_input=inputs{}), 'net.xml')"
EXECUTORCH = """\
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
edge = to_edge_transform_and_lower(torch.export.export(model, inputs), partitioner=[{}])
with open("net.pte", "wb") as file:
    file.write(edge.to_executorch().buffer)
"""


def test_core_ml_follows_the_route_and_offers_the_other(devices):
    call = COREML.format("ct.convert(torch.export.export(model, inputs).run_decompositions({}))")
    [found] = check(devices, model_of("F.max_pool2d(x, 2)", then=call)).diagnostics
    assert found.message.startswith("Core ML cannot convert `max_pool2d`")
    assert [fix.title for fix in found.fixes] == ["Give the stride", "Convert from a trace"]
    assert "F.max_pool2d(x, 2, stride=2)" in fixed(found.fixes[0])
    traced = fixed(found.fixes[1])
    assert "ct.convert(torch.jit.trace(model, inputs), inputs=[ct.TensorType(shape=x.shape) for x in inputs])" in traced


@pytest.mark.parametrize(("size", "refused"), [("4", False), ("ct.RangeDim(4, 64)", True)])
def test_core_ml_follows_dynamic_sizes(devices, size, refused):
    call = f"ct.convert(torch.jit.trace(model, inputs), inputs=[ct.TensorType(shape=(2, 4, {size}, 4))])"
    file = check(devices, model_of("F.adaptive_avg_pool2d(x, 2)", then=COREML.format(call)))
    assert [each.op for each in file.diagnostics] == ["aten::adaptive_avg_pool2d"] * refused


def test_a_conversion_of_the_projects_own_is_a_doubt(devices):
    own = "from coremltools.converters.mil import register_torch_op\n@register_torch_op\ndef lgamma(context, node): ..."
    file = check(devices, model_of("x.lgamma()", then=f"model(*inputs)\n{own}"), targets=["coreml"])
    assert {each.code for each in file.diagnostics} == {"not-checked"}
    assert any("own conversion of lgamma" in each.message for each in file.diagnostics)


def test_executorch_follows_the_partitioner_and_mends_results(devices):
    file = check(devices, model_of("F.max_pool2d(x, 2)", "x.topk(2)", then=EXECUTORCH.format("XnnpackPartitioner()")))
    assert [[fix.title for fix in each.fixes] for each in file.diagnostics] == [
        ["Give the stride"],
        ["Return a plain tuple"],
    ]
    assert not check(devices, model_of("F.max_pool2d(x, 2)", then=EXECUTORCH.format(""))).diagnostics


def test_xnnpacks_share_counts_every_block(devices):
    text = """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = nn.Conv2d(4, 4, 1)
            def forward(self, x):
                return self.conv(x).relu().cumsum(1)
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.Sequential(*(Block() for _ in range(12)))
            def forward(self, x):
                return self.blocks(x)
        Net()(torch.rand(2, 4, 4, 4))
    """
    [share] = [each for model in check(devices, text, targets=["executorch"]).models for each in model.coverage]
    assert (share.ops, share.taken, share.pieces) == (36, 24, 24)


def test_openvino_follows_the_route_and_sends_no_telemetry(devices):
    devices.write("openvino_telemetry.py", "raise SystemExit('imported')")
    op = "x + torch.randn_like(x)"
    assert not check(devices, model_of(op, then=OPENVINO.format(", input=[-1, 4, 4, 4]"))).diagnostics
    [found] = check(devices, model_of(op, then=OPENVINO.format(", dynamo=True"))).diagnostics
    assert (found.targets, found.op) == (["openvino"], "aten::randn_like")
    assert "dynamo=False" in fixed(found.fixes[0])


TRACED = "ct.convert(torch.jit.trace(model, inputs), inputs=[ct.TensorType(shape=({}, 4, 4, 4))]{})"
PROGRAM = "torch.export.export(model, inputs)"
IMPORTS = {
    "coreml": "import coremltools as ct",
    "executorch": "from executorch import exir\n"
    "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner\n"
    "from executorch.backends.xnnpack.utils import configs",
    "openvino": "import openvino as ov",
}
CALLS = {
    "coreml": [
        f"ct.convert({PROGRAM})",
        "ct.convert(model)",
        TRACED.format(2, "") + ".save('net.mlmodel')",
        TRACED.format(2, ", convert_to='neuralnetwork'") + ".save('net.mlmodel')",
        TRACED.format("ct.RangeDim()", ""),
        TRACED.format(2, ", precision=16"),
        "ct.convert(torch.jit.trace(model, inputs), 'pytorch', [ct.TensorType(shape=(2, 4, 4, 4))], None, None)",
        "ct.convert(torch.jit.trace(model, inputs), inputs=[ct.TensorType(size=4)])",
    ],
    "executorch": [
        "exir.to_edge(model)",
        f"exir.to_edge({PROGRAM}, config=None)",
        f"exir.to_edge({{'run': {PROGRAM}}}, compile_config=configs.get_xnnpack_edge_compile_config())",
        f"exir.to_edge_transform_and_lower({PROGRAM}, partitioner=XnnpackPartitioner())",
    ],
    "openvino": [
        "ov.convert_model(model, example_input=inputs, input=[('x', [-1, 4, 4, 4])])",
        "ov.convert_model(model, example_input=inputs, input=[('y', [-1, 4, 4, 4])])",
        "ov.convert_model(model, example_input=inputs, input_shape=[2, 4, 4, 4])",
        "ov.save_model(ov.convert_model(model, example_input=inputs), 'net.bin')",
    ],
}
RUN_EACH = """\
import json, os, sys
sys.modules["openvino_telemetry"] = None
start, *calls = sys.argv[1:]
exec(start)
errors = []
for call in calls:
    try:
        exec(call)
        errors.append(None)
    except Exception as error:
        errors.append(type(error).__name__)
print(json.dumps(errors))
"""


@pytest.mark.parametrize("target", sampled(list(CALLS), 3))
def test_a_call_is_an_error_where_the_real_converter_raises(devices, target, tmp_path_factory):
    start, calls = model_of("x.relu()", then=IMPORTS[target]), CALLS[target]
    found = check(devices, start + "\n".join(calls)).diagnostics
    command = [PYTHON, "-c", RUN_EACH, PRELUDE + start, *calls]
    real = json.loads(subprocess.check_output(command, cwd=tmp_path_factory.mktemp("real")).splitlines()[-1])
    assert None in real
    first = (PRELUDE + start).count("\n") + 1
    assert [(each.range.start.line, each.severity, each.message.partition(":")[0]) for each in found] == [
        (line, "error", f"This call raises {error}") for line, error in enumerate(real, first) if error
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("is_inner", [False, True])
def test_core_ml_sees_the_models_own_graph_as_it_is_traced(devices, is_inner):
    """TorchScript removes the cast of a size in a submodule only, and coremltools 9 fails on it beside NumPy 2.4."""
    text = model_of("x.view(x.size(0), -1)", then="model = nn.Sequential(model).eval()" if is_inner else "")
    command = [
        PYTHON,
        Path(__file__).with_name("real_devices.py"),
        "coreml",
        "jit-trace",
        devices.write("real.py", text),
    ]
    error = json.loads(subprocess.check_output(command, text=True))[1]
    found = check(devices, text + COREML.format(TRACED.format(2, ""))).diagnostics
    assert [each.op for each in found] == ["aten::view"] * bool(error)


def test_executorch_follows_options_that_a_function_builds(devices):
    call = f"exir.to_edge_transform_and_lower({PROGRAM}, compile_config=configs.get_xnnpack_edge_compile_config())"
    text = model_of("torch.linalg.inv(x)", then=f"{IMPORTS['executorch']}\n{call}.to_executorch()")
    assert [(each.severity, each.op) for each in check(devices, text).diagnostics] == [("error", "aten::linalg_inv")]


def test_a_conversion_that_cannot_be_followed_is_a_note(devices):
    lines = [
        "import coremltools as ct",
        "pipeline = ct.PassPipeline()",
        "pipeline.remove_passes({'common::fuse_conv_batchnorm'})",
        TRACED.format(2, ", pass_pipeline=pipeline"),
        "try:",
        f"    {TRACED.format(2, '')}.save('net.mlmodel')",
        "except Exception:",
        "    pass",
        "ct.convert(torch.jit.freeze(torch.jit.trace(model, inputs)))",
    ]
    found = check(devices, model_of("x.relu()", then="\n".join(lines))).diagnostics
    assert [each.code for each in found] == ["not-checked"] * 3
    for words in ("the model that line 16 is given", "`remove_passes`", "which the script catches"):
        assert any(words in each.message for each in found), found


def test_a_name_that_the_installed_converter_lacks_is_an_error(devices):
    text = model_of("x.relu()", then="model(*inputs)\nimport coremltools as ct\nct.target.iOS16\nct.target.iOS99")
    [found] = check(devices, text).diagnostics
    assert (found.severity, found.range.start.line) == ("error", 11)


@pytest.mark.parametrize(
    ("package", "call"),
    [
        (
            "coremltools",
            COREML.format("ct.convert(torch.jit.trace(model, inputs), inputs=[ct.TensorType(shape=(2, 4, 4, 4))])"),
        ),
        ("executorch", EXECUTORCH.format("XnnpackPartitioner()")),
        ("openvino", OPENVINO.format("")),
    ],
)
def test_a_missing_backend_is_one_line(project, package, call):
    project.defaults = {"ignore": ["deprecated-api"]}
    [found] = check(project, model_of("x.relu()", then=call)).diagnostics
    assert (found.code, found.hint) == ("target-unavailable", f"Run `pip install {package}`.")
