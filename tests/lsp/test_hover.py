from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from forewarn.diagnostics.outcome import Outcome, Summary
from forewarn.ide.hover import hover
from forewarn.ide.markdown import prose
from forewarn.report import Diagnostic, FileReport, Model, Position, Range, Related

PATH = Path("/project/my_net.py")
NAME = Range(Position(1, 7), Position(1, 10))


def test_a_finding_gives_its_hint_cause_and_calls() -> None:
    related = [Related("call", str(PATH), "`Net` calls it", NAME), Related("cause", str(PATH), "built here", NAME)]
    found = Diagnostic(code="model-error", severity="error", message="a*b", range=NAME, related=related, hint="Do `x`.")
    *lines, _, page = hover(PATH, NAME.start, [found], None).markdown.splitlines()
    assert page.endswith("More: `forewarn explain model-error`")
    assert lines == [
        r"**model-error**: a\*b",
        "",
        "**Hint**: Do `x`.",
        "",
        "**Cause**",
        r"- [my\_net.py:1](file:///project/my_net.py#L1): built here",
        "",
        "**Reached through**",
        r"- [my\_net.py:1](file:///project/my_net.py#L1): `Net` calls it",
    ]


def test_a_models_name_gives_its_status_and_notes() -> None:
    report = FileReport(str(PATH), [Model("Net", 1, "skipped", reason="No example.")], [])
    outcome = Outcome(
        [report],
        {PATH: "class Net(BaseNet): ..."},
        [Summary(PATH, NAME, "jit-trace", "It cannot be traced.", None, [])],
    )
    found = hover(PATH, NAME.start, [], outcome)
    assert found.range == NAME
    assert (
        found.markdown
        == "**Forewarn**: `Net` was not checked.\n\nNo example.\n\n---\n\n`jit-trace`: It cannot be traced."
    )
    assert hover(PATH, NAME.end, [], outcome) is None


@pytest.mark.parametrize(
    "text", ["![x](y.png)", "<b>x</b>", "__init__ *a*", "# x", "- x", "1. x", "a ` b", "``x``", r"\[x](y)", "&amp;"]
)
def test_the_users_text_renders_as_itself(text: str) -> None:
    _, inline, _ = MarkdownIt().parse(prose(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text)]
