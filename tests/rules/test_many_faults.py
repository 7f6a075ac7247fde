"""One save shows every independent error, and none that follows from another."""

import re
import textwrap

import pytest

from expectations import statuses

IMAGE, ROWS = "torch.rand(2, 3, 8, 8)", "torch.rand(2, 10)"


def model(layers, body, inputs, arguments=""):
    """Layers are named `a`, `b` and so on. The lines of the body that must get an error end in `# !`."""
    built = "".join(f"        self.{name} = {layer}\n" for name, layer in zip("abcdef", layers, strict=False))
    lines = textwrap.indent(body.replace("; ", "\n"), " " * 8)
    names = "x, y" if re.search(r"\by\b", body) else "x"
    call = f"Net()({inputs})\n" if inputs else ""
    head = f"class Net(nn.Module):\n    def __init__(self{arguments}):\n        super().__init__()\n"
    return f"{head}{built}\n    def forward(self, {names}):\n{lines}\n\n{call}"


def check(project, text):
    project.write("model.py", text)
    report = project.outcome(targets=[]).files[0]
    marked = [at for at, line in enumerate(project.texts["model.py"].split("\n"), 1) if line.endswith("# !")]
    errors = [(each.range.start.line, each.count) for each in report.diagnostics if each.severity == "error"]
    assert errors == [(line, 1) for line in marked]
    return report


INDEPENDENT = {
    "three layers in a row": (
        ["nn.Linear(12, 8)", "nn.Linear(9, 6)", "nn.Linear(7, 2)"],
        "x = self.a(x) # !; x = self.b(x) # !; return self.c(x) # !",
        ROWS,
    ),
    "a swap that does not explain the next": (
        ["nn.Linear(4, 10)", "nn.Linear(7, 2)"],
        "x = self.a(x) # !; return self.b(x) # !",
        ROWS,
    ),
    "channels, then a kernel": (
        ["nn.Conv2d(1, 4, 5)", "nn.Conv2d(4, 4, 5)"],
        "x = self.a(x) # !; return self.b(x) # !",
        IMAGE,
    ),
    "a norm, then a flattened size": (
        ["nn.Conv2d(3, 4, 3)", "nn.BatchNorm2d(5)", "nn.Conv2d(4, 6, 3)", "nn.Linear(100, 2)"],
        "x = self.b(self.a(x)) # !; return self.d(self.c(x).flatten(1)) # !",
        IMAGE,
    ),
    "a missing flatten, then a width": (
        ["nn.Linear(192, 16)", "nn.BatchNorm1d(16)", "nn.Linear(20, 2)"],
        "x = self.a(x) # !; return self.c(self.b(x)) # !",
        IMAGE,
    ),
    "a view, then a width": (
        ["nn.Linear(100, 2)"],
        "x = x.transpose(1, 2).view(2, -1) # !; return self.a(x) # !",
        IMAGE,
    ),
    "a dtype, then a width": (
        ["nn.Linear(10, 8)", "nn.Linear(9, 2)"],
        "x = self.a(x) # !; return self.b(x) # !",
        ROWS + ".double()",
    ),
    "an index, then a width": (
        ["nn.Embedding(5, 8)", "nn.Linear(9, 2)"],
        "x = self.a(x) # !; return self.b(x) # !",
        "torch.tensor([[1, 7]])",
    ),
    "a join on one path and a width on another": (
        ["nn.Conv2d(3, 3, 3)", "nn.Conv2d(6, 4, 1)", "nn.Linear(11, 2)"],
        "x = torch.cat([x, self.a(x)], 1) # !; x = 2 * F.relu(self.b(x)).view(x.size(0), -1); return x, self.c(y) # !",
        f"{IMAGE}, {ROWS}",
    ),
    "a recurrent layer, then its head": (
        ["nn.LSTM(7, 16, bidirectional=True)", "nn.Linear(16, 2)"],
        "x, _ = self.a(x) # !; return self.b(x) # !",
        "torch.rand(5, 2, 6)",
    ),
    "a width, then a loss's target": (
        ["nn.Linear(12, 4)"],
        "x = self.a(x) # !; return F.cross_entropy(x, y) # !",
        f"{ROWS}, torch.zeros(3).long()",
    ),
    "many instances of one mistake, then another": (
        ["nn.ModuleList(nn.Linear(11, 10) for _ in range(20))", "nn.Linear(10, 6)", "nn.Linear(7, 2)"],
        "for each in self.a:;     x = each(x) # !; return self.c(self.b(x)) # !",
        ROWS,
    ),
    "around an error that the model catches": (
        ["nn.Linear(12, 8)", "nn.Linear(5, 5)", "nn.Linear(9, 2)"],
        "x = self.a(x) # !; try:;     x = self.b(x); except RuntimeError:;     pass; return self.c(x) # !",
        ROWS,
    ),
    "with an inferred input": (
        ["nn.Linear(10, 8)", "nn.Linear(9, 6)", "nn.Linear(7, 2)"],
        "x = self.b(self.a(x)) # !; return self.c(x) # !",
        "",
    ),
}

