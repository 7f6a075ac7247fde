"""Does TVM's Relax importer take the model, and can its sizes be computed from its inputs?"""

from __future__ import annotations

import os
from importlib.util import find_spec

from forewarn_probe.engine.calls import Example
from forewarn_probe.protocol import Doubt
from forewarn_probe.targets import Answer, Options
from forewarn_probe.targets.common import capture
from forewarn_probe.targets.tvm import graph, table


def ask(example: Example, options: Options) -> Answer:
    if options.given.get("from_fx"):
        return Answer(doubt=Doubt("stand-in", "from_fx"))
    program = capture.program(example, options)
    if isinstance(program, Answer):
        return program
    custom = set(options.given.get("custom_convert_map") or ())
    with capture.outside_engine():
        program = graph.decomposed(program, options)
        if not _can_ask_tvm():
            return table.ask(program, custom, example)
        from forewarn_probe.targets.tvm import importer, sizes

        result = importer.convert(program, custom)
        answer = graph.answer(program, result.refused, example)
        unresolved, doubt = sizes.unresolved(result, program, example, options)
        answer.refusals += unresolved
        answer.doubt = result.doubt or doubt
        return answer


def _can_ask_tvm() -> bool:
    # Beside an older torch, importing TVM would compile an extension.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    try:
        if not find_spec("tvm"):
            return False
        from forewarn_probe.targets.tvm import importer
    except (ImportError, OSError, RuntimeError):
        return False
    return importer.is_known_version()
