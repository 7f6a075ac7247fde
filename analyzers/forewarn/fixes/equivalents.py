"""Other ways to write an op. None is offered before it has passed the target and given equal values."""

from typing import NamedTuple


class Equivalent(NamedTuple):
    op: str
    parameters: tuple[str, ...]
    template: str
    words: str
    values_only: bool = False
    """Whether it stands for `.values` of an op that also gives indices."""


_INPUT, _ALONG, _PAIR = ("input",), ("input", "dim"), ("input", "other")
_POOL = ("input", "output_size")
_MIDDLE = "({input}.size({dim}) - 1) // 2"

EQUIVALENTS = [
    Equivalent("acosh", _INPUT, "({input} + ({input} * {input} - 1).sqrt()).log()", "with `log`"),
    Equivalent("adaptive_max_pool1d", _POOL, "{input}.amax(-1, keepdim=True)", "with `amax`"),
    Equivalent("adaptive_max_pool2d", _POOL, "{input}.amax((-2, -1), keepdim=True)", "with `amax`"),
    Equivalent("adaptive_max_pool2d", _POOL, "{input}.flatten(-2).max(-1).values[..., None, None]", "with `max`"),
    Equivalent("adaptive_max_pool3d", _POOL, "{input}.amax((-3, -2, -1), keepdim=True)", "with `amax`"),
    Equivalent("asinh", _INPUT, "({input} + ({input} * {input} + 1).sqrt()).log()", "with `log`"),
    Equivalent("atanh", _INPUT, "((1 + {input}) / (1 - {input})).log().div(2)", "with `log`"),
    Equivalent("cdist", ("x1", "x2"), "({x1}.unsqueeze(-2) - {x2}.unsqueeze(-3)).norm(dim=-1)", "with `norm`"),
    Equivalent("cumprod", _ALONG, "{input}.log().cumsum({dim}).exp()", "with `cumsum`, for positive values"),
    Equivalent("expm1", _INPUT, "{input}.exp().sub(1)", "with `exp`"),
    Equivalent("hypot", _PAIR, "({input}.pow(2) + {other}.pow(2)).sqrt()", "with `sqrt`"),
    Equivalent(
        "kthvalue", ("input", "k", "dim"), "{input}.sort({dim}).values.select({dim}, {k} - 1)", "with `sort`", True
    ),
    Equivalent(
        "kthvalue",
        ("input", "k", "dim"),
        "{input}.topk({k}, {dim}, largest=False).values.amax({dim})",
        "with `topk`",
        True,
    ),
    Equivalent("logaddexp", _PAIR, "({input}.exp() + {other}.exp()).log()", "with `log`, for moderate values"),
    Equivalent("logcumsumexp", _ALONG, "{input}.exp().cumsum({dim}).log()", "with `cumsum`, for moderate values"),
    Equivalent("median", _ALONG, "{input}.sort({dim}).values.select({dim}, " + _MIDDLE + ")", "with `sort`", True),
    Equivalent(
        "median",
        _ALONG,
        "{input}.topk(" + _MIDDLE + " + 1, {dim}, largest=False).values.amax({dim})",
        "with `topk`",
        True,
    ),
    Equivalent(
        "scaled_dot_product_attention",
        ("query", "key", "value"),
        "({query} @ {key}.transpose(-2, -1) * {query}.size(-1) ** -0.5).softmax(-1).matmul({value})",
        "with `softmax`",
    ),
]

MASKED = {"sum": "{input}.where({mask}, 0).sum()", "mean": "{input}.where({mask}, 0).sum().div({mask}.sum())"}
"""`input[mask].sum()` and the like, with no size that depends on the mask."""
