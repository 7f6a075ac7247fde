"""Proposes another size for a layer or an input, written as the user would write it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import libcst as cst

from forewarn.fixes.proposal import Proposal, cause, replacing
from forewarn.project.files import Files
from forewarn.provenance.arguments import setting, term_of
from forewarn.provenance.terms import Term
from forewarn.provenance.trail import Origin, origins
from forewarn.report import Edit
from forewarn.rules.common.wording import quote
from forewarn_probe.protocol import Size

SIMPLIFIES = 4.0
"""The score for dropping a `+ 1` or a `* 2` that is all that is wrong."""
_OUTPUTS = {"in_features": "out_features", "in_channels": "out_channels"}


@dataclass(frozen=True)
class Resize:
    """That a size had another value, and what speaks for blaming it."""

    size: Size
    wanted: int
    score: float
    partner: Size | None = None
    """The size that it should agree with, whose spelling may serve."""
    can_be_safe: bool = True


def between(expected: Size, got: Size, files: Files, lead: float, is_proven: bool = False) -> Iterator[Proposal]:
    """Each side gives way to the other. `lead` is how much likelier it is that `expected` is the wrong one.

    With `is_proven`, an earlier call got through here, so the layers that ran in it are not to blame.
    """
    for size, other, score in ((expected, got, lead), (got, expected, 0.0)):
        resizes = list(_resizes(size, other.value, score - 3 * len(size.witnesses), other))
        # A layer that has accepted an input's size may be why the input has it.
        for witness in size.witnesses[:1] if size.source == "input" else ():
            resizes.append(Resize(witness, other.value, score - 3 * (len(size.witnesses) - 1), other))
        for resize in resizes:
            if not (is_proven and resize.size.ran_before):
                yield from propose(resize, files)


def _resizes(size: Size, wanted: int, score: float, partner: Size | None) -> Iterator[Resize]:
    """Hand a request on to the parts of a size, down to those that someone wrote."""
    if wanted <= 0 or wanted == size.value:
        return
    if size.source in ("layer", "op"):
        yield Resize(size, wanted, score - 1.5 * (size.source == "op"), partner)
    for part in size.parts:
        rest = size.value - part.value
        if size.source == "sum":
            yield from _resizes(part, wanted - rest, score - 1 - 3 * len(part.witnesses), None)
        elif size.parameter in ("chunk", "split") and abs(size.value - wanted) == 1:
            yield from _resizes(part, part.value + wanted - size.value, score, None)
        elif size.value and wanted * part.value % size.value == 0 and not _is_spatial(size, part):
            yield from _resizes(part, wanted * part.value // size.value, score - 1 - 3 * len(part.witnesses), None)


def _is_spatial(size: Size, part: Size) -> bool:
    return any(each.source == "scaled" and re.search("conv|pool|interp|pad", each.parameter) for each in (size, part))


def scaled(size: Size, wanted: int, files: Files) -> Iterator[Proposal]:
    for resize in _resizes(size, wanted, 0.0, None):
        if resize.size.source == "layer":
            yield from propose(resize, files)


def propose(resize: Resize, files: Files) -> Iterator[Proposal]:
    size = resize.size
    name = quote(size.parameter) if size.layer and size.source == "layer" else "the size"
    if (term := term_of(size, files)) is None:
        if size.source == "layer" and size.layer and size.layer.built:
            source = files[(span := size.layer.built[0].span).path]
            yield Proposal(
                resize.score, cause(source.path, source.range_of(span), f"the {quote(size.layer.kind)} is built here")
            )
        return
    reading = f"{term.source.path}{term.range}"
    # A name or a formula says what was meant, so only a bare number may be a slip of the hand.
    safe = resize.can_be_safe and size.source == "layer" and isinstance(term.node, cst.Integer)
    here = cause(term.source.path, term.range, f"{name} is set here")
    spellings = list(_spellings(term, resize, files))
    for at, (text, evidence) in enumerate(spellings[:2]):
        edits = [replacing(term.source, term.node, text)]
        yield Proposal(
            resize.score + evidence - at / 10,
            here,
            _title(term.code, text),
            edits,
            reading,
            safe and evidence > -1,
            size.source == "layer",
            size.source == "op",
            resizes=True,
        )
    for at, origin in enumerate([] if term.is_literal else list(origins(term, resize.wanted, files))[:3]):
        yield _at_origin(
            origin, resize.score - (0.5 if spellings and spellings[0][1] >= 0 else 0) - at / 10, name, resize, files
        )
    if not spellings:
        yield Proposal(resize.score - 1, here, reading=reading)


def _at_origin(origin: Origin, score: float, what: str, resize: Resize, files: Files) -> Proposal:
    text, source = origin.template.format(origin.new), files[origin.path]
    adds = origin.range.start == origin.range.end
    title = (
        f"Pass `{origin.name}={origin.new}`"
        if adds
        else f"Change {quote(origin.name) if origin.name else what} from {origin.old} to {origin.new}"
    )
    call = source.enclosing(origin.range, cst.Call) if adds else None
    message = f"{quote(origin.name)} is left at {origin.old} here" if adds else f"{what} comes from here"
    edit = Edit(str(origin.path), text, origin.range)
    return Proposal(
        score,
        cause(origin.path, source.ranges[call] if call else origin.range, message),
        title,
        [edit],
        f"{origin.path}{origin.range}",
        bends=resize.size.source == "op",
    )


def _title(old: str, new: str) -> str:
    return "Change " + " to ".join(text if text.isdigit() else quote(text) for text in (old, new))


def _spellings(term: Term, resize: Resize, files: Files) -> Iterator[tuple[str, float]]:
    """Ways to write the wanted size in the term's place, likeliest first, each with the evidence for it."""
    found: dict[str, float] = {}
    for side, _ in term.operands():
        if side.value == resize.wanted and not side.is_literal:
            found[side.code] = SIMPLIFIES + _oddness(term, side.code)
    if text := resize.partner and _spelled(resize.partner, term, files):
        # A sum or a product is written nowhere else, so that says nothing against it.
        evidence = 0 if resize.partner and resize.partner.parts else _oddness(term, text)
        found.setdefault(text, evidence - (0 if term.is_literal or re.search("[A-Za-z]", text) else 2.5))
    for text in _from_scope(term, resize.wanted) if not found or not term.is_literal else ():
        found.setdefault(text, _oddness(term, text) + (1.5 if term.is_literal and _uses(term, text) else -1))
    if term.is_literal and not any(text.isdigit() for text in found):
        found.setdefault(str(resize.wanted), _oddness(term, str(resize.wanted)) - 0.25)
    found.pop(term.code, None)
    yield from sorted(found.items(), key=lambda each: -each[1])


