"""What the guard raises, and how it is told from the user's own errors."""

from __future__ import annotations

import errno
import os
from typing import NoReturn

from forewarn_probe.guard import native
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import doubts


class Refused(PermissionError):
    """An `OSError`, since libraries often catch those and go on."""

    def __init__(self, doubt: Doubt) -> None:
        super().__init__(errno.EACCES, f"a check does not {doubt.subject}")
        self.doubt = doubt


def refuse(action: str) -> NoReturn:
    doubt = Doubt("refused", action)
    doubts.note(doubt)
    raise Refused(doubt)


def doubt_about(error: BaseException) -> Doubt | None:
    """The refusal that may lie behind an error. The kernel's refusals are noted nowhere, and show only here."""
    if isinstance(error, Refused):
        return error.doubt
    if isinstance(error, native.Unguarded):
        return Doubt("unguarded", error.name or "")
    if os.strerror(errno.EACCES) in str(error) or os.strerror(errno.EPERM) in str(error):
        return Doubt("refused", "write a file")
    if os.strerror(errno.ENETUNREACH) in str(error):
        return Doubt("refused", "open a network connection")
    return None
