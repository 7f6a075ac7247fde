"""`--fix` and `--diff`: twice with real torch, and else with a checker that wants each `a` to be a `b`."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from forewarn.diagnostics.outcome import Outcome
from forewarn.fixes.apply import Autofix
from forewarn.fixes.editing import apply, compatible
from forewarn.project.files import Files
from forewarn.report import Diagnostic, Edit, FileReport, Fix, Position, Range
from forewarn_server.cli.autofix import print_diff
from forewarn_server.cli.main import main

DIGITS = (Path(__file__).parents[2] / "examples/digits.py").read_bytes()


@pytest.fixture
def file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("pyproject.toml").write_text("[tool.forewarn]\ntargets = []")
    return tmp_path / "my model.py"


def edit(start: int, end: int, text: str, path: object = "m.py", line: int = 1) -> Edit:
    return Edit(str(path), text, Range(Position(line, start), Position(line, end)))


def outcome(texts: dict[Path, str], edits: list[Edit], safe: bool = True) -> Outcome:
    fixes = [Fix("Change it", True, safe, edits)] if edits else []
    found = Diagnostic(code="model-error", severity="error", message="", range=edit(1, 1, "").range, fixes=fixes)
    return Outcome([FileReport(str(next(iter(texts))), [], [found])], texts)


def mend(
    *paths: Path, dry: bool = False, swaps: dict[str, str] | None = None, between: Callable[[], object] = lambda: None
) -> Autofix:
    swaps = swaps or {"a": "b"}

    def check(paths, buffers):
        for path in paths:
            source = Files(buffers)[path]
            edits = [
                edit(found.start() + 1, found.end() + 1, swaps[found[0]], path, number)
                for number, line in enumerate(source.lines, 1)
                for found in re.finditer(rf"\b({'|'.join(swaps)})\b", line)
            ]
            yield path, outcome({path: source.text}, edits[:1])

    autofix, first = Autofix(dry), dict(check(paths, {}))
    between()
    autofix.run(first, lambda paths, buffers: dict(check(paths, buffers)))
    return autofix


def test_diff_shows_what_fix_then_does(file: Path, capfd: pytest.CaptureFixture[str]) -> None:
    file.write_bytes(DIGITS)
    assert main(["check", ".", "--diff"]) == 1
    diff, remarks = capfd.readouterr()
    assert "-        self.fc1 = nn.Linear(9126, 128)\n+        self.fc1 = nn.Linear(9216, 128)\n" in diff
    assert "Would fix my model.py:13: Change 9126 to 9216" in remarks
    assert file.read_bytes() == DIGITS
    assert main(["check", ".", "--fix"]) == 0
    assert capfd.readouterr().out.splitlines() == [
        "Fixed my model.py:13: Change 9126 to 9216",
        "No findings in 1 file. 1 model checked, 0 not checked. 1 run finished. Reached forward.",
    ]
    assert file.read_bytes() == DIGITS.replace(b"9126", b"9216")


@pytest.mark.posix("permission bits")
@pytest.mark.parametrize("data", [b"\xef\xbb\xbf'\xc3\xa9', a\r\n\x0c\na", b"# coding: latin-1\n'\xe9', a\ra\n"])
def test_only_the_fixes_change_and_the_diff_is_a_patch(file: Path, data: bytes, capfdbinary) -> None:
    file.write_bytes(data)
    file.chmod(0o751)
    mended = re.sub(rb"\ba\b", b"b", data)
    print_diff(mend(file, dry=True))
    patch = capfdbinary.readouterr().out
    assert file.read_bytes() == data
    assert len(mend(file).fixes) == 2
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (mended, 0o751)
    assert len(list(file.parent.iterdir())) == 2
    subprocess.run(["git", "apply", "-p0", "--reverse", "--whitespace=nowarn"], input=patch, check=True)
    assert file.read_bytes() == data


@pytest.mark.posix("symbolic links")
def test_a_link_stays_one_and_its_file_is_fixed_once(file: Path) -> None:
    file.write_text("a")
    (link := file.with_name("link.py")).symlink_to(file)
    autofix = mend(link, file, swaps={"a": "long"})
    assert (link.is_symlink(), file.read_text(), len(autofix.fixes), autofix.left_alone) == (True, "long", 1, {})


def test_a_file_that_changed_is_left_alone(file: Path) -> None:
    file.write_text("a")
    autofix = mend(file, between=lambda: file.write_text("a = 1"))
    assert (file.read_text(), autofix.left_alone) == ("a = 1", {file: "it changed since it was read"})


def test_a_fix_that_needs_a_read_only_file_changes_no_file(file: Path) -> None:
    texts = {file: "a", (config := file.with_name("config.yaml")): "a"}
    for path in texts:
        path.write_text("a")
    config.chmod(0o444)
    autofix = Autofix(dry=False)
    autofix.run({file: outcome(texts, [edit(1, 2, "b", path) for path in texts])}, lambda *_: {})
    assert (file.read_text(), config.read_text(), autofix.left_alone) == ("a", "a", {config: "it is read-only"})


def test_an_unsafe_fix_is_not_applied(file: Path) -> None:
    file.write_text("a")
    Autofix(dry=False).run({file: outcome({file: "a"}, [edit(1, 2, "b", file)], safe=False)}, lambda *_: {})
    assert file.read_text() == "a"


@pytest.mark.parametrize(("swaps", "applied"), [({"a": "b", "b": "a"}, 1), ({"a": "-a"}, 10)])
def test_the_rounds_end(file: Path, swaps: dict[str, str], applied: int) -> None:
    file.write_text("a")
    assert len(mend(file, swaps=swaps).fixes) == applied


def test_repeated_and_overlapping_edits_are_applied_once() -> None:
    first, beside = [edit(1, 3, "X")], [edit(1, 3, "X"), edit(3, 4, "Y")]
    candidates = [first, first, [edit(2, 4, "Z"), edit(5, 5, "!")], [edit(1, 1, "<")], beside]
    assert [fix.edits for fix in compatible(Fix("", True, True, each) for each in candidates)] == [first, beside]
    assert apply("abcd", first + beside) == "XYd"
    with pytest.raises(ValueError, match="overlap"):
        apply("abcd", [*first, edit(2, 4, "Z")])


def test_an_interrupted_fix_says_which_files_it_has_changed(file: Path, monkeypatch, capsys) -> None:
    def interrupted(paths, overrides, jobs, progress, autofix, *_):
        autofix.after[file] = b""
        raise KeyboardInterrupt

    monkeypatch.setattr("forewarn_server.cli.check.run", interrupted)
    file.write_text("")
    assert main(["check", "--fix", file.name]) == 130
    assert "Stopped early, after changing my model.py" in capsys.readouterr().err
