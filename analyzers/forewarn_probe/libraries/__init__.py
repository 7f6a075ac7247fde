"""What the user's code gets in place of things that a check must not do, or cannot have. See docs/libraries.md."""

from __future__ import annotations

from forewarn_probe.libraries import (
    arguments,
    arrays,
    checkpoints,
    excuses,
    hugging_face,
    hydra,
    kernels,
    lightning,
    loaders,
    progress,
    submodules,
    trackers,
    training,
)
from forewarn_probe.libraries.vision import package as torchvision
from forewarn_probe.run import upcalls


def install() -> None:
    """No library is imported here."""
    upcalls.excusers.append(excuses.explain)
    for part in (
        arguments, arrays, checkpoints, hugging_face, hydra, kernels, lightning, loaders, progress,
        torchvision, trackers, training, submodules,
    ):  # fmt: skip
        part.install()
