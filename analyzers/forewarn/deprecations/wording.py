"""How a finding names an old API and its successor."""

from forewarn.deprecations.uses import Use


def subject_of(use: Use) -> str:
    change = use.change
    name = f"`Tensor.{change.word}`" if use.receiver else f"`{change.name}`"
    if argument := use.argument:
        return f"The `{argument.arg}` argument of `{change.word}`"
    if change.form == "without":
        return f"Calling {name} without `{change.arguments[0]}`"
    return f"The function {name}" if change.word == "fft" and not use.receiver else name


def hint_for(use: Use) -> str:
    successor = use.change.successor
    return f"Use {successor}." if "`" in successor else f"Use `{successor}`."
