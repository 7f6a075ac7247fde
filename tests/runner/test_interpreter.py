import os
import sys
import venv

import pytest

from forewarn.errors import ForewarnError
from forewarn.runner.interpreter import find_interpreter


@pytest.fixture(autouse=True)
def nothing_active(monkeypatch):
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "FOREWARN_PYTHON"):
        monkeypatch.delenv(variable, raising=False)


def environment(folder, torch):
    venv.create(folder, symlinks=os.name == "posix")
    if torch:
        package = next(folder.rglob("site-packages")) / "torch"
        package.mkdir()
        (package / "__init__.py").touch()
    return str(folder / ("bin/python" if os.name == "posix" else "Scripts/python.exe"))


def test_a_request_wins_and_keeps_its_link(tmp_path, monkeypatch):
    python = environment(tmp_path / "my env", torch=False)
    monkeypatch.setenv("FOREWARN_PYTHON", sys.executable)
    monkeypatch.chdir(tmp_path)
    assert find_interpreter(os.path.relpath(python)) == python
    assert find_interpreter("my env") == python


def test_the_variable_stands_in_for_a_request(tmp_path, monkeypatch):
    python = environment(tmp_path, torch=False)
    monkeypatch.setenv("FOREWARN_PYTHON", python)
    assert find_interpreter(None) == python


def test_a_missing_interpreter_is_named(tmp_path):
    with pytest.raises(ForewarnError, match=r"no Python at `.*absent`.*--python"):
        find_interpreter(str(tmp_path / "absent"))


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
@pytest.mark.parametrize("torch", [True, False])
def test_the_active_environment_is_used_if_it_has_torch(tmp_path, monkeypatch, variable, torch):
    python = environment(tmp_path, torch)
    monkeypatch.setenv(variable, str(tmp_path))
    assert find_interpreter(None) == (python if torch else sys.executable)


def test_torch_may_come_from_the_system_site_packages(tmp_path, monkeypatch):
    environment(tmp_path / "base", torch=True)
    python = environment(tmp_path / "active", torch=False)
    (tmp_path / "active/pyvenv.cfg").write_text(f"home = {tmp_path / 'base/bin'}\ninclude-system-site-packages = true")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert find_interpreter(None) == python
