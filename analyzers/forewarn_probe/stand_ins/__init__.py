"""What the user's code gets in place of things that a check must not do, or cannot have."""

from __future__ import annotations

from collections.abc import Mapping

from forewarn_probe.stand_ins import arguments, exports, packages, training


def install(sources: Mapping[str, str]) -> None:
    arguments.install()
    training.install()
    for name, stand_in in {**exports.EXAMPLE_CALLS, **exports.UNCHANGED}.items():
        (packages.patch if name.startswith("torch.") else packages.replace)(name, stand_in)
