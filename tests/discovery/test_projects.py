"""A model gets its arguments and inputs from wherever the project builds it."""

import json
import textwrap

import pytest

from expectations import statuses

NET = """
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, 2)

    def forward(self, x):
        return self.fc(x)
"""
BROKEN = NET.replace("self.fc(x)", "self.fc(x).view(5)\n        #      ^^^^^^^^^^^^^^^^^^ shape-mismatch")
CALL = "Net(6)(torch.rand(3, 6))\n"
X = "(torch.rand(3, 6))\n"
SITE = ("checked", "call-site")


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": ["Net(1)(torch.rand(9))"]}, *code]})


def lay_out(project, files):
    for name, text in files.items():
        project.write(name, text)


# The model's file, and the rest of a project that calls it with 3 rows of 6 features.
PROJECTS = {
    "script": ("models/net.py", {"train.py": f"from models.net import Net\n{CALL}"}),
    "loop over models": ("net.py", {"train.py": f"from net import Net\nfor model in [Net(6)]:\n    model{X}"}),
    "alias": ("models/net.py", {"train.py": f"from models.net import Net as Model\nModel(6){X}"}),
    "module alias": ("models/net.py", {"train.py": f"import models.net as zoo\nzoo.{CALL}"}),
    "dotted name": ("models/net.py", {"train.py": f"import models.net\nmodels.net.{CALL}"}),
    "submodule": ("models/net.py", {"train.py": f"from models import net\nnet.{CALL}"}),
    "test": (
        "models/net.py",
        {"tests/test_net.py": f"from models.net import Net\nclass TestNet:\n    def test_it(self):\n        {CALL}"},
    ),
    "re-export": (
        "models/net.py",
        {"models/__init__.py": "from .net import Net", "train.py": f"from models import Net\n{CALL}"},
    ),
    "star imports": (
        "models/net.py",
        {"models/__init__.py": "from .net import *", "train.py": f"from models import *\n{CALL}"},
    ),
    "chosen by a string": (
        "models/net.py",
        {
            "models/__init__.py": "from .net import *",
            "train.py": f"import models\nARCH = 'Net'\nmodel = getattr(models, ARCH)(6)\nmodel{X}",
        },
    ),
    "factory with a dataclass": (
        "models/net.py",
        {
            "config.py": "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    width: int = 6",
            "models/build.py": "from .net import Net\ndef build_model(cfg):\n    return Net(cfg.width)",
            "train.py": f"from config import Config\nfrom models.build import build_model\nbuild_model(Config()){X}",
        },
    ),
    "dict and constants": (
        "net.py",
        {
            "config.py": "WIDTH = 6\nMODEL = {'width': WIDTH}",
            "train.py": "import config\nfrom net import Net\nNet(**config.MODEL)(torch.rand(3, config.WIDTH))",
        },
    ),
    "table": (
        "net.py",
        {
            "zoo.py": "from net import Net\nMODELS = {'small': Net}",
            "train.py": f"from zoo import MODELS\nMODELS['small'](6){X}",
        },
    ),
    "src layout": (
        "src/pkg/net.py",
        {"src/pkg/__init__.py": "", "scripts/train.py": f"from pkg.net import Net\n{CALL}"},
    ),
    "relative import": (
        "pkg/models/net.py",
        {
            "pkg/__init__.py": "",
            "pkg/cli/train.py": f"from ..models.net import Net\ndef main():\n    {CALL}",
        },
    ),
    "sys.path from __file__": (
        "lib/core/net.py",
        {
            "tools/train.py": "import os, sys\nLIB = os.path.join(os.path.dirname(__file__), '..', 'lib', 'core')\n"
            f"sys.path.insert(0, LIB)\nfrom net import Net\n{CALL}"
        },
    ),
    "relative sys.path": (
        "lib/deep/net.py",
        {"tools/train.py": f"import sys\nsys.path.append('../lib')\nfrom deep.net import Net\n{CALL}"},
    ),
    "folder and file of one name": (
        "model/model.py",
        {"train.py": f"from model.model import Net\nmodel = Net(6)\nmodel{X}"},
    ),
    "missing imports": (
        "net.py",
        {"train.py": f"import absent_logger\nfrom net import Net\nabsent_logger.init()\n{CALL}"},
    ),
    "file beside the script": (
        "models/net.py",
        {
            "width.txt": "6",
            "train.py": f"from models.net import Net\nwidth = int(open('width.txt').read())\nNet(width){X}",
        },
    ),
    "notebook": (
        "net.py",
        {
            "notebooks/try.ipynb": notebook(
                "%matplotlib inline\n!touch ran\nimport torch\nfrom net import Net\nfiles = !ls\nNet?",
                "%%bash\nNet(1)(torch.rand(9))",
                "this cell is unfinished (",
                "%%time\nwidth = (13\n  % 7)\n",
                f"width = (13\n  % 7)\nNet(width){X}",
            )
        },
    ),
    "hydra.main": (
        "pkg/net.py",
        {
            "conf/config.yaml": "defaults:\n  - model: small\n  - _self_\ndata:\n  rows: 3\n  width: 6\n  path: ???",
            "conf/model/small.yaml": "_target_: pkg.net.Net\nwidth: ${data.width}",
            "train.py": """
                import hydra
                from pkg.net import Net
                @hydra.main(config_path="conf", config_name="config", version_base=None)
                def main(cfg):
                    model: Net = Net(cfg.model.width)
                    model(torch.rand(cfg.data.rows, cfg["data"].width))
                if __name__ == "__main__":
                    main()
            """,
        },
    ),
}


