"""Guesses a constructor's arguments from their defaults, annotations, names and use."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from forewarn_probe.inputs import usage as usages
from forewarn_probe.inputs.usage import Usage
from forewarn_probe.run.syntax import node_of

WIDTH = 16
"""One width for all sizes, since a residual block works only where they are equal."""
CONFIG = "<config>"
"""An object that guesses each field as it is read."""

_NUMBERS = (
    (r"kernel|^k$|^ks$|^k_?size|^kw$|filter_(size|len)|^ksz", 3),
    (r"stride|dilat|^groups?$|^[sdg]$|cardinality|^n?_?gpus?$|^expan|^repeat", 1),
    (r"pad", 1),
    (r"(^|_)(id|idx|index|rank|axis)$", 0),
    (r"head(?!_?(dim|size|ch))|groups|scale|factor|ratio$|reduction|^r$|^mult|upsampl|^order|experts|^top_?k", 2),
    (r"patch|window|pool|multiple", 4),
    (r"(img|image|im)_?(size|dim|res)|resolution|height|^(max_)?(seq_?)?len(gth)?$|block_size|max_pos", 32),
    (r"vocab|n_?tokens?|num_(tokens|embeddings|words)", 64),
)
_COUNT = re.compile(
    r"layers?$|depth|block_?count|blocks?$|^n_?(res|steps|iter|stack|stage|level)|^num_(res|steps|iter|stack|stage|level)"
)
_FRACTION = re.compile(
    r"drop|^p$|prob|(^|_)rate$|momentum|slope|^(alpha|beta|gamma|tau|margin|sigma|std)$|thresh|temperature|decay|smooth"
)
_FLAG = re.compile(
    r"^(use|is|has|with|do|no|add|apply|enable|return|need|share|freeze|tie)_|^(bias|affine|inplace|bidirectional|batch_first|bn|residual|pretrained|causal|train|training|verbose|cuda|gpu)$"
)
_SHAPE = re.compile(r"shape$|sizes$|dims$|_list$|^(widths|depths|strides|dilations)$")
_SETTINGS = re.compile(
    r"^(configs?|cfg|conf|args|opts?|options|h?params|hps?|settings|h)$|_(config|cfg|args|params|opt)$"
)


@dataclass(frozen=True)
class Parameter:
    """One argument to guess. Each option is source text, in which `{n}` is the slot's number."""

    options: tuple[str, ...]
    number: int = WIDTH
    is_width: bool = False
    """Whether its number may be made much larger at no cost."""
    hides_shapes: bool = False
    """Whether it stands for code that might give its input any shape."""


Lookup = Callable[[str], Any]


def slots_of(cls: type, known: Mapping[str, str], look_up: Lookup) -> dict[str, Parameter]:
    """The arguments that need a value. A field of a configuration class has a dotted name."""
    slots: dict[str, Parameter] = {}
    for name, (parameter, function) in parameters_of(cls).items():
        annotation = _annotation(parameter)
        if name in known:
            slots[name] = Parameter((known[name].replace("{", "{{").replace("}", "}}"),))
        elif parameter.default is parameter.empty:
            slot = guess(name, annotation, usages.of_parameter(function, name))
            record = (
                _record_class(name, annotation, cls, function, look_up)
                if slot.options[0] == CONFIG or annotation
                else None
            )
            if record:
                slots[name] = Parameter((f"{record.__name__}(...)", CONFIG))
                slots.update({f"{name}.{key}": each for key, each in _fields_of(record, function).items()})
            else:
                slots[name] = slot
        elif parameter.default is None or (type(parameter.default) is int and parameter.default <= 0):
            # It may be optional, or a placeholder.
            slot = guess(name, annotation, usages.of_parameter(function, name))
            slots[name] = dataclasses.replace(slot, options=("", *slot.options[:2]), hides_shapes=False)
    return slots


def parameters_of(cls: type) -> dict[str, tuple[inspect.Parameter, ast.FunctionDef | None]]:
    """A constructor that takes `**kwargs` is taken to hand them to its base."""
    found: dict[str, tuple[inspect.Parameter, ast.FunctionDef | None]] = {}
    passed: tuple[int, set[str | None]] = (0, set())
    for base in cls.__mro__[: cls.__mro__.index(nn.Module) if nn.Module in cls.__mro__ else -1]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            function = node_of(vars(base)["__init__"])
            for at, each in enumerate(parameters):
                if (
                    each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
                    and at >= passed[0]
                    and each.name not in passed[1]
                ):
                    found.setdefault(each.name, (each, function))
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
            passed = _passed_to_base(function)
    return found


def _passed_to_base(constructor: ast.FunctionDef | None) -> tuple[int, set[str | None]]:
    """How many arguments a constructor gives its base by position, and which by name."""
    for node in ast.walk(constructor or ast.Pass()):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "__init__":
            names = {keyword.arg for keyword in node.keywords}
            plain = [
                each for each in node.args if not isinstance(each, ast.Starred) and getattr(each, "id", "") != "self"
            ]
            return len(plain) if None in names else 1000, names
    return 1000, set()


