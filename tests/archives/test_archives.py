"""Archives from real torch 1.4 and 1.8 (`scripts/old_archives.py`), held against what this torch does with them."""

import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from forewarn.archives import container
from forewarn.archives.container import NoArchive, NoCode, open_archive
from forewarn.archives.judging import judge
from forewarn.rules.common.pages import page
from forewarn_probe.torch_compat import schemas

pytestmark = pytest.mark.filterwarnings("ignore")
SAVED = Path(__file__).with_name("saved")
ARCHIVES = sorted(SAVED.glob("*/*.pt"))


def findings(project, path):
    return project.outcome(path).files[0].diagnostics


def repacked(original, copy, change):
    """`change` takes a record's name and bytes, and gives its new bytes."""
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return copy


def with_code(project, old, new):
    def change(name, data):
        return data.replace(old, new) if name.endswith(".py") else data

    return repacked(SAVED / "1.4/divides_script.pt", project.folder / "model.pt", change)


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_verdict_is_what_a_load_and_a_call_do(project, path):
    then = json.loads(path.with_name("results.json").read_text())
    found = findings(project, path)
    grave = {each.code for each in found} - {"upgraded-op"}
    try:
        model = torch.jit.load(path)
        now = model(torch.tensor(then["input"]))
    except RuntimeError:
        assert grave == {"missing-upgrader"}
        return
    same = torch.allclose(now.double(), torch.tensor(then["results"][path.name]).double())
    assert grave == (set() if same else {"changed-op"})
    # An upgrader's code is inlined, and has no file.
    graphs = [each._c._get_method(name).inlined_graph for each in model.modules() for name in each._c._method_names()]
    inlined = set(re.findall(r"= (aten::\w+)\(.*# <string>", str(graphs)))
    upgradable = {name.partition(".")[0] for name in schemas.describe([]).upgraders}
    assert {each.op for each in found if "rewritten on load" in each.message} == inlined & upgradable


def test_nested_blocks_and_other_methods_give_the_lines_that_were_recorded(project):
    division, gelu = findings(project, SAVED / "1.4/nested_script.pt")
    assert (division.op, division.count, gelu.op) == ("aten::div", 2, "aten::gelu")
    script = (Path(__file__).parents[2] / "scripts/old_archives.py").read_text().splitlines()
    assert [(each.role, each.path) for each in division.related] == [("source", "scripts/old_archives.py")] * 2
    assert [script[each.range.start.line - 1].strip() for each in division.related] == [
        "x = x / (x + 10)",
        "return torch.div(x, 2)",
    ]


@pytest.mark.parametrize("name", ["1.4/divides_script.pt", "1.8/floors_trace.pt", "1.8/eigen_script.pt"])
def test_a_rules_page_shows_its_real_message(project, name):
    [found] = findings(project, SAVED / name)
    line = f"{found.severity}[{found.code}] {found.message}".replace(torch.__version__.partition("+")[0], "2.13.0")
    assert line in " ".join(page(found.code).split())


class Recent(torch.nn.Module):
    def forward(self, x):
        return torch.floor_divide(torch.nn.functional.gelu(x) / 3, 2)


@pytest.mark.parametrize("version", [None, b"9", b"0", b"11"])
def test_an_archive_of_todays_torch_and_other_versions(project, version):
    torch.jit.script(Recent()).save(project.folder / "new.pt")
    path = repacked(
        project.folder / "new.pt",
        project.folder / "model.pt",
        lambda name, data: version if version and name.endswith("version") else data,
    )
    found = findings(project, path)
    if version in (b"0", b"11"):
        with pytest.raises(RuntimeError, match="version"):
            torch.jit.load(path)
        assert [each.code for each in found] == ["missing-upgrader"]
        assert f"version {version.decode()}: it reads versions 1 to" in found[0].message
    else:
        places = [(each.op, each.related[0].path, each.related[0].range.start.line) for each in found]
        assert places == ([("aten::gelu", __file__, Recent.forward.__code__.co_firstlineno + 1)] if version else [])


def test_changed_arguments_cannot_be_loaded(project):
    path = with_code(project, b"torch.div(x, 2)", b"torch.relu(x, 2)")
    with pytest.raises(RuntimeError, match="rguments"):
        torch.jit.load(path)
    assert [(each.code, each.op) for each in findings(project, path)] == [("missing-upgrader", "aten::relu")]


def test_an_op_of_another_package_is_not_checked(project):
    [found] = findings(project, with_code(project, b"torch.div(", b"ops.vendor.mix("))
    assert (found.code, "vendor::mix" in found.message) == ("not-checked", True)


@pytest.mark.usefixtures("torchscript")
def test_a_load_in_source_gets_the_findings(project):
    shutil.copy(SAVED / "1.8/eigen_script.pt", project.folder / "old model.pt")
    project.check("""
        from torch import jit

        SAVED = "old model.pt"
        model = jit.load(SAVED, map_location="cpu")
        #       ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ missing-upgrader
        ignored = torch.jit.load("old model.pt")  # forewarn: ignore[missing-upgrader]
        absent = torch.jit.load("absent.pt")
        #        ^^^^^^^^^^^^^^^^^^^^^^^^^^^ not-checked
    """)


def test_other_files_are_named_for_what_they_are(project):
    folder, whole = project.folder, (SAVED / "1.8/plain_trace.pt").read_bytes()
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), folder / "program.pt2")
    (folder / "half.pt").write_bytes(whole[: len(whole) // 2])
    (folder / "text.pt").write_text("version https://git-lfs\n")
    with_code(project, b"torch.div(x, 2)", b"(" * 500 + b"x" + b")" * 500).rename(folder / "deep.pt")
    with_code(project, b"return", b" " * container.LARGEST_CODE).rename(folder / "large.pt")
    for path, words in {
        SAVED / "1.8/weights.pth": "`state_dict`",
        SAVED / "1.4/weights.pth": "checkpoints before torch 1.6",
        "program.pt2": "`torch.export` program",
        "half.pt": "truncated",
        "text.pt": "no TorchScript archive",
        "deep.pt": "nested too deeply",
        "large.pt": "larger than 32 MB",
    }.items():
        [found] = findings(project, path)
        assert (found.code, found.severity) == ("not-checked", "information")
        assert words in found.message


def test_nothing_in_an_archive_is_run(project):
    witness = project.folder / "witness"

    class Touches:
        def __reduce__(self):
            return Path.touch, (witness,)

    path = repacked(
        SAVED / "1.4/divides_script.pt",
        project.folder / "model.pt",
        lambda name, data: pickle.dumps(Touches(), 2) if name.endswith("pkl") else data,
    )
    assert [each.code for each in findings(project, path)] == ["upgraded-op"]
    assert not witness.exists()


@settings(max_examples=400, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(ARCHIVES),
    st.sampled_from(["zip", ".py", "debug_pkl", "version"]),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=6)), min_size=1, max_size=4),
)
def test_damage_gives_a_verdict_or_one_line(tmp_path, original, part, cuts):
    def damaged(data):
        for share, length, junk in cuts:
            at = int(share * len(data))
            data = data[:at] + junk + data[at + length :]
        return data

    path = tmp_path / "model.pt"
    if part == "zip":
        path.write_bytes(damaged(original.read_bytes()))
    else:
        repacked(original, path, lambda name, data: damaged(data) if name.endswith(part) else data)
    try:
        fates = judge(open_archive(path), schemas.describe).fates
    except (NoArchive, NoCode) as refusal:
        assert str(refusal).isprintable()
    else:
        assert all(fate.origins or fate.kind == "version" for fate in fates)
