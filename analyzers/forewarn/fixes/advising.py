"""The causes of a check's faults, which are known at once, and their fixes, which have to be tried."""

import libcst as cst

from forewarn.facts import Facts
from forewarn.fixes.proposal import Proposal
from forewarn.fixes.proposing import causes_of, proposals_for
from forewarn.fixes.trying import Advice, Recheck, advise, place_of
from forewarn.project.files import Files, Unreadable
from forewarn_probe.protocol import Fault

_MOST_FAULTS = 8


class Adviser:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._proposals: dict[object, list[Proposal]] = {}
        self._tried: dict[object, Advice] = {}

    def advice_on(self, fault: Fault) -> Advice:
        return self._tried.get(place_of(fault)) or Advice(causes_of(self._proposals_for(fault)), [])

    def try_fixes(self, facts: Facts, recheck: Recheck) -> bool:
        """Return whether there was any to try."""
        for fault in facts.certain_faults:
            proposals, place = self._proposals_for(fault), place_of(fault)
            if place not in self._tried and len(self._tried) < _MOST_FAULTS and any(each.edits for each in proposals):
                self._tried[place] = advise(fault, proposals, facts, self._files, recheck)
        return bool(self._tried)

    def _proposals_for(self, fault: Fault) -> list[Proposal]:
        if (place := place_of(fault)) not in self._proposals:
            try:
                self._proposals[place] = proposals_for(fault, self._files)
            except (Unreadable, cst.ParserSyntaxError, RecursionError):
                self._proposals[place] = []
        return self._proposals[place]
