import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PINNED, CPU_INDEX, PLAIN = "torch==2.13.0+cpu", "torch --index-url", "torch"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in for pip is a shell script")


@pytest.fixture
def set_up(tmp_path):
    """Set up a checkout whose pip only keeps a log, and give the installs that it was asked for."""
    root = tmp_path / "a checkout"
    (root / ".venv/bin").mkdir(parents=True)
    shutil.copy(ROOT / "pyproject.toml", root)
    shutil.copytree(ROOT / "scripts", root / "scripts")
    spec = importlib.util.spec_from_file_location("environment", root / "scripts/environment.py")
    environment = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(environment)

    def run(*, has_torch=False, refuses="nothing", **options):
        log = root / "log"
        log.write_text("")
        environment.program("python").write_text(f"""#!/bin/sh
case "$*" in
  "-m pip install"*) shift 5; echo "$*" >> "{log}"; ! echo "$*" | grep -qE '{refuses}';;
  *find_spec*) exit {int(not has_torch)};;
  *) exec "{sys.executable}" "$@";;
esac
""")
        environment.program("python").chmod(0o755)
        environment.set_up(**options)
        return log.read_text().splitlines()

    return run


def torches(installs):
    return [line.partition(" https")[0] for line in installs if any(word.startswith("torch") for word in line.split())]


@pytest.mark.parametrize(
    ("refuses", "tried"),
    [("nothing", [PINNED]), ("[+]cpu", [PINNED, CPU_INDEX]), ("[+/]cpu", [PINNED, CPU_INDEX, PLAIN])],
)
def test_cpu_builds_of_torch_come_first(set_up, refuses, tried):
    assert torches(set_up(torch=True, dev=False, refuses=refuses)) == tried


@pytest.mark.parametrize("options", [{"torch": False}, {"torch": True, "has_torch": True}])
def test_a_torch_that_exists_is_left_alone(set_up, options):
    installs = set_up(dev=True, **options)
    assert "libcst" in installs[0] and torches(installs) == []


def test_only_a_new_need_installs_again(set_up):
    assert "pytest" not in " ".join(set_up(torch=False, dev=False)).split()
    assert "pytest" in " ".join(set_up(torch=False, dev=True)).split()
    assert set_up(torch=False, dev=False) == []


def test_a_failed_set_up_is_tried_again(set_up):
    with pytest.raises(SystemExit, match="2"):
        set_up(torch=False, dev=False, refuses="libcst")
    assert set_up(torch=False, dev=False) != []
