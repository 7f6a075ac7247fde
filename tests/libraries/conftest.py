import os
import sys
from pathlib import Path

import pytest

VISION = Path(sys.prefix) / "vision" / "site-packages"


@pytest.fixture
def with_vision():
    """Lines that let a program import the real torchvision and timm, which `scripts/test.py` installs apart."""
    if not VISION.exists() and not os.environ.get("CI"):
        pytest.skip("run scripts/test.py once to install torchvision and timm")
    # Beside a CPU build of torch its C++ library does not load, and its import needs these two ops declared.
    return f"""import sys
sys.path.append({str(VISION)!r})
torch.library.define("torchvision::nms", "(Tensor boxes, Tensor scores, float limit) -> Tensor")
torch.library.define("torchvision::qnms", "(Tensor boxes, Tensor scores, float limit) -> Tensor")
"""
