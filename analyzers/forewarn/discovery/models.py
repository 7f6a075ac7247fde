"""Tells from the text which classes are models, or may be."""

import sys
from collections.abc import Callable, Set

from forewarn.discovery.outline import Class, Outline

_MODEL_BASES = ("LightningModule", "PreTrainedModel", "ScriptModule")
_NOT_MODELS = ("torch.autograd.", "torch.utils.", "torch.optim.", "torch.nn.Parameter", "torch.nn.parameter.")


def candidates(outline: Outline) -> list[Class]:
    """Outer models first. Only a run can tell about a class whose base is defined in another file."""
    return _select(outline, lambda base: base.partition(".")[0] not in ("torch", *sys.stdlib_module_names))


def worth_running(outline: Outline, imported: Set[str]) -> list[Class]:
    """The candidates, less those whose only claim is a base that none of the imported models stands behind."""
    bases = {outline.qualify(name) for name in imported}
    return _select(outline, lambda base: any(f"{base}.".startswith(f"{each}.") for each in bases))


def _select(outline: Outline, may_inherit: Callable[[str], bool]) -> list[Class]:
    found: list[Class] = []
    for cls in outline.classes:
        known = {each.name for each in found}
        if any(base in known or may_inherit(base) or _may_be_module(base, cls, outline) for base in cls.bases):
            found.append(cls)
    return sorted(found, key=lambda cls: (_depth(cls, found, set()), -cls.first_line))


def is_certain(cls: Class, outline: Outline) -> bool:
    earlier = {each.name: each for each in outline.classes if each.first_line < cls.first_line}
    has_forward = any(method.name == "forward" for method in cls.methods)
    return has_forward or any(
        is_certain(earlier[base], outline) if base in earlier else _is_module(base) for base in cls.bases
    )


def _is_module(base: str) -> bool:
    return (base.startswith(("torch.nn.", "nn.")) and not base.startswith(_NOT_MODELS)) or base.endswith(_MODEL_BASES)


def _may_be_module(base: str, cls: Class, outline: Outline) -> bool:
    if _is_module(base):
        return True
    local = any(each.name == base and each.first_line < cls.first_line for each in outline.classes)
    if local or base.startswith(_NOT_MODELS) or base in ("object", "abc.ABC", "Function"):
        return False
    uses_torch = any(outline.qualify(word).startswith("torch.nn") for word in cls.words)
    return uses_torch or any(method.name == "forward" for method in cls.methods)


def _depth(cls: Class, classes: list[Class], seen: set[str]) -> int:
    """Whether other models use this one, and whether yet others use those."""
    users = [each for each in classes if cls.name in each.words and each.name != cls.name and each.name not in seen]
    return 1 + _depth(users[-1], classes, seen | {cls.name}) if users and len(seen) < 8 else 0
