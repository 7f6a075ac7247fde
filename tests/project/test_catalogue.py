import json
from pathlib import Path

from forewarn.catalogue import CODES, TARGETS
from forewarn.rules.common.pages import rules

MANIFEST = Path(__file__).parents[2] / "vscode-client/package.json"


def test_each_rule_is_named_for_its_code():
    assert tuple(rule.CODE for rule in rules().values()) == CODES


def test_vs_code_offers_every_target():
    settings = json.loads(MANIFEST.read_text(encoding="utf-8"))["contributes"]["configuration"]["properties"]
    assert sorted(settings["forewarn.targets"]["items"]["enum"]) == sorted(TARGETS)