FOLLOWING = {
    "one producer with two consumers": (
        ["nn.Linear(10, 8)", "nn.Linear(9, 2)", "nn.Linear(18, 3)"],
        "x = self.a(x); u = self.b(x) # !; return u, self.c(torch.cat([x, x], 1))",
        ROWS,
    ),
    "a producer behind a norm": (
        ["nn.Conv2d(3, 5, 1)", "nn.BatchNorm2d(4)", "nn.Linear(256, 2)"],
        "x = self.b(self.a(x)) # !; return self.c(x.flatten(1))",
        IMAGE,
    ),
    "swapped arguments": (
        ["nn.Linear(4, 10)", "nn.Linear(14, 2)"],
        "u = self.a(x) # !; return self.b(F.pad(u, (5, 5)))",
        ROWS,
    ),
    "swapped arguments in a loop": (
        ["nn.Sequential(*(nn.Linear(j, i) for i, j in [(10, 7), (7, 10), (10, 3)]))", "nn.Linear(3, 2)"],
        "x = self.a(x) # !; return self.b(x)",
        ROWS,
    ),
    "layers in the wrong order": (
        ["nn.Linear(10, 20)", "nn.Linear(20, 30)"],
        "x = self.b(x) # !; return self.a(x)",
        ROWS,
    ),
    "the wrong layer called": (
        ["nn.Linear(10, 20)", "nn.Linear(20, 7)", "nn.Linear(7, 2)"],
        "x = self.a(x); x = self.a(x) # !; return self.c(x)",
        ROWS,
    ),
    "one variable in both widths": (
        ["nn.Linear(6, 4 * 6)", "nn.Linear(40, 2)"],
        "x = self.a(x) # !; return self.b(x)",
        ROWS,
    ),
    "a loss after a missing pool": (
        ["nn.Conv2d(3, 6, 1)", "nn.Linear(6, 4)"],
        "x = self.b(self.a(x)) # !; return F.cross_entropy(x, y)",
        f"{IMAGE}, torch.zeros(2).long()",
    ),
    "a batch size that a view made up": (
        ["nn.Linear(192, 4)"],
        "x = self.a(x.view(-1, 64)) # !; return F.cross_entropy(x, y)",
        f"{IMAGE}, torch.zeros(2).long()",
    ),
    "channels last": (
        ["nn.Conv2d(3, 4, 1)", "nn.Conv2d(3, 4, 5)"],
        "u = self.a(x) # !; return u, self.b(x[:, :3])",
        "torch.rand(2, 8, 8, 3)",
    ),
    "one layer of another dtype": (
        ["nn.Linear(10, 8).double()", "nn.Linear(8, 2)"],
        "x = self.a(x) # !; return self.b(x)",
        ROWS,
    ),
    "one input of the wrong dtype": (
        ["nn.Linear(10, 8)", "nn.Linear(10, 2)"],
        "u = self.a(x) # !; return u, self.b(x)",
        ROWS + ".double()",
    ),
    "a size copied through an integer": (
        ["nn.Linear(10, 8)", "nn.Linear(9, 2)", "nn.Linear(18, 2)"],
        "x = self.a(x); u = self.b(x) # !; return self.c(torch.zeros(2, 2 * x.shape[1]))",
        ROWS,
    ),
    "a branch on an unknown result": (
        ["nn.Linear(11, 2)"],
        "x = x.view(5, 7) # !; if x.dim() != 2:;     return self.a(y)",
        f"{IMAGE}, {ROWS}",
    ),
    "a plain exception": (
        ["nn.Linear(10, 8)", "nn.LayerNorm(9)"],
        "x = self.b(self.a(x)) # !; assert x.shape[1] == 9",
        ROWS,
    ),
    "a cache that grows with each run": (
        ["nn.Linear(12, 8)", "[]", "nn.Linear(5, 2)"],
        "self.b.append(y); x = self.a(x) # !; return self.c(torch.cat(self.b, 1))",
        f"{ROWS}, torch.rand(2, 5)",
    ),
    "a size that another inferred input would mend": (
        ["nn.Conv2d(3, 4, 1)", "nn.Conv2d(5, 6, 1)", "nn.Linear(6 * 37 * 37, 2)"],
        "x = self.b(self.a(x)) # !; return self.c(x.flatten(1))",
        "",
    ),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_errors_are_all_shown(project, name):
    check(project, model(*INDEPENDENT[name]))


@pytest.mark.parametrize("name", FOLLOWING)
def test_an_error_that_one_fix_would_mend_too_is_not_shown(project, name):
    check(project, model(*FOLLOWING[name]))


def test_a_guessed_argument_makes_no_further_error(project):
    layers = ["nn.Linear(10, 8)", "nn.Linear(9, width)", "nn.Linear(77, 6)", "nn.Linear(7, 2)"]
    body = "x = self.b(self.a(x)) # !; x = self.c(x); return self.d(x) # !"
    check(project, model(layers, body, "", ", width"))


def test_a_class_behind_a_fault_is_checked_by_the_same_example(project):
    head = "class Head(nn.Module):\n    def forward(self, x):\n        return x.sum(1)\n\n"
    report = check(project, head + model(["nn.Linear(12, 8)", "Head()"], "x = self.a(x) # !; return self.b(x)", ROWS))
    assert statuses(report)["Head"] == ("checked", "call-site")


def test_a_further_error_names_the_calls_above_it(project):
    report = check(project, model(*INDEPENDENT["a dtype, then a width"]))
    first, second = ([each.range for each in found.related if each.role == "call"] for found in report.diagnostics)
    assert first == second != []


def test_two_layers_of_one_sequential_are_two_findings(project):
    project.check("""
        net = nn.Sequential(
            nn.Conv2d(3, 8, 1),
            nn.Conv2d(9, 16, 1),
            nn.Conv2d(16, 32, 1),
            nn.Conv2d(40, 2, 1),
        #   ^^^^^^^^^^^^^^^^^^^ shape-mismatch: This `Conv2d` expects 40 channels but gets 32
        )
        y = net(torch.rand(2, 3, 4, 4))
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^ shape-mismatch: `net[1]` (`Conv2d`, line 4) expects 9 channels but gets 8
    """)
