"""Turns the complaint of torch's own `load_state_dict` into facts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from forewarn_probe.diagnosis import sizes
from forewarn_probe.engine import layers
from forewarn_probe.engine.lineage import value_of
from forewarn_probe.protocol import Mismatch, NotWeights, Size, Span, WeightsMismatch
from forewarn_probe.torch_compat import internals

_SHAPES = re.compile(r"size mismatch for (.+?): .*?Size\(\[([\d, ]*)\]\) from checkpoint.*?Size\(\[([\d, ]*)\]\)")
_MOST_SIZES = 32
# The settings that may govern a weight's first axis, and its second.
_ROWS = ("out_features", "out_channels", "num_embeddings", "num_features", "num_channels", "hidden_size", "embed_dim")
_COLUMNS = ("in_features", "in_channels", "embedding_dim", "hidden_size", "embed_dim")


def mismatch_of(error: Exception, model: nn.Module, weights: Any) -> Mismatch | None:
    text = str(error)
    if text.startswith("Expected state_dict to be dict-like"):
        return NotWeights(given=type(weights).__name__)
    missing, unexpected = _keys("Missing", text), _keys("Unexpected", text)
    shapes = [(key, _numbers(saved), _numbers(own)) for key, saved, own in _SHAPES.findall(text)]
    if not text.startswith("Error(s) in loading state_dict") or not (missing or unexpected or shapes):
        return None
    return between(model, weights, missing, unexpected, shapes)


def between(
    model: nn.Module,
    weights: Any,
    missing: list[str],
    unexpected: list[str],
    shapes: list[tuple[str, list[int], list[int]]],
) -> Mismatch:
    settings: dict[object, tuple[Size, int]] = {}
    for size, wanted in (each for shape in shapes for each in _settings(model, *shape)):
        frames = size.layer.built if size.layer else size.frames
        settings.setdefault((*(frame.span for frame in frames[:1]), size.parameter, size.value), (size, wanted))
    return WeightsMismatch(
        missing=missing,
        unexpected=unexpected,
        shapes=shapes,
        sizes=list(settings.values())[:_MOST_SIZES],
        inside=_inside(weights, missing, unexpected),
        renamed=_renaming(missing, unexpected),
        foreign=bool(missing) and 0 < len(weights) == len(unexpected),
        built=_built(model),
        layer=_built(_owner(model, missing[0])) if missing else None,
    )


def _keys(kind: str, text: str) -> list[str]:
    found = re.search(rf'{kind} key\(s\) in state_dict: "(.*)"\. ', text)
    return found[1].split('", "') if found else []


def _numbers(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", text)]


def _owner(model: nn.Module, key: str) -> nn.Module:
    for part in key.split(".")[:-1]:
        child = internals.children_of(model).get(part)
        model = model if child is None else child
    return model


def _built(model: nn.Module) -> Span | None:
    """The call that made it."""
    while (
        inner := internals.children_of(model).get("module", internals.children_of(model).get("_orig_mod"))
    ) is not None:
        model = inner
    return next((place.span() for place in layers.built_at(model)), None)


def _settings(model: nn.Module, key: str, saved: list[int], own: list[int]) -> Iterator[tuple[Size, int]]:
    """Each setting behind a size that differs, with the value that the weights want."""
    layer, name = _owner(model, key), key.rpartition(".")[2]
    tensor = getattr(layer, name, None)
    for axis, (wanted, size) in enumerate(zip(saved, own) if len(saved) == len(own) else ()):
        if wanted == size or not size:
            continue
        if isinstance(layer, layers.SIZED):
            parameter, value = _setting(layer, name, axis, len(own))
            if value and wanted * value % size == 0:
                yield sizes.setting(layer, parameter, value), wanted * value // size
        elif isinstance(tensor, Tensor) and list(tensor.shape) == own:
            yield sizes.follow(value_of(tensor), axis), wanted


def _setting(layer: nn.Module, name: str, axis: int, rank: int) -> tuple[str, int]:
    if isinstance(layer, nn.LayerNorm):
        return "normalized_shape", layer.normalized_shape[axis]
    if axis > 1:
        return "kernel_size", getattr(layer, "kernel_size", [0] * rank)[axis - 2]
    names: tuple[str, ...] = _COLUMNS if axis != (rank > 1 and getattr(layer, "transposed", False)) else _ROWS
    if axis and name.startswith("weight_ih") and name.rstrip("_revs").endswith(("ih", "_l0")):
        names = ("input_size",)
    return next(((each, vars(layer)[each]) for each in names if type(vars(layer).get(each)) is int), ("", 0))


def _inside(weights: Mapping[str, Any], missing: list[str], unexpected: list[str]) -> list[str]:
    """The entries of a checkpoint that hold the model's weights."""
    ends = tuple(missing)
    return [
        key
        for key in unexpected
        if isinstance(entry := weights.get(key), Mapping)
        and any(isinstance(each, Tensor) and str(name).endswith(ends) for name, each in entry.items())
    ]


def _renaming(missing: list[str], unexpected: list[str]) -> tuple[str, str] | None:
    """A start of the weights' keys, and what the model has in its place, if that is all that differs in the names."""
    if not missing or not unexpected:
        return None
    wanted = missing[0].split(".")
    found = []
    for parts in (key.split(".") for key in unexpected):
        shared = next((at for at, (a, b) in enumerate(zip(parts[::-1], wanted[::-1])) if a != b), None)
        if shared := min(len(parts), len(wanted)) if shared is None else shared:
            old, new = ("".join(f"{part}." for part in each[:-shared]) for each in (parts, wanted))
            found.append((-shared, old, new))
    for _, old, new in sorted(found)[:4]:
        renamed = {new + key[len(old) :] if key.startswith(old) else key for key in unexpected}
        # A layer excuses the absence of `num_batches_tracked` from weights that carry no versions.
        if all(key.endswith("num_batches_tracked") for key in renamed ^ set(missing)):
            return old, new
    return None
