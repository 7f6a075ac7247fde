import re
from pathlib import Path

import pytest

from expectations import Project
from forewarn.rules.common.pages import manual, page, rules
from forewarn_server.cli.main import main


@pytest.mark.parametrize(
    ("code", "status", "start"),
    [
        ("shape-mismatch", 0, "# shape-mismatch\n\nPyTorch would raise here"),
        ("shape_mismach", 2, "forewarn: unknown code `shape_mismach`; the nearest valid one is `shape-mismatch`"),
    ],
)
def test_explain(code: str, status: int, start: str, capsys, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["explain", code]) == status
    assert "".join(capsys.readouterr()).startswith(start)


def test_the_manual_is_current() -> None:
    folder = Path(__file__).parents[2] / "docs/rules"
    written = {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}
    assert written == manual(), "run `python scripts/rule_pages.py`"


@pytest.mark.parametrize("code", [code for code, rule in rules().items() if not hasattr(rule, "FATES")])
def test_a_pages_example_gives_its_code(code: str, project: Project) -> None:
    project.write("model.py", re.search(r"```python\n(.*?)```", page(code), re.DOTALL)[1])
    if settings := re.search(r"```toml\n(.*?)```", page(code), re.DOTALL):
        project.write("pyproject.toml", f"[tool.forewarn]\n{settings[1]}")
    expected = {code, "deprecated-api"} if "torch.jit." in project.texts["model.py"] else {code}
    assert {found.code for found in project.outcome().files[0].diagnostics} == expected
