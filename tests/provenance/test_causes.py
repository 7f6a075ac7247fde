"""The first cause is the expression that the user would change."""

import textwrap

import pytest

FORWARD = """
    def forward(self, x):
        return self.b(self.a(x))
        #      ^^^^^^^^^^^^^^^^^ shape-mismatch
"""


def net(parameters, body):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 8)
    return (
        f"class Net(nn.Module):\n    def __init__(self, {parameters}):\n        super().__init__()\n{body}\n{FORWARD}\n"
    )


# In each, `a` is library-sized and vouched for by a norm, so that `b` is the one to blame.
A = "self.a = nn.Sequential(nn.Linear(4, 16), nn.LayerNorm(16))\n"
CALL = "(torch.rand(2, 4))\n"
PROGRAMS = {
    "a literal": net("", A + "self.b = nn.Linear(12, 2)\n#                  ^^ cause") + "Net()" + CALL,
    "a keyword": net("", A + "self.b = nn.Linear(out_features=2, in_features=12)\n#                                              ^^ cause") + "Net()" + CALL,
    "a variable": net("", A + "n = 12\n#   ^^ cause\nself.b = nn.Linear(n, 2)") + "Net()" + CALL,
    "an attribute": net("", A + "self.n = 6\n#        ^ cause\nself.b = nn.Linear(self.n * 2, 2)") + "Net()" + CALL,
    "an argument": net("n", A + "self.b = nn.Linear(n, 2)") + "Net(12)" + CALL + "#   ^^ cause\n",
    "a constant": "WIDTH = 12\n#       ^^ cause\n" + net("", A + "self.b = nn.Linear(WIDTH, 2)") + "Net()" + CALL,
    "a helper": "def head(n):\n    return nn.Linear(n, 2)\n" + net("", A + "self.b = head(12)\n#             ^^ cause") + "Net()" + CALL,
    "a loop": net("", A + "sizes = [12, 5]\n#        ^^ cause\nself.b = nn.Sequential(*[nn.Linear(n, 5) for n in sizes])") + "Net()" + CALL,
    "a dataclass": "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    n: int = 12\n    #        ^^ cause\n"
    + net("config", A + "self.b = nn.Linear(config.n, 2)") + "Net(Config())" + CALL,
    "a flag": "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--head-in', default=12)\n#                                        ^^ cause\n"
    + net("n", A + "self.b = nn.Linear(n, 2)") + "args = parser.parse_args()\nNet(args.head_in)" + CALL,
    "the producer": net("n", "self.a = nn.Linear(4, n + 1)\n#                     ^^^^^ cause\nself.b = nn.Linear(n, 2)") + "Net(8)" + CALL,
}  # fmt: skip


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_a_size_is_followed_back(project, text):
    assert project.check(text).diagnostics[0].fixes


def test_a_cause_in_another_file(project):
    project.write("sizes.py", "HEAD = 12\n#      ^^ cause\n")
    report = project.check("from sizes import HEAD\n" + net("", A + "self.b = nn.Linear(HEAD, 2)") + "Net()" + CALL)
    [edit] = report.diagnostics[0].fixes[0].edits
    assert (edit.path, edit.text) == (str(project.folder / "sizes.py"), "16")


def test_a_cause_in_a_yaml_file(project):
    project.write("config.yaml", "head: 12\n#     ^^ cause\n")
    load = "import yaml\nconfig = yaml.safe_load(open('config.yaml'))\n"
    assert (
        project.check(load + net("", A + "self.b = nn.Linear(config['head'], 2)") + "Net()" + CALL).diagnostics[0].fixes
    )
