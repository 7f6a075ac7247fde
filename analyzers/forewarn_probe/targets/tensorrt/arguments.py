"""What is known of the ops whose verdict depends on their arguments. It also explains the package's own refusals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from forewarn_probe.targets.tensorrt import graphs
from forewarn_probe.targets.tensorrt.graphs import RefusedNode, Ruling, Undecided

_MOST_SORTED = 3840
_CASTS = (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8, torch.bool)


def rule(node: fx.Node) -> Ruling:
    name = getattr(node.target, "__name__", "").partition(".")[0]
    return _RULES[name](node) if name in _RULES else Undecided()


def is_dynamic(node: fx.Node) -> bool:
    sizes = [size for value in graphs.values_at(node) for size in getattr(value, "shape", [value])]
    return any(isinstance(size, (torch.SymInt, torch.SymFloat, torch.SymBool)) for size in sizes)


def _argument(node: fx.Node, position: int, default: Any = None) -> Any:
    given = node.args[position] if position < len(node.args) else default
    return fx.node.map_arg(given, lambda each: each.meta.get("val"))


def _unless(fine: object, what: str) -> Ruling:
    return None if fine else RefusedNode(f"its converter takes {what}")


def _sure_if(fine: object) -> Ruling:
    return None if fine else Undecided()


def _max_pool(node: fx.Node) -> Ruling:
    dilation = _argument(node, 4, 1)
    if _argument(node, 5):
        return _unless(False, "no `ceil_mode`")
    return _sure_if(dilation == 1) if dilation == 1 or max(dilation) == 1 else _unless(False, "no dilation")


def _average_pool(node: fx.Node) -> Ruling:
    return _unless(not _argument(node, 4), "no `ceil_mode`") or _unless(not _argument(node, 6), "no `divisor_override`")


def _sorted(count: object) -> Ruling:
    return _unless(count <= _MOST_SORTED, f"at most {_MOST_SORTED} values") if isinstance(count, int) else Undecided()


def _sort(node: fx.Node) -> Ruling:
    shape = _argument(node, 0).shape
    return _sorted(shape[_argument(node, 1)]) if len(node.args) > 1 and shape else Undecided()


def _cast(node: fx.Node) -> Ruling:
    dtype = node.kwargs.get("dtype")
    return _unless(dtype in _CASTS, f"no cast to {str(dtype).removeprefix('torch.')}") if dtype else Undecided()


def _bitwise(node: fx.Node) -> Ruling:
    if not all(isinstance(each, fx.Node) and "tensor_meta" in each.meta for each in node.args):
        return Undecided()
    return _unless(all(value.dtype == torch.bool for value in graphs.values_at(node)), "only booleans")


def _index(node: fx.Node) -> Ruling:
    kinds = {each.dtype for each in _argument(node, 1) if each is not None}
    return _sure_if(kinds <= {torch.int32, torch.int64} or kinds == {torch.bool})


def _index_put(node: fx.Node) -> Ruling:
    kinds = {each.dtype for each in _argument(node, 1) if each is not None}
    return _sure_if(kinds <= {torch.int32, torch.int64} and not _argument(node, 3))


def _attention(node: fx.Node) -> Ruling:
    # Compared as text, since comparing symbolic sizes would constrain them.
    query, key, value = ([str(size) for size in _argument(node, at).shape] for at in range(3))
    return _sure_if(key == value and query[:-2] == key[:-2] and query[-1] == key[-1])


def _split(node: fx.Node) -> Ruling:
    return _sure_if(not isinstance(node.args[1], fx.Node))


def _for(names: str, judge: Callable[[fx.Node], Ruling]) -> dict[str, Callable[[fx.Node], Ruling]]:
    return dict.fromkeys(names.split(), judge)


_RULES: dict[str, Callable[[fx.Node], Ruling]] = {
    **_for("clone convolution cumsum", lambda node: None),
    # Torch-TensorRT rewrites these with ops that it takes.
    **_for("_log_softmax _unsafe_view alias full_like lift_fresh_copy reciprocal rsqrt silu view", lambda node: None),
    **_for("instance_norm select_scatter slice_scatter var", lambda node: _sure_if(not is_dynamic(node))),
    **_for(
        "_native_batch_norm_legit _native_batch_norm_legit_no_training native_batch_norm native_group_norm",
        lambda node: _sure_if(graphs.gives_first_only(node)),
    ),
    **_for("max min", lambda node: _unless(graphs.gives_first_only(node), "no use of the indices")),
    **_for("max_pool1d max_pool2d max_pool3d", _max_pool),
    **_for("avg_pool1d avg_pool2d avg_pool3d", _average_pool),
    **_for("bitwise_and bitwise_not bitwise_or bitwise_xor", _bitwise),
    **_for("split split_with_sizes", _split),
    **_for("as_strided diagonal", lambda node: _sure_if(not is_dynamic(node) and node.meta["val"].numel())),
    "_to_copy": _cast,
    "cat": lambda node: _sure_if(len({each.dim() for each in _argument(node, 0)}) == 1),
    "index": _index,
    "index_put": _index_put,
    "native_dropout": lambda node: _unless(_argument(node, 2) is False, "no dropout in training mode"),
    "scaled_dot_product_attention": _attention,
    "sort": _sort,
    "topk": lambda node: _sorted(_argument(node, 1)),
}
