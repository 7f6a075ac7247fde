import pytest

SKIP = """
class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.ConvTranspose2d(8, 3, 2, stride=2)

    def forward(self, x{annotation}):
        return x + self.up(self.down(x))
{mark}
"""
ODD = "        #      ^^^^^^^^^^^^^^^^^^^^^^^^^ shape-mismatch"
TABLE = """
class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 8), nn.Embedding(128, 8)

    def forward(self, ids):
        return self.words(ids) + self.places(torch.arange(ids.shape[1]))
{mark}
"""
PAST = "        #                        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ index-out-of-range"


def skip(mark="", annotation=""):
    return SKIP.format(mark=mark, annotation=annotation)


@pytest.mark.parametrize(
    ("sets", "smallest"),
    [
        ("for b in [1] for h in range(32, 200) for w in [32]", "b = 1 and h = 33 and w = 32"),
        ("for b in (8, 2) for h in (64, 35, 32, 41) for w in [32]", "b = 2 and h = 35 and w = 32"),
        ("for b in range(1, 65) for h in range(32, 513, 2) for w in range(32, 513)", "b = 1 and h = 32 and w = 33"),
        ("for b, h in [(1, 8), (2, 9)] for w in range(h - h % 2, 20, 2)", "b = 2 and h = 9 and w = 8"),
        ("for b in [1] for h in range(31, 99) for w in [32]", "b = 1 and h = 31 and w = 32"),
    ],
)
def test_a_comment_gives_the_smallest_size_that_fails(project, sets, smallest):
    [found] = project.check(f"# forewarn: Skip()(torch.randn(b, 3, h, w)) {sets}" + skip(ODD)).diagnostics
    assert found.message.startswith(f"With {smallest}, `x` [")
    assert (found.related[-1].message, found.related[-1].range.start.line) == ("the sizes are declared here", 2)


@pytest.mark.parametrize(
    "comment",
    [
        "Skip()(torch.randn(b, 3, h, w)) for b in range(1, 65) for h in range(32, 513, 2) for w in range(32, 513, 2)",
        "net = Skip().eval(); net(torch.randn(1, 3, side, side)) for side in range(2, 9000) if side % 2 == 0",
        "(Skip()(torch.randn(1, 3, 2 * half, 2 * half)) for half in range(1, 9000))",
    ],
)
def test_millions_of_working_sizes_are_proved(project, comment):
    project.check(f"# forewarn: {comment}" + skip())


def test_one_size_in_a_million_is_found(project):
    project.check("""
        # forewarn: Net()(torch.randn(b, t, 4)) for b in range(1, 1001) for t in range(1, 1001)
        class Net(nn.Module):
            def forward(self, x):
                if x.shape[0] == 700 and x.shape[1] == 333:
                    return x + torch.ones(5)
                    #      ^^^^^^^^^^^^^^^^^ shape-mismatch: With b = 700 and t = 333, `x` [700, 333, 4] and `torch.ones(5)` [5] do not broadcast: 4 meets 5
                return x
    """)


def test_a_limit_is_found_by_bisection(project):
    comment = "# forewarn: Table()(torch.zeros(b, t).long()) for b in (1, 4) for t in range(1, 2049)"
    project.check(
        comment + TABLE.format(mark=PAST + ": With b = 1 and t = 129, `self.places` has 128 rows but gets index 128")
    )
    project.check(comment.replace("2049", "129") + TABLE.format(mark=""))


def test_sizes_that_were_only_sampled_are_said_to_be(project):
    project.write(
        "model.py",
        """
        # forewarn: Net()(torch.randn(t, 4)) for t in range(1, 5000)
        class Net(nn.Module):
            def forward(self, x):
                return x * int(np.log2(len(x)))
    """,
    )
    [found] = project.outcome().files[0].diagnostics
    assert found.code == "not-checked"
    assert found.message.endswith("of its 4,999 combinations of sizes were run, and the rest could not be proved")


def test_an_empty_set_is_no_pass(project):
    project.write("model.py", "# forewarn: Skip()(torch.randn(1, 3, s, s)) for s in range(64, 32)" + skip())
    assert [each.message for each in project.outcome().files[0].diagnostics] == [
        "This was not wholly checked: it declares no sizes"
    ]


def test_jaxtyping_s_names_are_declared(project):
    head = "from __future__ import annotations\n"
    path = project.write("model.py", "")
    text = skip(annotation=': Float[Tensor, "batch channels height width"]') + "Skip()(torch.randn(2, 3, 8, 8))"
    path.write_text(f"{head}import torch\nfrom torch import nn\n{text}")
    [found] = project.outcome().files[0].diagnostics
    assert (found.code, found.message[:17]) == ("shape-mismatch", "With height = 3, ")
    path.write_text(
        path.read_text().replace(
            "        return x +", "        assert x.shape[2] % 2 == x.shape[3] % 2 == 0\n        return x +"
        )
    )
    assert project.outcome().files[0].diagnostics == []


@pytest.mark.parametrize(
    ("first", "second", "failing"),
    [
        ("batch c", "rows c", "batch"),
        ("#batch c", "rows c", "batch"),
        ("*#batch c", "rows c", "batch"),
        ("doc=#batch c", "rows c", "batch"),
        ("batch=2 c", "rows c", None),
        ("#_batch c", "rows c", None),
        ("batch=_ c", "rows c", None),
        ("... c", "rows c", None),
        ("batch c", "batch+1 c", None),
    ],
)
def test_jaxtyping_s_syntax_says_which_axes_may_change(project, first, second, failing):
    project.write("model.py", "").write_text(f"""from __future__ import annotations
import torch
class Net(torch.nn.Module):
    def forward(self, x: Float[Tensor, "{first}"], y: Float[Tensor, "{second}"]):
        return x.view(2, 6), y
Net()(torch.randn(2, 6), torch.randn(3, 6))
""")
    report = project.outcome(ignore=["fragile-size"]).files[0]
    assert [model.status for model in report.models] == ["checked"]
    assert [each.message.partition(",")[0] for each in report.diagnostics] == [f"With {failing} = 3"] * bool(failing)