def _spelled(size: Size, term: Term, files: Files) -> str | None:
    """The size in the words that set it, as far as those mean the same where the term stands."""
    if size.source in ("sum", "product") and len(size.parts) <= 6:
        parts = [_spelled(part, term, files) or str(part.value) for part in size.parts]
        if all(part.isdigit() for part in parts) and isinstance(term.node, cst.Integer):
            return str(size.value)
        if size.source == "product":
            factors = [f"({part})" if re.search("[-+/]| if ", part) else part for part in parts if part != "1"]
            return " * ".join(factors[::-1] if len(factors) == 2 and factors[0].isdigit() else factors) or "1"
        return (
            f"{parts[0]} * {len(parts)}"
            if len(set(parts)) == 1 and not re.search("[-+]| if ", parts[0])
            else " + ".join(parts)
        )
    for each in (size, *size.witnesses):
        other = term_of(each, files) if each.source == "layer" else None
        if other and (lifted := _in_scope_of(other, term, files)):
            return lifted
    return str(size.value)


def _in_scope_of(other: Term, term: Term, files: Files) -> str | None:
    if other.is_literal:
        return other.code
    function = other.source.enclosing(other.range, cst.FunctionDef)
    same_code = other.source is term.source and function is term.source.enclosing(term.range, cst.FunctionDef)
    if same_code and other.frames[1:2] == term.frames[1:2]:
        names = re.findall(r"[A-Za-z_][\w.]*", other.code)
        if all(other.numbers.get(name) == term.numbers.get(name) for name in names):
            return other.code
    return next(_from_scope(term, other.value, multiples=False), None)


