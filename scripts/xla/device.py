"""Real torch-xla, on the CPU. The scripts that run in the oracle's environment import it from here."""

import os

# With these, torch-xla looks for no TPU and asks no cloud metadata server.
os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1", XLA_REGISTER_INSTALLED_PLUGINS="0")

import torch
import torch_xla
from torch_xla.debug import metrics

VERSION = f"torch-xla {torch_xla.__version__.partition('+')[0]}"
DEVICE = torch.device("xla", 0)
READ = "aten::_local_scalar_dense"
sync = torch_xla.sync
forget = metrics.clear_all


def fallbacks() -> set[str]:
    return set(metrics.executed_fallback_ops())


def count(metric: str) -> int:
    return (metrics.metric_data(metric) or [0])[0]