@pytest.mark.parametrize(("shape", "codes"), [("batch=1 c", []), ("_batch c", ["fragile-size"])])
def test_a_batch_size_that_an_annotation_fixes_is_not_fragile(project, shape, codes):
    project.write("model.py", "").write_text(f"""from __future__ import annotations
import torch
class Net(torch.nn.Module):
    def forward(self, x: Float[Tensor, "{shape}"]):
        return x.view(1, 6)
Net()(torch.randn(1, 6))
""")
    assert [each.code for each in project.outcome().files[0].diagnostics] == codes


def test_a_name_that_the_layers_fix_is_no_fault(project):
    path = project.write("model.py", "")
    path.write_text("""from __future__ import annotations
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.fc = nn.Conv2d(3, 4, 5), nn.BatchNorm1d(2), nn.Linear(4 * 6 * 6, 2)
    def forward(self, x: Float[Tensor, "batch channels height width"]):
        return self.norm(self.fc(nn.functional.max_pool2d(self.conv(x), 2).flatten(1)))
Net()(torch.randn(2, 3, 16, 16))
""")
    report = project.outcome().files[0]
    assert (report.diagnostics, report.models[0].status) == ([], "checked")


@pytest.mark.parametrize("exporter", ["torch.export.export", "torch.onnx.export"])
def test_a_range_that_the_model_cannot_serve_is_narrowed(project, exporter):
    call = f"{exporter}(Table(), (torch.zeros(2, 16).long(),), dynamic_shapes=({{1: torch.export.Dim('T', max=512)}},))"
    mark = PAST + ": With T = 129, `self.places` has 128 rows but gets index 128"
    [found] = project.check(TABLE.format(mark=mark) + call).diagnostics
    assert found.hint == "It runs where `T ≤ 128`."
    assert found.fixes[0].title == "Declare the range that works: `torch.export.Dim('T', max=128)`"
    project.check(TABLE.format(mark="") + call.replace("512", "128"))


def test_topk_on_a_small_image(project):
    [found] = project.check("""
        class Peaks(nn.Module):
            def forward(self, x):
                return x.flatten(1).topk(100).values
                #      ^^^^^^^^^^^^^^^^^^^^^^ shape-mismatch
        side = torch.export.Dim("side", min=4, max=64)
        torch.export.export(Peaks(), (torch.rand(2, 16, 16),), dynamic_shapes={"x": {1: side, 2: side}})
    """).diagnostics
    assert found.message.startswith("With side = 4, ")
    assert found.fixes[0].edits[0].text == 'torch.export.Dim("side", min=10, max=64)'


def test_dynamic_axes_must_all_run(project):
    call = "torch.onnx.export(Skip(), torch.rand(1, 3, 8, 8), 'm.onnx', dynamo=False, input_names=['x'], dynamic_axes={'x': %s})"
    project.check(skip(ODD) + call % "{0: 'batch', 2: 'height'}", ignore=["deprecated-api"])
    project.check(skip() + call % "{0: 'batch'}", ignore=["deprecated-api"])


FROZEN = """
class Net(nn.Module):
    def forward(self, x):
        return {code}
        #      {mark}
torch.onnx.export(Net(), (torch.rand(2, 3, 4),), "m.onnx", input_names=["x"], {options})
"""


@pytest.mark.parametrize(
    ("code", "mark"),
    [
        ("x.reshape(int(x.shape[0]), -1)", "          ^^^^^^^^^^^^^^^"),
        ("x.reshape(len(x), -1)", "          ^^^^^^"),
        ("torch.stack([x[i] for i in range(x.size(0))])", "                           ^^^^^^^^^^^^^^^^"),
        ("x.reshape(-1, int(x.shape[1]) * len(x[0, 0]))", ""),
    ],
)
@pytest.mark.parametrize(
    ("options", "target", "rule"),
    [
        ("dynamo=False, dynamic_axes={'x': {0: 'batch'}}", None, "trace-frozen"),
        ("dynamo=False, dynamic_axes={'x': [0]}", "export", "capture-failed"),
        ("dynamic_shapes=({0: torch.export.Dim('batch')},)", None, "trace-frozen"),
    ],
)
def test_an_axis_that_is_frozen_is_reported_on_that_line(project, code, mark, options, target, rule):
    text = FROZEN.format(code=code, mark=mark and f"{mark} {rule}", options=options)
    project.check(text, targets=target and [target], ignore=["deprecated-api"])


@pytest.mark.parametrize("options", ["dynamic_axes={'x': {0: 'batch'}}", "dynamic_shapes=({0: 'batch'},)"])
def test_an_axis_with_a_plain_name_gets_a_second_capture(project, options):
    """Dynamo then follows `int()` and `len()`, but not a loop, nor a batch of one."""
    project.check(FROZEN.format(code="x.reshape(len(x), -1)", mark="", options=options))
    project.check(FROZEN.format(code="torch.stack([*x])", mark="            ^^^^ capture-failed", options=options))
    frozen = FROZEN.format(code="x.reshape(len(x), -1)", mark="          ^^^^^^ trace-frozen", options=options)
    project.check(frozen.replace("rand(2,", "rand(1,"))
