"""One check's findings about old APIs: those that the text shows, and those that the run met."""

from dataclasses import replace

from forewarn.deprecations.faults import use_behind
from forewarn.deprecations.table import Version
from forewarn.deprecations.uses import Use, is_patched, may_have_uses, uses_in
from forewarn.diagnostics.facts import Facts
from forewarn.project.files import Files
from forewarn.project.source import Source
from forewarn.report import Fix
from forewarn.rules import deprecated_api, removed_api
from forewarn.rules.common.spot import Finding, Spot
from forewarn.runner.interpreter import find_interpreter, torch_version
from forewarn_probe.protocol import Fault

_OLDEST_SUPPORTED = (2, 4)


class Review:
    def __init__(self, source: Source, files: Files, python: str | None) -> None:
        self.files = files
        self.fixes: dict[Use, Fix] = {}
        self._written = [use for use in uses_in(source) if use.certain] if may_have_uses(source.text) else []
        # A file with nothing old in it starts no process.
        self._version: Version = (self._written and torch_version(find_interpreter(python))) or _OLDEST_SUPPORTED

    def found(self, facts: Facts) -> dict[Use, Finding]:
        """A call that is both written and met is there once."""
        texts = [each.text for each in self.files.read.values()]
        found = {
            use: removed_api.of_use(use) if use.change.is_removed_in(self._version) else deprecated_api.check(use)
            for use in self._written
            if use.change.applies_to(self._version) and not any(is_patched(use.change, text) for text in texts)
        }
        return found | {use: removed_api.of_use(use) for use in map(self.behind, facts.certain_faults) if use}

    def findings(self, facts: Facts) -> list[Finding]:
        return [
            replace(each, diagnostic=replace(each.diagnostic, fixes=[self.fixes[use]])) if use in self.fixes else each
            for use, each in self.found(facts).items()
        ]

    def behind(self, fault: Fault) -> Use | None:
        spot = Spot(self.files, fault.stack, fault.layer)
        return use_behind(fault, spot.source, spot.range)
