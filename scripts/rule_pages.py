"""Write `docs/rules/` from the rules' docstrings: `python scripts/rule_pages.py`, in the project's environment."""

from pathlib import Path

from forewarn.rules.common.pages import manual

if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "docs/rules"
    folder.mkdir(exist_ok=True)
    for page in folder.glob("*.md"):
        page.unlink()
    for name, text in manual().items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
