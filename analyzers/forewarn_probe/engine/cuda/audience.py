"""Who is asking. The user's code is told of a GPU; libraries are not, or they would reach for its kernels."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

is_user_file: Callable[[str], bool] | None = None


def _is_users(frame: FrameType | None) -> bool:
    return frame is not None and is_user_file is not None and is_user_file(frame.f_code.co_filename)


def _caller() -> FrameType | None:
    """Where the call that the function mode is handling was made."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "__torch_function__":
        frame = frame.f_back
    while frame and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return frame


def user_is_asking() -> bool:
    return _is_users(_caller())


def library_is_asking() -> bool:
    """One other than torch, whose own layers move nothing that they are handed."""
    frame = _caller()
    package = str(frame.f_globals.get("__name__")).partition(".")[0] if frame else "torch"
    return package not in ("torch", "forewarn_probe") and not _is_users(frame)


def caller_outside_torch() -> str:
    """Who has called the caller: `user`, `library` or `torch`. Torch's thin wrappers in `amp` do not count."""
    frame = sys._getframe(2)
    while frame.f_back and ".amp." in str(frame.f_globals.get("__name__")):
        frame = frame.f_back
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return "user" if _is_users(frame) else "torch" if package in ("torch", "forewarn_probe") else "library"


def for_user(answer: Callable[[], Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def ask(*args: Any, **kwargs: Any) -> Any:
        return answer() if _is_users(sys._getframe(1)) else original(*args, **kwargs)

    return ask
