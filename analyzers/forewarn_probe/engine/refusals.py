"""Raises what CUDA raises for a tensor or a generator that is on the wrong device."""

from __future__ import annotations

from typing import NoReturn

from forewarn_probe.protocol import DeviceProblem, WrongDevice

_MARK = "_forewarn_mismatch"


def refuse(problem: DeviceProblem) -> NoReturn:
    error = RuntimeError(f"wrong device: {problem}")
    vars(error)[_MARK] = WrongDevice(problem=problem)
    raise error


def behind(error: BaseException) -> WrongDevice | None:
    return vars(error).get(_MARK)
