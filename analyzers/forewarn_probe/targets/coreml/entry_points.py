"""The project's own `ct.convert`. It chooses the target and its options, and nothing is converted or written."""

from __future__ import annotations

import os
from typing import Any

from forewarn_probe.targets.common import deferred, exports, loading
from forewarn_probe.targets.common.deferred import Call


class ConvertedModel(exports.Converted):
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls

    def save(self, save_path: Any) -> None:
        if isinstance(save_path, (str, os.PathLike)):
            self._calls.append(Call.here("save", (os.path.basename(save_path),), {}))


def _convert(model: Any, *args: Any, **kwargs: Any) -> ConvertedModel:
    calls = [Call.here("convert", args, kwargs)]
    exports.hand_over(model, "coreml", {"calls": calls})
    return ConvertedModel(calls)


def install() -> None:
    deferred.defer("coremltools", loading.loads("coreml.conversion", "coremltools"))
    exports.add_converter("coreml", dict.fromkeys(["coremltools.convert", "coremltools.converters.convert"], _convert))
