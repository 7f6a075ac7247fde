import sys
from pathlib import Path

import pytest

from forewarn.runner.pool import Limits, ProbePool
from forewarn_probe.protocol import Plan, Working

ENTRY = Path(__file__).with_name("entry.py")
ROOMY = Limits(seconds=120, megabytes=2000)


class Probe:
    """A pool whose children execute source text."""

    def __init__(self, **options):
        self.pool = ProbePool(entry=ENTRY, **options)

    def start(self, source, limits=ROOMY, cancel=None, python=sys.executable):
        return self.pool.run(python, Plan(path="plan.py", sources={"plan.py": source}), limits, cancel)

    def run(self, source, **options):
        """What the source said, and the `Stopped` message if there is one."""
        return [message.on if isinstance(message, Working) else message for message in self.start(source, **options)]


@pytest.fixture(scope="session")
def shared_probe():
    probe = Probe(jobs=2)
    yield probe
    probe.pool.close()


@pytest.fixture
def new_probe():
    probes = []

    def make(**options):
        probes.append(Probe(**options))
        return probes[-1]

    yield make
    for probe in probes:
        probe.pool.close()