def _from_scope(term: Term, wanted: int, multiples: bool = True) -> Iterator[str]:
    """Names that the term, or the code around it, already uses for sizes."""
    function = term.source.enclosing(term.range, cst.FunctionDef)
    body = term.source.code(function.body) if function else ""
    names = [
        name for name in term.numbers if re.search(rf"[(,=] ?{re.escape(name)}\b(?!=)", body) and term.numbers[name] > 1
    ]
    names.sort(key=lambda name: (name not in term.code, -_uses(term, name), len(name)))
    yield from (
        name for name in names if term.numbers[name] == wanted and not re.search("kernel|stride|pad|layers", name)
    )
    for name in names if multiples else ():
        times, rest = divmod(wanted, term.numbers[name])
        if not rest and times > 1 and ((name in term.code and times <= 64) or _uses(term, f"{name} * {times}")):
            yield f"{name} * {times}"


def _uses(term: Term, code: str) -> int:
    """How many arguments in the term's class are written this way."""
    source = term.source
    around = source.enclosing(term.range, cst.ClassDef) or source.enclosing(term.range, cst.FunctionDef)
    squeezed = re.sub(r"\s+", "", source.code(around) if around else source.text)
    return len(re.findall(rf"(?<=[(,=]){re.escape(''.join(code.split()))}(?=[,)])", squeezed))


def _oddness(term: Term, replacement: str) -> float:
    """Above zero where the term is the odd one out: written less often than its replacement, or less round."""
    score = max(-1.5, min(1.5, 0.75 * (_uses(term, replacement) - _uses(term, term.code))))
    if term.is_literal and replacement.isdigit():
        score += max(-1.5, min(1.5, 0.5 * (_roundness(int(replacement)) - _roundness(term.value))))
    return score


def _roundness(number: int) -> int:
    if number <= 3:
        return 3
    return max(min(int(math.log2(number & -number)), 4), 4 if number % 50 == 0 else 3 if number % 10 == 0 else 0)


def swapped(expected: Size, got: Size, files: Files) -> Iterator[Proposal]:
    layer, output = expected.layer, _OUTPUTS.get(expected.parameter, "")
    if layer and layer.settings.get(output) == got.value:
        first, second = term_of(expected, files), setting(layer, output, got.value, files)
        if first and second and first.node is not second.node:
            edits = [
                replacing(first.source, first.node, second.code),
                replacing(second.source, second.node, first.code),
            ]
            here = cause(
                first.source.path, first.range, f"{quote(expected.parameter)} and {quote(output)} may be swapped"
            )
            title = f"Swap {quote(first.code)} and {quote(second.code)}"
            yield Proposal(2.5, here, title, edits, "swap", True, True, resizes=True)


def dividing(count: Size, width: Size, files: Files) -> Iterator[Proposal]:
    """A number of heads or groups that divides the width, or a width that they divide."""
    divisors = [each for each in range(1, min(width.value, 256) + 1) if width.value % each == 0]
    nearest = min(divisors, key=lambda each: (abs(each - count.value), -each))
    for resize in (Resize(count, nearest, 1.0), Resize(width, width.value + -width.value % count.value, 0.5)):
        yield from (replace(each, can_be_safe=False) for each in propose(resize, files) if " * " not in each.title)


def simplified(size: Size, files: Files) -> Iterator[Proposal]:
    """Where the right number is not known, `width + 1` may still be meant as `width`."""
    term = term_of(size, files) if size.source == "layer" else None
    for side, _ in term.operands() if term else ():
        if not side.is_literal:
            yield from propose(Resize(size, side.value, -3.0, can_be_safe=False), files)
