"""One simulated machine, on which the real libraries run. See docs/machine.md."""

from forewarn_probe.machine import clock, cluster, programs, workers


def install() -> None:
    for part in (clock, cluster, programs, workers):
        part.install()
