"""Which of a run's faults come from a change in torch."""

import re
from dataclasses import dataclass, replace

from forewarn.deprecations.table import BY_NAME, Change
from forewarn.deprecations.uses import Use, uses_in
from forewarn.diagnostics.facts import Facts
from forewarn.project.source import Source
from forewarn.report import Range
from forewarn_probe.protocol import Doubt, DtypeMismatch, Fault


@dataclass(frozen=True)
class Habit:
    """Something that only a tensor's dtype or rank makes wrong."""

    error: str
    what: str
    hint: str


BYTE_MASK = Habit(
    r"only supports boolean masks, but got (mask with )?dtype:? (unsigned char|Byte|torch.uint8)",
    "no longer takes a uint8 mask",
    "Convert the mask with `.bool()`.",
)
_HABITS = (
    BYTE_MASK,
    Habit(
        "Integer division with addcdiv",
        "no longer divides integers",
        'For the old result, add `value * torch.div(a, b, rounding_mode="trunc")`.',
    ),
    Habit(
        "istft requires a complex-valued input",
        "no longer takes pairs of real numbers",
        "Convert the spectrum with `torch.view_as_complex`.",
    ),
)


def habit_behind(fault: Fault, source: Source) -> Habit | None:
    mismatch = fault.mismatch
    if isinstance(mismatch, DtypeMismatch) and mismatch.role == "mask" and mismatch.operands[0].dtype == "uint8":
        return BYTE_MASK
    # This error does not name the mask's dtype, so the file has to.
    if "expected BoolTensor for mask" in fault.message and re.search(r"\.byte\(|uint8|ByteTensor", source.text):
        return BYTE_MASK
    return next((each for each in _HABITS if re.search(each.error, fault.message)), None)


def use_behind(fault: Fault, source: Source, where: Range) -> Use | None:
    """A fault's range is a call, the name that it calls, or a whole line."""
    if fault.mismatch or fault.error not in ("AttributeError", "RuntimeError", "TypeError"):
        return None
    near = [
        use
        for use in uses_in(source)
        if use.range.start < where.end and where.start < use.range.end and _explains(use.change, fault.message)
    ]
    return min(near, key=lambda use: (use.range != where, use.range.start != where.start, use.range.end), default=None)


def without_missing_packages(facts: Facts) -> Facts:
    """A module that torch has removed is no package that could be installed."""
    return replace(
        facts,
        unchecked=[replace(each, doubt=_reworded(each.doubt)) for each in facts.unchecked],
        faults=[replace(each, doubts=list(map(_reworded, each.doubts))) for each in facts.faults],
        runs=[replace(run, gaps=[replace(gap, doubt=_reworded(gap.doubt)) for gap in run.gaps]) for run in facts.runs],
    )


def _reworded(doubt: Doubt) -> Doubt:
    of_torch = doubt.kind == "import" and doubt.subject.startswith("torch.")
    if of_torch and any(f"{name}.".startswith(f"{doubt.subject}.") for name in BY_NAME):
        return replace(doubt, kind="removed")
    return doubt


def _explains(change: Change, message: str) -> bool:
    if not change.removed:
        return False
    word = change.word
    patterns = [rf"(module 'torch[\w.]*'|(Tensor|Parameter)' object) has no attribute '{word}'"]
    match change.form:
        case "call":
            patterns += [rf"is now removed.*{word}", "'module' object is not callable" if word == "fft" else "(?!)"]
        case "with":
            patterns = [f"unexpected keyword argument '{change.arguments[0]}'"]
        case "without":
            patterns = [rf"{word}\(\) (received an invalid|missing)", f"requires the {change.arguments[0]}"]
    return any(re.search(each, message, re.DOTALL) for each in patterns)
