"""One simulated machine, on which the real libraries run. See docs/machine.md."""

from forewarn_probe.machine import clock, cluster, gpu, programs, workers


def install() -> None:
    for part in (gpu, clock, cluster, programs, workers):
        part.install()
