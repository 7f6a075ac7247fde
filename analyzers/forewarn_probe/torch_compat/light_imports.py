"""Meta kernels import dynamo only to turn it off, and sympy to compare plain numbers. A cold check does without."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, NoReturn

import torch

_DYNAMO = "torch._dynamo"
_UNCHANGED = (
    "expect_true", "guard_or_false", "guard_or_true", "guard_size_oblivious", "guarding_hint_or_throw",
    "statically_known_true",
)  # fmt: skip


def _equal(left: Any, right: Any) -> bool:
    return bool(list(left) == list(right) if isinstance(left, (tuple, list)) else left == right)


# What each gives where no size is symbolic.
_MEMBERS: dict[str, dict[str, Any]] = {
    _DYNAMO: {"disable": lambda function, *args, **kwargs: function},
    "sympy": {"Basic": type("Basic", (), {})},
    "torch.fx.experimental.symbolic_shapes": {
        **dict.fromkeys(_UNCHANGED, lambda value, *args, **kwargs: value),
        "has_guarding_hint": lambda value: True,
        "is_nested_int": lambda value: False,
        "sym_and": lambda *values: all(values),
        "sym_or": lambda *values: any(values),
        "sym_eq": _equal,
    },
}


class _NoImports:
    """A module that was first imported beside a stand-in would keep it."""

    def find_spec(self, name: str, *_: Any) -> NoReturn:
        raise ImportError(name)


@contextmanager
def if_enough() -> Iterator[None]:
    """A block that needs more than the stand-ins ends early, and is to be run again."""
    absent = [name for name in _MEMBERS if name not in sys.modules]
    for name in absent:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(_MEMBERS[name])
    if _DYNAMO in absent:
        vars(torch)["_dynamo"] = sys.modules[_DYNAMO]
    sys.meta_path.insert(0, finder := _NoImports())
    try:
        with suppress(ImportError, AttributeError):
            yield
    finally:
        sys.meta_path.remove(finder)
        for name in absent:
            del sys.modules[name]
        if _DYNAMO in absent:
            del vars(torch)["_dynamo"]
