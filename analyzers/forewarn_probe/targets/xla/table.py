"""What torch-xla does with each op that reaches the dispatcher. `scripts/xla/oracle.py measure` writes the table."""

from __future__ import annotations

import functools
import json
from pathlib import Path

from forewarn_probe.engine.hollow.operators import Operator

_MEASURED = json.loads(Path(__file__).with_name("table.json").read_text(encoding="utf-8"))
_OPS: dict[str, str] = _MEASURED["ops"]
# Torch picks these only for a CPU tensor. On XLA the same call is put together from ops that are lowered.
_ONLY_ON_CPU = ("_scaled_dot_product_flash_attention_for_cpu", "mkldnn_rnn_layer", "_reshape_alias")

VERSION: str = _MEASURED["version"]


@functools.cache
def verdict(op: Operator) -> str | None:
    """`lowered`, `falls_back` or `reads` (a value, on the host). None where it is not known."""
    if op.name in _ONLY_ON_CPU:
        return "lowered"
    if not op.builtin:
        return None
    if own := _OPS.get(op.id.removeprefix("aten::")):
        return None if own == "varies" else own
    # XLA runs an op that writes, or a view, as its twin that makes a new tensor.
    twins = {each for name, each in _OPS.items() if name.partition(".")[0] in (op.family, f"{op.family}_copy")}
    return twins.pop() if len(twins) == 1 and "varies" not in twins else None