def _annotation(parameter: inspect.Parameter) -> str:
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return ""
    return annotation.__name__ if isinstance(annotation, type) else str(annotation).strip("'\"")


def _record_class(
    name: str, annotation: str, cls: type, function: ast.FunctionDef | None, look_up: Lookup
) -> type | None:
    """The class of a configuration argument: the annotated one, or one of the file's that has the fields in use."""
    named = [annotation, getattr(getattr(cls, "config_class", None), "__name__", "")]
    for each in named:
        record = look_up(each) if each.isidentifier() else None
        if (
            isinstance(record, type)
            and record.__module__ != "builtins"
            and (_SETTINGS.search(name) or dataclasses.is_dataclass(record))
        ):
            return (
                record
                if record.__name__ == each and not issubclass(record, (dict, nn.Module)) and each != "Namespace"
                else None
            )
    used = usages.of_parameter(function, name).attributes
    for record in look_up("*") if not annotation else ():
        if used <= {field.name for field in dataclasses.fields(record)} | set(dir(record)):
            return record  # type: ignore[no-any-return]
    return None


def _fields_of(record: type, function: ast.FunctionDef | None) -> dict[str, Parameter]:
    fields = {}
    for name, (parameter, _) in parameters_of(record).items():
        annotation, default = _annotation(parameter), parameter.default
        unset = (default is None and annotation in ("int", "float")) or (type(default) is int and default < 0)
        if default is parameter.empty or unset:
            fields[name] = guess(name, annotation, usages.of_field(function, name))
    return fields


def guess(name: str, annotation: str, usage: Usage) -> Parameter:
    name, kind = name.lower(), annotation.lower().replace("typing.", "").removeprefix("optional[")
    number = next((value for pattern, value in _NUMBERS if re.search(pattern, name)), None)
    if _COUNT.search(name) or usage.counted:
        number = number or 2
    scalar = Parameter(("{n}",), WIDTH if number is None else number, is_width=number is None or number >= 32)

    def with_options(*options: str, hides_shapes: bool = False) -> Parameter:
        return dataclasses.replace(scalar, options=options, hides_shapes=hides_shapes)

    if usage.texts and not kind.startswith(("int", "bool")):
        return with_options(*(repr(text).replace("{", "{{").replace("}", "}}") for text in usage.texts[:4]), "None")
    if "device" in name:
        return with_options("'cpu'")
    if "dtype" in name:
        return with_options("torch.float32")
    if module := _module_options(name, kind, usage):
        return with_options(*module, hides_shapes=not re.search("norm|act|nonlin|relu|drop", name))
    if usage.is_record or (
        _SETTINGS.search(name) and not usage.length and not kind.startswith("int") and (len(name) > 1)
    ):
        return with_options(CONFIG, "{n}")
    if kind.startswith(("tensor", "torch.tensor")) or usage.is_tensor:
        return with_options("torch.rand({n}, {n})", "torch.rand({n})")
    if usage.length or kind.startswith(("list", "tuple", "sequence")) or _SHAPE.search(name):
        lengths = dict.fromkeys([max(usage.length, 2), 3, 4, 5, 1])
        lists = [f"[{', '.join(['{n}'] * length)}]" for length in lengths]
        return with_options(*lists, "{n}", "(3, 32, 32)")
    if (
        kind.startswith("bool")
        or _FLAG.search(name)
        or (usage.tested and not usage.computed and not usage.counted and not kind)
    ):
        return with_options("False", "True")
    if (
        kind.startswith("str")
        or usage.attributes & {"lower", "upper"}
        or re.search(r"(^|_)(name|mode|type|path|method)$", name)
    ):
        return with_options("'relu'", "'name'", "None", "{n}")
    if not kind.startswith("int") and _FRACTION.search(name) and not re.search("growth|dilat|sampl|expan", name):
        return with_options("0.1", "{n}")
    if "eps" in name.split("_") or name == "epsilon":
        return with_options("1e-05")
    if kind.startswith("float"):
        return with_options("1.0", "0.1")
    fixed = [str(number) for number in usage.numbers[:3] if number > 0]
    return with_options("{n}", *fixed, "({n}, {n})", "None", "nn.Identity()", CONFIG)


def _module_options(name: str, kind: str, usage: Usage) -> tuple[str, ...]:
    named_like_code = re.search(r"(^|_)(norm|act|activation|nonlinearity)(_?(layer|fn|func|class|cls))?$", name)
    if not (
        usage.called
        or "module" in kind
        or "callable" in kind
        or (named_like_code and not usage.tested and "bool" not in kind)
    ):
        return ()
    if "norm" in name:
        classes: tuple[str, ...] = ("nn.BatchNorm2d", "nn.LayerNorm", "nn.BatchNorm1d", "nn.Identity")
    elif re.search("act|nonlin|relu", name):
        classes = ("nn.ReLU",)
    else:
        classes = ("nn.Conv2d", "nn.Identity") if "conv" in name else ("nn.Identity",)
    instances = ("nn.Identity()", "lambda x, *args, **kwargs: x", "None")
    ordered = (*classes, *instances) if usage.built_with or "type[" in kind else (*instances, *classes)
    return (*ordered, "'relu'") if named_like_code and not usage.called else ordered
