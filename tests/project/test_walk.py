from pathlib import Path

import pytest

from forewarn.project.settings import Settings
from forewarn.project.walk import python_files


def found(root: Path, files: dict[str, str], folder: str = ".", exclude: tuple[str, ...] = ()) -> list[str]:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return [path.relative_to(root).as_posix() for path in python_files(root / folder, Settings(root, exclude=exclude))]


def test_python_files_come_sorted(tmp_path: Path) -> None:
    files = dict.fromkeys(["z.py", "b/y.py", "a.py", "notes.txt", ".hidden/x.py"], "")
    assert found(tmp_path, files) == [".hidden/x.py", "a.py", "b/y.py", "z.py"]


def test_environments_and_caches_are_left_out(tmp_path: Path) -> None:
    names = ["a.py", "e1/pyvenv.cfg", "e1/x.py", "e2/conda-meta/h", "e2/x.py", "node_modules/x.py", ".tox/x.py"]
    assert found(tmp_path, dict.fromkeys(names, "")) == ["a.py"]


def test_a_nested_ignore_file_overrules_the_one_above(tmp_path: Path) -> None:
    files = dict.fromkeys(["gen_a.py", "top.py", "out/x.py", "sub/gen_a.py", "sub/gen_b.py", "sub/top.py"], "")
    files |= {".gitignore": "gen_*.py\n/top.py\n!\nout/", "sub/.ignore": "!gen_a.py"}
    assert found(tmp_path, files) == ["sub/gen_a.py", "sub/top.py"]


def test_ignore_files_above_apply_up_to_the_repository(tmp_path: Path) -> None:
    files = dict.fromkeys(["repo/src/a.py", "repo/src/b.py", "repo/src/c.py"], "")
    files |= {".gitignore": "a.py", "repo/.gitignore": "src/b.py", "repo/.git/info/exclude": "c.py"}
    assert found(tmp_path, files, "repo/src") == ["repo/src/a.py"]


def test_exclude_is_relative_to_the_root(tmp_path: Path) -> None:
    files = dict.fromkeys(["src/a.py", "src/a_test.py", "src/old/b.py"], "")
    assert found(tmp_path, files, "src", exclude=("src/old", "*_test.py")) == ["src/a.py"]


def test_a_folder_asked_for_by_name_is_searched(tmp_path: Path) -> None:
    files = {".gitignore": "runs/\ntmp.py", "runs/a.py": "", "runs/tmp.py": ""}
    assert found(tmp_path, files, "runs", exclude=("runs",)) == ["runs/a.py"]


@pytest.mark.posix("symbolic links")
def test_links_make_no_loop(tmp_path: Path) -> None:
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self.py").symlink_to("self.py")
    (tmp_path / "link.py").symlink_to("a.py")
    assert found(tmp_path, {"a.py": ""}) == ["a.py", "link.py"]