@pytest.mark.parametrize(("model", "files"), PROJECTS.values(), ids=PROJECTS)
def test_a_model_is_checked_by_a_call_elsewhere(project, model, files):
    lay_out(project, files)
    report = project.check(NET, model, targets=[])
    assert (statuses(report), report.models[0].inputs) == ({"Net": SITE}, ["float32[3, 6]"])
    project.check(BROKEN, model, targets=[])


def test_a_registry_leads_to_its_users(project):
    lay_out(
        project,
        {
            "models/__init__.py": "from . import net\nfrom .registry import create",
            "models/registry.py": """
                _ALL = {}
                def register(cls):
                    _ALL[cls.__name__.lower()] = cls
                    return cls
                def create(name, **options):
                    return _ALL[name](**options)
            """,
            "train.py": f"from models import create\nmodel = create('net', width=6)\nmodel{X}",
        },
    )
    report = project.check(f"from .registry import register\n@register{NET}", "models/net.py", targets=[])
    assert (statuses(report), report.models[0].inputs) == ({"Net": SITE}, ["float32[3, 6]"])


def test_a_namesake_in_another_folder_is_not_this_model(project):
    lay_out(project, {"b/model.py": NET, "b/main.py": f"from model import Net\n{CALL}"})
    project.write("a/model.py", NET)
    assert set(project.outcome("a/model.py", targets=[]).texts) == {project.folder / "a/model.py"}


def test_each_folder_has_its_own_utils(project):
    lay_out(
        project,
        {
            "utils.py": "WIDTH = 6",
            "models/utils.py": NET,
            "train.py": f"from utils import WIDTH\nfrom models.utils import Net\nNet(WIDTH){X}",
        },
    )
    assert project.outcome("models/utils.py", targets=[]).files[0].models[0].inputs == ["float32[3, 6]"]


def test_ignored_files_are_no_call_sites(project):
    lay_out(project, {".gitignore": "old/\nscratch.py", "net.py": NET})
    lay_out(project, dict.fromkeys(["old/a.py", "scratch.py", "venv/a.py"], f"from net import Net\n{CALL}"))
    assert set(project.outcome("net.py", targets=[]).texts) == {project.folder / "net.py"}


def test_the_own_file_comes_first_then_a_script_then_a_test(project):
    project.write("test_net.py", "from net import Net\ndef test():\n    Net(1)(torch.rand(1, 1))")
    project.write("train.py", f"from net import Net\n{CALL}")
    assert project.check(NET, "net.py", targets=[]).models[0].inputs == ["float32[3, 6]"]
    assert project.check(NET + "Net(2)(torch.rand(2, 2))", "net.py", targets=[]).models[0].inputs == ["float32[2, 2]"]


