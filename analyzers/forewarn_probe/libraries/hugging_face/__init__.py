"""Hugging Face's libraries run for real. Only their edges are replaced: the hub, weights, devices and long loops."""

from __future__ import annotations

from forewarn_probe.libraries.hugging_face import datasets, pretrained, sampling, trainer


def install() -> None:
    for part in (datasets, pretrained, sampling, trainer):
        part.install()
