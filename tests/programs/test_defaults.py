"""The defaults that one script sets are not another's, though both run in one process."""

import pytest

from expectations import statuses

MODELS = """
class First(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, 2)

    def forward(self, x):
        return self.fc(x + torch.ones(1))


class Second(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, 2)

    def forward(self, x):
        return self.fc(x + torch.ones(1))
"""
DOUBLE = "torch.set_default_dtype(torch.float64)\n"
PLAIN = "{model}(6)(torch.rand(3, 6))\n"
SINGLES = "{model}(6)(torch.rand(3, 6).float())\n{model}(6).float()(torch.rand(3, 6))\n"
DOUBLES = "{model}(6)(torch.rand(3, 6).double())\n"
HELPERS = {
    "precise.py": f"{DOUBLE}WIDTH = 6\n",
    "kit/__init__.py": "",
    "kit/relay.py": "from precise import WIDTH\nSIZE = WIDTH + 0\n",
}
IN_MAIN = f"WIDTH = 6\nif __name__ == '__main__':\n    {DOUBLE}    {DOUBLES}"

# Two scripts, each of which works alone.
PAIRS = {
    "dtype": (DOUBLE + DOUBLES, SINGLES),
    "tensor type": ("torch.set_default_tensor_type(torch.DoubleTensor)\n" + DOUBLES, SINGLES),
    "in a function": (f"def main():\n    {DOUBLE}    {DOUBLES}main()\n", SINGLES),
    "in a try": (f"try:\n    {DOUBLE}except TypeError:\n    pass\n{DOUBLES}", SINGLES),
    "imported by one": ("import precise\n" + DOUBLES, SINGLES),
    "imported by both": ("import precise\n" + DOUBLES,) * 2,
    "set, and imported too": (f"{DOUBLE}import precise\n{DOUBLES}", "import precise\n" + DOUBLES),
    "imported at one remove": ("from kit import relay\n" + DOUBLES.replace("(6)", "(relay.SIZE)"),) * 2,
    "in the main block of an import": (IN_MAIN, "from {other} import WIDTH\n" + SINGLES.replace("(6)", "(WIDTH)")),
}


def findings(project, scripts, names, targets=()):
    for name, text in HELPERS.items():
        project.write(name, text)
    for model, text, name, other in zip(("First", "Second"), scripts, names, names[::-1], strict=True):
        project.write(f"{name}.py", f"from net import {model}\n" + text.format(model=model, other=other))
    project.write("net.py", MODELS)
    reports = project.outcome("net.py", targets=list(targets)).files
    assert [example for _, example in statuses(reports[0]).values()] == ["call-site", "call-site"]
    return [each.code for report in reports for each in report.diagnostics]


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("scripts", PAIRS.values(), ids=PAIRS)
def test_each_script_keeps_its_own_defaults(project, scripts, names):
    assert findings(project, scripts, names) == []


# A setting, and a script that would work with it.
HIDDEN = {
    "dtype-mismatch": (DOUBLE, DOUBLES),
    "device-mismatch": ("torch.set_default_device('cuda')\n", "{model}(6).cuda()(torch.rand(3, 6))\n"),
    "backward-error": (
        "torch.set_grad_enabled(False)\n",
        "out = {model}(6)(torch.rand(3, 6)).sigmoid()\nout += 1\nout.sum().backward()\n",
    ),
}


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("code", HIDDEN)
def test_another_scripts_default_hides_no_fault(project, code, names):
    setting, script = HIDDEN[code]
    assert findings(project, (setting + PLAIN, script), names) == [code]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_target_is_asked_under_the_defaults_of_the_examples_script(project, names):
    assert findings(project, (DOUBLE + DOUBLES, SINGLES), names, targets=["jit-trace"]) == []
