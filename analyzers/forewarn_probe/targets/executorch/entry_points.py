"""The project's own calls into ExecuTorch. They choose the target and its options, and nothing is lowered."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from torch.utils._pytree import tree_leaves

from forewarn_probe.engine import export_requests
from forewarn_probe.engine.export_requests import ExportRequest
from forewarn_probe.run.patches import nothing
from forewarn_probe.targets.common import deferred, exports, loading
from forewarn_probe.targets.common.deferred import Call


class ConvertedProgram(exports.Converted):
    """What `to_edge` and each later step give. It has a request for each method, with the calls so far."""

    def __init__(self, requests: dict[str, ExportRequest]) -> None:
        super().__init__(buffer=b"", write_to_file=nothing)
        self._requests = requests

    def transform(self, passes: Any, *_: Any, **__: Any) -> ConvertedProgram:
        return self._then(None, passes=passes)

    def to_backend(self, partitioner: Any) -> ConvertedProgram:
        return self._then(Call.here("to_backend", (partitioner,), {}), partitioner=partitioner)

    def to_executorch(self, config: Any = None, *args: Any, **kwargs: Any) -> ConvertedProgram:
        return self._then(Call.here("to_executorch", (config, *args), kwargs))

    def save(self, path: Any) -> None:
        if isinstance(path, str):
            self._then(Call.here("save", (os.path.basename(path),), {}))

    def _then(self, call: Call | None, passes: Any = None, partitioner: Any = None) -> ConvertedProgram:
        """Replace each request with one that has a further step. The code may also go on from this one again."""
        later = {}
        for method, request in self._requests.items():
            calls = [*request.options["calls"], *([self._narrowed(call, method)] if call else [])]
            options = {**request.options, "calls": calls, "method": method}
            if unfollowed := _unfollowed(self._of(method, passes), self._of(method, partitioner)):
                options["unfollowed"] = unfollowed
            later[method] = replace(request, options=options)
            export_requests.made[:] = [*(each for each in export_requests.made if each is not request), later[method]]
        return ConvertedProgram(later)

    def _narrowed(self, call: Call, method: str) -> Call:
        args = tuple(self._of(method, each) for each in call.args)
        return replace(call, args=args, kwargs={name: self._of(method, each) for name, each in call.kwargs.items()})

    def _of(self, method: str, option: Any) -> Any:
        """An option may be a dict with a value for each method."""
        is_by_method = isinstance(option, dict) and not self._requests.keys().isdisjoint(option)
        return option.get(method) if is_by_method else option


def _unfollowed(passes: Any, partitioner: Any) -> str | None:
    if isinstance(passes, deferred.Deferred) or passes:
        return "the project's own passes"
    names = (deferred.name_of(each) for each in tree_leaves(partitioner) if each is not None)
    return next((name for name in names if not name.startswith("Xnnpack")), None)


def _start(programs: Any) -> ConvertedProgram:
    methods = programs if isinstance(programs, dict) else {"forward": programs}
    return ConvertedProgram(
        {name: exports.hand_over(each, "executorch", {"calls": []}) for name, each in methods.items()}
    )


def _to_edge(
    programs: Any, constant_methods: Any = None, compile_config: Any = None, *args: Any, **kwargs: Any
) -> ConvertedProgram:
    return _start(programs)._then(Call.here("to_edge", (constant_methods, compile_config, *args), kwargs))


def _lower(
    programs: Any,
    transform_passes: Any = None,
    partitioner: Any = None,
    constant_methods: Any = None,
    compile_config: Any = None,
    *args: Any,
    **kwargs: Any,
) -> ConvertedProgram:
    call = Call.here(
        "to_edge_transform_and_lower", (None, partitioner, constant_methods, compile_config, *args), kwargs
    )
    return _start(programs)._then(call, transform_passes, partitioner)


def install() -> None:
    is_usable = loading.loads("executorch.lowering", "executorch")
    # Its other packages have layers, which a model may need.
    for part in ("backends", "devtools", "exir", "runtime"):
        deferred.defer(f"executorch.{part}", is_usable)
    for module in ("executorch.exir", "executorch.exir.program"):
        exports.add_converter(
            "executorch", {f"{module}.to_edge": _to_edge, f"{module}.to_edge_transform_and_lower": _lower}
        )
