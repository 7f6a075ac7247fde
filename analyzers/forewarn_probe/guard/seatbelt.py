"""macOS's sandbox, which `sandbox-exec` also applies: the kernel refuses the writes and connections of native code."""

from __future__ import annotations

import ctypes
import json
import sys
from contextlib import suppress

_PROFILE = """(version 1) (allow default)
(deny network-outbound (remote ip)) (deny file-write*) (allow file-write* {writable})"""


def restrict(writable: list[str]) -> None:
    """Forbid changes to files outside these paths, where the system can."""
    if sys.platform == "darwin":
        paths = " ".join(f"(subpath {json.dumps(each, ensure_ascii=False)})" for each in writable)
        with suppress(OSError, AttributeError):
            profile, message = _PROFILE.format(writable=paths).encode(), ctypes.c_char_p()
            ctypes.CDLL(None).sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(message))
