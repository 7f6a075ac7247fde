"""Run PyTorch code without its weights. See docs/engine.md."""

from forewarn_probe.engine.hollow.marks import is_hollow, is_on_gpu, is_tainted
from forewarn_probe.engine.hollow.memo import export_memo, import_memo
from forewarn_probe.engine.hollow.mode import Hollow
from forewarn_probe.engine.hollow.tensors import stand_in
from forewarn_probe.engine.hollow.warming import warm_up

__all__ = ["Hollow", "export_memo", "import_memo", "is_hollow", "is_on_gpu", "is_tainted", "stand_in", "warm_up"]
