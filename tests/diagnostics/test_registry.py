import json
import pkgutil
from pathlib import Path
from typing import get_args

import forewarn.rules
from forewarn.diagnostics.registry import CODES, REFUSAL_RULES
from forewarn.rules import not_checked, target_unavailable
from forewarn.rules.common.pages import rules
from forewarn_probe.protocol import TARGETS, DoubtKind, RefusalKind

MANIFEST = Path(__file__).parents[2] / "vscode-client/package.json"


def test_each_rule_is_named_for_its_code():
    assert tuple(rule.CODE for rule in rules().values()) == CODES


def test_every_rule_is_registered():
    written = {each.name.replace("_", "-") for each in pkgutil.iter_modules(forewarn.rules.__path__)}
    assert written - {"common"} == set(CODES)


def test_every_kind_of_refusal_and_doubt_has_words():
    assert set(REFUSAL_RULES) == set(get_args(RefusalKind))
    assert not_checked._KINDS.keys() | target_unavailable._KINDS.keys() == set(get_args(DoubtKind))


def test_vs_code_offers_every_target():
    settings = json.loads(MANIFEST.read_text(encoding="utf-8"))["contributes"]["configuration"]["properties"]
    assert sorted(settings["forewarn.targets"]["items"]["enum"]) == sorted(TARGETS)
