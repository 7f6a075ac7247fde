"""What `tensorrt`, `tvm` and `xla` share: the summary, and rewrites."""

from forewarn.report import Report
from forewarn_server.cli.text import render

MODEL = """
    def score(x):
        return x[x > 0].sum()


    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Conv2d(3, 3, 3), nn.ReLU())))
            self.pool = nn.AdaptiveMaxPool2d(1)

        def forward(self, x):
            return {}


    Net()(torch.randn(2, 3, 14, 14))
"""


def test_the_text_names_the_call_and_lists_its_ops_under_it(project):
    project.write("model.py", MODEL.format("self.stem(x).median(1).values.relu()"))
    outcome = project.outcome(targets=["xla"])
    [coverage] = outcome.files[0].models[0].coverage
    assert (coverage.target, coverage.ops, coverage.taken, coverage.pieces) == ("xla", 8, 7, 3)
    heading, _, op, *_ = (line.plain for line in render(Report(files=outcome.files), {}, outcome.summaries))
    assert "The call of `Net` cannot be compiled whole. XLA takes 7 of 8 ops (87%), in 3 pieces" in heading
    assert coverage.table in heading
    assert op == "aten::median is unsupported in 1 place:"


def test_a_rewrite_passes_every_target_that_refuses_the_op(project):
    project.write("model.py", MODEL.format("self.pool(self.stem(x))"))
    [found] = project.outcome(targets=["tensorrt", "tvm"]).files[0].diagnostics
    assert (found.severity, found.targets) == ("error", ["tensorrt", "tvm"])
    # TVM lacks `amax`, which TensorRT alone would take.
    assert [fix.edits[0].text for fix in found.fixes] == ["self.stem(x).flatten(-2).max(-1).values[..., None, None]"]


def test_a_rewrite_with_other_values_is_not_offered(project):
    project.write("model.py", MODEL.format("F.adaptive_max_pool2d(self.stem(x), 3)"))
    [found] = project.outcome(targets=["xla"]).files[0].diagnostics
    assert (found.op, found.fixes) == ("aten::adaptive_max_pool2d", [])


def test_a_masked_sum_is_written_with_where(project):
    project.write("model.py", MODEL.format("score(self.stem(x))"))
    [found] = project.outcome(targets=["xla"]).files[0].diagnostics
    assert found.code == "recompiles"
    assert [fix.edits[0].text for fix in found.fixes] == ["x.where((x > 0), 0).sum()"]


def test_a_script_sums_up_a_model_from_another_file(project):
    model = project.write("net.py", MODEL.format("self.stem(x)").replace("Net()(", "("))
    project.write("run.py", "from net import Net\nNet().to('xla')(torch.rand(2, 3, 9, 9).to('xla'))")
    [summary] = project.outcome("run.py").summaries
    assert (summary.path, summary.target, summary.headline[:9]) == (model, "xla", "Of `Net`,")
