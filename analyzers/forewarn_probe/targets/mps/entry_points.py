"""A run that uses `mps` is watched from then on. Code whose only GPU is Apple's is told that it is on a Mac."""

from __future__ import annotations

import re

from forewarn_probe.machine.gpu import placement, runtime
from forewarn_probe.programs import program
from forewarn_probe.run.places import sources
from forewarn_probe.targets.common import eager
from forewarn_probe.targets.mps import fallback, watch

_ASKS_FOR_MPS = re.compile(r"mps\.is_(available|built)")
_MAY_CHOOSE_CUDA = re.compile(r"""["']cuda\b|\.cuda\(""")


def _is_on_a_mac(path: str) -> bool:
    text, targets = sources.get(path, ""), program.current.plan.targets
    if not _ASKS_FOR_MPS.search(text):
        return False
    return "mps" in (targets or ()) or not _MAY_CHOOSE_CUDA.search(text)


def install() -> None:
    runtime.is_on_a_mac = _is_on_a_mac
    placement.when_asked_for["mps"] = watch.follow_the_run
    eager.chosen_by_moves("mps")
    fallback.install()
