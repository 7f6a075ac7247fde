from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, expect

MODEL = """\
import torch
from torch import nn


# forewarn: Net()(torch.randn(2, 4, 2, 2))
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(12, 4)

    def forward(self, x):
        return self.fc(x.flatten(1))
"""


def test_a_squiggle_explains_itself_and_goes_with_a_typed_fix_or_a_quick_one(
    workspace: Path, open_file: Callable[[Path], Page]
) -> None:
    file = workspace / "model.py"
    file.write_text(MODEL)
    page = open_file(file)
    squiggle = page.locator(".squiggly-error")
    expect(squiggle).to_have_count(1)

    # The text lies over the squiggle, so Playwright would not call it hoverable.
    squiggle.hover(force=True)
    hover = page.locator(".monaco-hover:visible")
    expect(hover.locator("strong").first).to_have_text("Hint")
    expect(hover).to_contain_text("forewarn(shape-mismatch)")
    expect(hover).to_contain_text("model.py(9, ")
    assert hover.inner_text().count("expects 12 features but gets 16") == 1
    page.screenshot(path=workspace / "hover.png")
    page.keyboard.press("Escape")

    page.locator(".view-line").get_by_text("12", exact=True).dblclick()
    page.keyboard.type("16")
    expect(page.locator(".tab.dirty")).to_have_count(1)
    expect(squiggle).to_have_count(1)
    page.keyboard.press("Control+s")
    expect(squiggle).to_have_count(0)
    assert file.read_text() == MODEL.replace("12", "16")

    page.keyboard.press("Control+z")
    page.keyboard.press("Control+s")
    expect(squiggle).to_have_count(1)
    squiggle.click(force=True)
    expect(page.locator(".codicon-lightbulb-autofix, .codicon-gutter-lightbulb-auto-fix").first).to_be_visible()
    page.keyboard.press("Control+.")
    actions = page.locator(".action-widget .monaco-list-row.action")
    expect(actions.first).to_contain_text("Change 12 to 16")
    expect(actions.filter(has_text="Ignore")).to_contain_text("shape-mismatch")
    page.keyboard.press("Enter")
    expect(page.locator(".view-line", has_text="Linear")).to_contain_text("(16,")
    expect(squiggle).to_have_count(0)
    assert file.read_text() == MODEL


def test_a_missing_server_says_what_to_do(tmp_path: Path, open_file: Callable[[Path], Page]) -> None:
    (tmp_path / "model.py").write_text(MODEL)
    page = open_file(tmp_path / "model.py")
    expect(page.locator(".notifications-toasts")).to_contain_text("Install it there, or set forewarn.serverPath")