def test_the_folders_below_a_home_folder_are_other_projects(project, monkeypatch):
    lay_out(project, {"net.py": NET, "elsewhere/train.py": f"from net import Net\n{CALL}"})
    assert len(project.outcome("net.py", targets=[]).texts) == 2
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(project.folder))
    assert len(project.outcome("net.py", targets=[]).texts) == 1


def test_only_a_few_of_many_callers_are_read(project):
    lay_out(project, {f"run_{number}.py": f"from net import Net\n{CALL}" for number in range(40)} | {"net.py": NET})
    assert 1 < len(project.outcome("net.py", targets=[]).texts) < 10


def test_a_caller_is_seen_as_it_comes_changes_and_is_edited(project):
    def inputs(buffers=None):
        return project.outcome("net.py", buffers, targets=[]).files[0].models[0].inputs

    project.write("net.py", NET)
    assert inputs() != ["float32[3, 6]"]
    train = project.write("train.py", f"from net import Net\n{CALL}")
    assert inputs() == ["float32[3, 6]"]
    assert inputs({train: train.read_text().replace("3, 6", "7, 6")}) == ["float32[7, 6]"]
    project.write("train.py", "from net import Net\nNet(16)(torch.rand(3, 16))")
    assert inputs() == ["float32[3, 16]"]


def test_a_fault_is_reported_in_the_imported_file_though_the_script_has_no_torch(project):
    net = project.write("models/net.py", NET + "def batch():\n    return torch.rand(3, 5)")
    (project.folder / "train.py").write_text("from models.net import Net, batch\ndef main():\n    Net(6)(batch())\n")
    found = [(file.path, each.code) for file in project.outcome("train.py").files for each in file.diagnostics]
    assert found == [(str(project.folder / "train.py"), "shape-mismatch"), (str(net), "shape-mismatch")]


def test_circular_imports(project):
    project.write("sizes.py", f"import net\nWIDTH = 6\ndef demo():\n    net.Net(){X}")
    model = "import sizes\n" + NET.replace(", width)", ")").replace("(width", "(sizes.WIDTH")
    assert project.check(model, "net.py", targets=[]).models[0].inputs == ["float32[3, 6]"]


@pytest.mark.parametrize("imports", ["from base import Net, Plain", "from base import *"])
def test_a_subclass_of_a_model_in_another_file_is_a_model(project, imports):
    project.write("base.py", NET + "class Plain: pass")
    project.write("train.py", f"from wide import Wide\nWide(){X}")
    wide = "class Wide(Net):\n    def __init__(self):\n        super().__init__(6)\nclass Other(Plain): pass"
    assert statuses(project.check(f"{imports}\n{wide}", "wide.py", targets=[])) == {"Wide": SITE}


@pytest.mark.parametrize("imports", ["from .parts import *", "from .parts import Net", "from pkg.parts import Net"])
def test_a_package_may_import_the_file_that_is_checked(project, imports):
    lay_out(project, {"pkg/__init__.py": "from .wide import Wide", "pkg/parts.py": NET})
    report = project.check(f"{imports}\nclass Wide(Net): pass\n# forewarn: Wide(6){X}", "pkg/wide.py", targets=[])
    assert statuses(report) == {"Wide": ("checked", "comment")}


def test_a_layer_with_no_outputs_can_be_the_source_of_a_mismatch(project):
    project.write("net.py", f"nn.Sequential(nn.Linear(6, 0), nn.Linear(1, 2)){X}")
    assert [each.code for each in project.outcome("net.py", targets=[]).files[0].diagnostics] == ["shape-mismatch"]


def test_another_models_doubtful_failure_is_not_this_files(project):
    project.write(
        "train.py",
        f"""
        from net import Net
        class Other(nn.Module):
            def forward(self, x):
                assert x.sum().item() == -1
        Other()(torch.rand(40000, 40000))
        {CALL}""",
    )
    project.check(NET, "net.py", targets=[])


