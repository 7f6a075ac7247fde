"""The project's own `ov.convert_model`. It chooses the target and its options, and nothing is converted or written."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map

from forewarn_probe.libraries import packages
from forewarn_probe.run.patches import nothing
from forewarn_probe.targets.common import deferred, exports, loading
from forewarn_probe.targets.common.deferred import Call


def _convert_model(
    input_model: Any, input: Any = None, output: Any = None, example_input: Any = None, *args: Any, **kwargs: Any
) -> exports.Converted:
    # The target passes the example itself, in the form that its capture takes.
    options = {"calls": [Call.here("convert_model", (input, output, None, *args), kwargs)]}
    if isinstance(input_model, nn.Module) and example_input is not None:
        given = tree_map(lambda each: torch.tensor(each) if type(each).__name__ == "ndarray" else each, example_input)
        inputs, named = ((), given) if hasattr(given, "keys") else (tuple(given) if type(given) is list else given, {})
        route = exports.EXPORT if kwargs.get("dynamo") else exports.TRACE
        exports.call(input_model.eval(), inputs, dict(named), "openvino", {**options, "route": route})
    else:
        # OpenVINO scripts a module that comes without an example.
        scripts = {"unfollowed": "a scripted model"} if isinstance(input_model, nn.Module) else {}
        exports.hand_over(input_model, "openvino", {**options, **scripts, "has_example": example_input is not None})
    return exports.Converted(_calls=options["calls"])


def _save_model(model: Any, output_model: Any, *_: Any, **__: Any) -> None:
    if isinstance(model, exports.Converted) and isinstance(output_model, (str, os.PathLike)):
        vars(model).get("_calls", []).append(Call.here("save_model", (os.fspath(output_model),), {}))


def install() -> None:
    # `import openvino` would send telemetry, also where a library asks for it. Without this package it sends none.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    deferred.defer("openvino", loading.loads("openvino.conversion", "openvino"))
    exports.add_converter(
        "openvino", dict.fromkeys(["openvino.convert_model", "openvino.tools.ovc.convert_model"], _convert_model)
    )
    packages.replace("openvino.save_model", _save_model)
    packages.replace("openvino.serialize", nothing)
