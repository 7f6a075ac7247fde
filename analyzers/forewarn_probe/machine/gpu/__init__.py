"""The machine's GPUs. See docs/machine.md."""

from __future__ import annotations

from forewarn_probe.engine import moves
from forewarn_probe.machine.gpu import (
    attention,
    audience,
    compilation,
    constructors,
    edges,
    generators,
    kernels,
    parallel,
    placement,
    precision,
    runtime,
)


def install() -> None:
    for part in (
        attention,
        audience,
        compilation,
        constructors,
        edges,
        generators,
        kernels,
        parallel,
        precision,
        runtime,
    ):
        part.install()
    moves.install(placement.wants_gpu)
