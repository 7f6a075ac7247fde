"""The project's own calls choose the targets, and settings override them."""

import pytest

from forewarn.fixes.editing import apply

NET = """
class Net(nn.Module):
    def forward(self, x):
        return x.triu()
"""
EXAMPLE = "\nNet()(torch.rand(3, 3))\n"
EXPORT = "torch.onnx.export(Net(), {}, 'net.onnx', opset_version=12, dynamo=False)"


def asked(project, **overrides):
    *_, (_, facts) = project.session.stages(project.folder / "model.py", project.settings(**overrides))
    return {(verdict.target, verdict.asked) for verdict in facts.verdicts}


@pytest.mark.parametrize(
    ("call", "target"),
    [
        ("torch.jit.script(Net())", "jit-script"),
        ("@torch.jit.script\ndef double(x):\n    return x * 2", "jit-script"),
        ("torch.jit.trace(Net(), torch.rand(3, 3))", "jit-trace"),
        ("net = torch.compile(Net())", "compile"),
        ("net = Net()\nnet.compile()", "compile"),
        ("from torch.export import export\nexport(Net(), (torch.rand(3, 3),))", "export"),
        ("torch.onnx.export(Net(), (torch.rand(3, 3),), 'net.onnx')", "onnx"),
        (EXPORT.format("torch.rand(3, 3)"), "onnx-legacy"),
    ],
)
def test_a_call_names_its_target(project, call, target):
    project.write("model.py", NET + EXAMPLE + call)
    assert (target, True) in asked(project)
    assert asked(project, targets=[]) == set()


@pytest.mark.parametrize("inputs", ["torch.rand(3, 3)", "torch.from_numpy(np.load('absent.npy'))"])
def test_an_export_in_another_file_brings_its_options(project, inputs):
    project.write("tools/ship.py", "from model import Net\ndef ship(path):\n    " + EXPORT.format(inputs))
    project.write("model.py", NET + EXAMPLE)
    [finding] = project.outcome().files[0].diagnostics
    assert (finding.severity, finding.message[-11:]) == ("error", "at opset 12")
    [edit] = finding.fixes[0].edits
    assert (edit.path, edit.text) == (str(project.folder / "tools/ship.py"), "14")
    assert project.outcome(opset=17).files[0].diagnostics == []


@pytest.mark.parametrize(
    ("expression", "example", "rewritten"),
    [
        ("(1 - x).cumprod(-1)", "torch.rand(3, 5)", "(1 - x).log().cumsum(-1).exp()"),
        ("(1 - x).cumprod(-1)", "torch.rand(3, 5) * 9", None),
        ("torch.median(x, dim=1).values", "torch.rand(3, 4)", "x.sort(1).values.select(1, (x.size(1) - 1) // 2)"),
        ("x.mT @ x", "torch.rand(3, 5)", "x.transpose(-2, -1) @ x"),
    ],
)
def test_a_rewrite_is_offered_only_if_it_exports_and_gives_equal_values(project, expression, example, rewritten):
    text = project.write("model.py", f"{NET.replace('x.triu()', expression)}\nNet()({example})\n").read_text()
    [finding] = project.outcome(targets=["onnx-legacy"]).files[0].diagnostics
    returned = [apply(text, fix.edits).split("return ")[1].partition("\n")[0] for fix in finding.fixes]
    assert returned[:1] == ([rewritten] if rewritten else [])
    assert not any(fix.safe for fix in finding.fixes)


def test_a_compiled_function_that_only_a_script_calls(project):
    project.check("""
        @torch.compile(fullgraph=True)
        def flip(x):
            return x if x.sum() > 0 else -x
            #           ^^^^^^^^^^^ graph-break

        flip(torch.rand(3))
    """)
