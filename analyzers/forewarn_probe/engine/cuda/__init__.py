"""Act as a machine with one GPU. See docs/engine.md."""

from __future__ import annotations

from forewarn_probe.engine.cuda import (
    compilation,
    constructors,
    generators,
    kernels,
    moves,
    parallel,
    placement,
    precision,
    runtime,
)


def install() -> None:
    """Patch, for the life of the process, what `edges.call` cannot reach."""
    for part in (compilation, constructors, generators, kernels, parallel, precision, runtime):
        part.install()
    moves.install(placement.wants_gpu)