def test_a_fault_in_a_notebook_cell_is_shown_in_the_notebook(project):
    project.write("try.ipynb", notebook("import torch\nfrom net import Stack", f"Stack(){X}"))
    project.write(
        "net.py", "class Stack(nn.Sequential):\n    def __init__(self):\n        super().__init__(nn.Linear(4, 2))"
    )
    own, report = project.outcome("net.py", targets=[]).files
    [found] = report.diagnostics
    assert (own.diagnostics, found.code, found.range.start.line) == ([], "shape-mismatch", 3)
    assert (own.path, 4) in [(each.path, each.range.start.line) for each in found.related]


# It fails as it is built, and shows what it was given.
TELLTALE = """
class Net(nn.Module):
    def __init__(self, *args, **options):
        super().__init__()
        if options:
            raise ValueError(options["show"](options) if "show" in options else repr(options))

    def forward(self, x):
        return x

def describe(options, unit):
    return f"{options['norm'].num_features} {unit} {options['sizes'].inner} {options['lr']}"
"""
CONFIGS = {
    "nested, partial and referring": (
        {
            "conf/net.yaml": """
                width: 6
                model:
                  _target_: pkg.net.Net
                  norm: {_target_: torch.nn.BatchNorm1d, _args_: ["${width}"]}
                  show: {_target_: pkg.net.describe, _partial_: true, unit: "of ${..norm._args_[0]}"}
                  sizes: {inner: [1, 2]}
                  lr: 1e-3
            """
        },
        "6 of 6 [1, 2] 0.001",
    ),
    "an option that the primary config does not choose": (
        {
            "conf/config.yaml": "defaults: [{data: digits}, {model: other}]",
            "conf/data/digits.yaml": "classes: 10",
            "conf/model/base.yaml": "depth: 2\nclasses: 1",
            "conf/model/net.yaml": "defaults: [base]\n_target_: pkg.net.Net\n_partial_: true\nclasses: ${data.classes}",
        },
        "{'depth': 2, 'classes': 10}",
    ),
}


def errors(project, name):
    return [each.message for each in project.outcome(name, targets=[]).files[0].diagnostics if each.severity == "error"]


@pytest.mark.parametrize(("files", "shown"), CONFIGS.values(), ids=CONFIGS)
def test_a_hydra_config_builds_its_target(project, files, shown):
    lay_out(project, files | {"pkg/net.py": TELLTALE})
    [message] = errors(project, "pkg/net.py")
    assert shown in message
    assert {project.folder / name for name in files} <= set(project.outcome("pkg/net.py", targets=[]).texts)


@pytest.mark.parametrize(
    "config",
    [
        "_target_: pkg.net.Net\nwidth: ???",
        "_target_: pkg.net.Net\nwidth: ${oc.env:WIDTH}",
        "_target_: pkg.net.Net\nwidth: ${width}",
        "_target_: pkg.net.Net\nwidth: [",
        "_target_: pkg.net.Net\nwidth: &a [*a, *a]",
        "_target_: other.net.Net\nwidth: 6",
    ],
)
def test_a_config_that_is_incomplete_or_anothers_builds_nothing(project, config):
    lay_out(project, {"conf/net.yaml": config, "pkg/net.py": TELLTALE, "other/net.py": NET})
    assert errors(project, "pkg/net.py") == []


def test_a_script_instantiates_its_config(project):
    lay_out(
        project,
        {
            "pkg/net.py": BROKEN,
            "conf/config.yaml": "model: {_target_: pkg.net.Net, width: 1}\ndata: {_target_: absent.Data}",
        },
    )
    script = """
        import hydra
        @hydra.main(config_path="conf", config_name="config")
        def main(cfg):
            data = hydra.utils.instantiate(cfg.data)
            model = hydra.utils.instantiate(cfg.model, width=6)
            model(torch.rand(3, 6))
        #   ^^^^^^^^^^^^^^^^^^^^^^^ shape-mismatch
    """
    project.check(textwrap.dedent(script), "train.py", targets=[])
