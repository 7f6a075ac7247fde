"""What real notebooks do, and plain Python would call a fault."""

import pytest

from forewarn.project.notebooks import join_cells

IMPORTS = "%matplotlib inline\nimport torch\nfrom torch import nn"
CALL = "Net()(torch.randn(2, 16))"


def net(width=16, result="self.fc(x)"):
    return f"""class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear({width}, 4)

    def forward(self, x):
        return {result}"""


def check(project, *cells):
    """Each model's status, and the cell and code of each error."""
    script = join_cells([IMPORTS, *cells])
    [report] = project.outcome("model.ipynb", {project.folder / "model.ipynb": script.text}, targets=[]).files
    errors = [each for each in report.diagnostics if each.severity == "error"]
    return [model.status for model in report.models], [(script.locate(e.range.start.line)[0], e.code) for e in errors]


@pytest.mark.parametrize(
    ("cells", "statuses"),
    [
        ([net(12), "Net()(torch.randn(2, 12))", net(16), CALL, net(20)], ["checked"] * 3),
        ([CALL, net()], ["checked"]),
        (["await start()\nget_ipython().system('ls')", net(result="display(x) or self.fc(x)"), CALL], ["checked"]),
        (["width = await ask()", net("width"), CALL], ["skipped"]),
        (["%run helpers.py", net("WIDTH"), CALL], ["skipped"]),
        (["width = 12", "width = 16\nprint(width", net("width"), CALL], ["skipped"]),
        (["width = 12", "width = !cat width.txt", net("width"), CALL], ["skipped"]),
        (["def act(x:\n    return x", net(result="act(x)"), CALL], ["partial"]),
        (["from not_installed import *", net(result="act(x)"), CALL], ["partial"]),
    ],
)
def test_no_false_alarm(project, cells, statuses):
    assert check(project, *cells) == (statuses, [])


def test_faults_are_found_past_cells_that_are_not_python(project):
    cells = ["%%bash\ntouch ran", "def f(:", net(12), f"%time {CALL}", net(result="slef.fc(x)"), f"display({CALL})"]
    assert check(project, *cells) == (["checked"] * 2, [(3, "shape-mismatch"), (5, "model-error")])
    assert not (project.folder / "ran").exists()


def test_a_notebook_imports_the_module_of_its_own_name(project):
    project.write("model.py", net())
    assert check(project, "from model import Net", "Net()(torch.randn(2, 16)) + torch.ones(3)") == (
        [],
        [(2, "shape-mismatch")],
    )
