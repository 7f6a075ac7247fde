"""Hands what a target refuses to the rule for that kind of refusal, once for each op and place."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from forewarn.diagnostics.registry import REFUSAL_RULES
from forewarn.project.files import Files
from forewarn.rules.common.pages import rules
from forewarn.rules.common.spot import Finding, Spot
from forewarn_probe.protocol import Refusal, Verdict


def findings(verdicts: list[Verdict], files: Files) -> Iterator[tuple[Verdict, Refusal, Finding]]:
    refusals = [(verdict, refusal) for verdict in verdicts for refusal in verdict.refusals if refusal.stack]
    counts = Counter[object]()
    for verdict, refusal in refusals:
        counts[_site_of(verdict, refusal)] += refusal.count
    for verdict, refusal in refusals:
        if total := counts.pop(_site_of(verdict, refusal), 0):
            found: Finding = rules()[REFUSAL_RULES[refusal.kind]].check(
                verdict, refusal, Spot(files, refusal.stack, refusal.layer)
            )
            diagnostic = replace(found.diagnostic, targets=[verdict.target], op=refusal.op, count=total)
            yield verdict, refusal, replace(found, diagnostic=diagnostic)


def _site_of(verdict: Verdict, refusal: Refusal) -> object:
    options = verdict.opset, refusal.details.get("fullgraph")
    return verdict.target, verdict.asked, options, refusal.kind, refusal.op, refusal.stack[0].span
