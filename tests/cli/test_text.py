import io
import threading

from forewarn.api import Result
from forewarn.report import Diagnostic, Edit, FileReport, Fix, Model, Position, Range, Related, Report
from forewarn_server.cli.progress import show_progress
from forewarn_server.cli.text import render
from forewarn_server.cli.verdict import of_check


def span(line: int, start: int, end: int) -> Range:
    return Range(Position(line, start), Position(line, end))


def lines(source: str, *found: Diagnostic, models: tuple[Model, ...] = ()) -> list[str]:
    report = Report(files=[FileReport("m.py", list(models), list(found))])
    return [line.plain for line in (*render(report, {"m.py": source}), of_check(Result(report, {}, [])))]


def test_the_underline_allows_for_tabs_wide_characters_and_escapes() -> None:
    related = [Related("cause", "b.py", "built here", span(3, 4, 5))]
    found = Diagnostic(
        code="model-error",
        severity="error",
        message="[red]\x1b[2J\n",
        range=span(1, 8, 12),
        related=related,
        hint="Do.",
    )
    assert lines("\t'漢\x1b'; f(x)\r\n", found) == [
        r"m.py:1:8: error[model-error] [red]\x1b[2J\n",
        r"   1 |     '漢\x1b'; f(x)",
        "     |               ^^^^",
        "  cause: b.py:3:4: built here",
        "  hint: Do.",
        "",
        "1 error in 1 file. 0 models checked, 0 not checked.",
    ]


def test_sites_are_grouped_under_their_op() -> None:
    def site(line: int, op: str, other: int) -> Diagnostic:
        also = [Related("also", "m.py", "also here", span(other, 1, 2))]
        return Diagnostic(
            code="unsupported-op",
            severity="error",
            op=op,
            message="no",
            range=span(line, 1, 2),
            related=also,
            hint="Do.",
        )

    assert lines("", site(1, "aten::a", 3), site(2, "aten::b", 9), site(3, "aten::a", 1))[:-2] == [
        "aten::a is unsupported in 2 places:",
        "m.py:1:1: error[unsupported-op] no",
        "m.py:3:1: error[unsupported-op] no",
        "  hint: Do.",
        "",
        "aten::b is unsupported in 1 place:",
        "m.py:2:1: error[unsupported-op] no",
        "  also: m.py:9:1: also here",
        "  hint: Do.",
    ]


def test_a_model_checked_in_part_counts_as_not_checked() -> None:
    models = (Model("A", 1, "checked"), Model("B", 2, "partial"), Model("C", 3, "skipped"))
    assert lines("", models=models) == [
        "No findings in 1 file. 1 model checked, 2 not checked (1 of them checked in part). Not checked: `B` in m.py; `C` in m.py."
    ]


def test_progress_in_a_log_is_plain_lines() -> None:
    seen = threading.Event()

    class Log(io.StringIO):
        def flush(self) -> None:
            if self.getvalue().endswith("forewarn: checked 1 of 3 files\n"):
                seen.set()

    with show_progress(Log(), log_interval=0.01) as progress:
        progress(1, 3)
        assert seen.wait(60)


def test_fixes_stand_under_their_finding_and_the_safe_ones_are_counted_once() -> None:
    fixes = [Fix(title, True, title == "A", [Edit("c.yaml", title, span(2, 4, 6))]) for title in "AB"]
    found = Diagnostic(code="shape-mismatch", severity="error", message="no", range=span(1, 1, 2), fixes=fixes)
    assert lines("", found, found)[-5:] == [
        "  safe fix: c.yaml:2:4: A",
        "  fix: c.yaml:2:4: B",
        "",
        "`--fix` would apply 1 safe fix.",
        "2 errors in 1 file. 0 models checked, 0 not checked.",
    ]
