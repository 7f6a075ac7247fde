"""Small pieces of the user's language: names, shapes and numbers."""

import math
import re
from collections.abc import Sequence

from forewarn_probe.protocol import Explanation, Size

# Past the first, whole sentences are dropped. Only past the second is one cut.
_LONG_REASON, _LONGEST_REASON = 200, 500


def quote(code: str) -> str:
    code = " ".join(code.split())
    return f"`` {code} ``" if "`" in code else f"`{code}`"


def continued(sentence: str) -> str:
    """As the second half of another. A name such as `IndexError` keeps its capital."""
    return sentence[0].lower() + sentence[1:] if re.match(r"[A-Z][a-z]* ", sentence) else sentence


def times(lengths: Sequence[int]) -> str:
    return " × ".join(map(str, lengths))


def count(number: int, noun: str) -> str:
    """`noun` is the plural."""
    singular = re.sub(r"s\b", "", noun, count=1)
    return f"{number} {singular if number == 1 else noun}"


def either(choices: Sequence[object], word: str = "or") -> str:
    *first, last = map(str, choices)
    return f"{', '.join(first)} {word} {last}" if first else last


def each_of(items: Sequence[object]) -> str:
    return either(items, "and")


def explained(size: Size) -> str:
    """`9216 (64 × 12 × 12)`."""
    if len(size.parts) < 2 or len(size.parts) > 8:
        return str(size.value)
    sign = " + " if size.source == "sum" else " × "
    return f"{size.value} ({sign.join(str(part.value) for part in size.parts)})"


def left_unused(found: Explanation) -> str:
    name = quote(found.name)
    return f"nothing in its class calls {name}" if found.kind == "uncalled-layer" else f"{name} is never used"


def follows_input(size: Size) -> bool:
    """Whether the number would be another with another guess at the input."""
    return not size.witnesses and (size.source == "input" or any(map(follows_input, size.parts)))


def fixed_factor(size: Size) -> int:
    """Of a product with a guessed input in it, the part that layers set."""
    guessed = size.source == "product" and follows_input(size)
    return math.prod(part.value for part in size.parts if not follows_input(part)) if guessed else 1


def one_line(message: str) -> str:
    """The first sentence or so of an exception's message, without its stack, graph or overloads."""
    lines = [line.strip() for line in message.strip().splitlines() if line.strip()]
    line = re.sub(r",? but expected one of:$", "", lines[0]) if lines else ""
    for following in lines[1:4]:  # A sentence may be wrapped, or go on after a colon.
        if not re.search(r"(\b(because|since|but|and|or|the|a|of|to|is|that|with|for)|,|:)$", line):
            break
        line += f" {following}"
    line = re.sub(r"\[enforce fail at [^\]]*\] ?\.? ?| at 0x[0-9a-f]+", "", " ".join(line.split())).rstrip(".:")
    if len(line) <= _LONG_REASON:
        return line
    ends = [each.start() for each in re.finditer(r"\. (?=[A-Z])", line)]
    line = line[: max((end for end in ends if end <= _LONG_REASON), default=min(ends, default=len(line)))]
    return line if len(line) <= _LONGEST_REASON else line[: _LONGEST_REASON - 1] + "…"


def amount(number: int) -> str:
    """`11.2M`."""
    unit, name = next(each for each in ((10**9, "B"), (10**6, "M"), (1, "")) if number >= each[0] or each[0] == 1)
    return f"{number / unit:.1f}{name}" if name else f"{number:,}"


def in_bytes(number: int) -> str:
    power = min(max(number.bit_length() - 1, 0) // 10, 3)
    return f"{number / 1024**power:.1f} {'_KMG'[power]}iB" if power else count(number, "bytes")
