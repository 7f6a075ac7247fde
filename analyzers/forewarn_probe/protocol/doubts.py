"""Reasons why a run here may differ from a real one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from forewarn_probe.protocol.messages import Message
from forewarn_probe.protocol.places import Span

DoubtKind = Literal[
    "absent", "archive", "argument", "arguments", "await", "backend", "backend-missing", "backend-version",
    "backward", "branch", "cap", "caught", "cell-magic", "checkpoint", "crash", "cut", "data", "dataset", "default",
    "empty", "internal", "library", "no-python",
    "example", "exit", "export", "failed", "fault", "file", "flag", "foreign-op", "front-end", "gpu-kernels",
    "hardware", "hub", "import", "kernel", "left-out", "legacy-graph", "limit", "loop", "member", "memory",
    "memory-limit", "nested", "no-code", "no-example", "no-forward", "no-input", "ops", "opset", "other-opset",
    "other-rank", "placeholder", "pretrained", "provider", "ranks",
    "refused", "removed", "run", "sampled", "search", "stand-in", "syntax", "timeout",
    "too-large", "torch-version", "training", "transform", "unmeasured", "unreadable", "unset", "untrained", "unfilled",
    "unfollowed", "unguarded", "values",
    "weights-code", "weights-damaged", "weights-guess", "weights-kind", "weights-large", "weights-pointer",
    "weights-stale", "weights-wrapper",
]  # fmt: skip
"""`rules/not_checked.py` words each, or `rules/target_unavailable.py` where it keeps a target from running."""


@dataclass(frozen=True)
class Doubt(Message):
    """Something that the run lacked or guessed."""

    kind: DoubtKind
    subject: str
    span: Span | None = None
