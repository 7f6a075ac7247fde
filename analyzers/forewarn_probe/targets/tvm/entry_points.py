"""The project's own calls into TVM. They choose the target, and nothing is imported or built."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NoReturn

from forewarn_probe.engine import export_requests, layers
from forewarn_probe.libraries import packages
from forewarn_probe.protocol import Doubt
from forewarn_probe.run.doubts import Unavailable
from forewarn_probe.targets.common import exports

_FRONT_END = "tvm.relax.frontend.torch"


def _from_exported_program(exported_program: Any, **options: Any) -> Any:
    request = exported_program.request if isinstance(exported_program, exports.Exported) else None
    if request is None:
        raise Unavailable(Doubt("export", "from_exported_program"))
    # The export's call stays the request's place, so that both targets share one capture.
    export_requests.made.append(replace(request, target="tvm", options={**request.options, **options}))
    return exported_program


def _from_fx(model: Any, *_: Any, **__: Any) -> NoReturn:
    """This importer is not asked, and the model's status says so. A traced module keeps its class's name."""
    for kind in layers.user_classes:
        if kind.__name__ == type(model).__name__:
            export_requests.note(getattr(kind, "forward", None), "tvm", {"from_fx": True})
    _build()


def _build(*_: Any, **__: Any) -> NoReturn:
    raise Unavailable(Doubt("export", "build"))


def install() -> None:
    exports.EXAMPLE_CALLS[f"{_FRONT_END}.from_exported_program"] = _from_exported_program
    exports.EXAMPLE_CALLS[f"{_FRONT_END}.from_fx"] = _from_fx
    for name in ("tvm.build", "tvm.compile", "tvm.relax.build"):
        packages.replace(name, _build)
