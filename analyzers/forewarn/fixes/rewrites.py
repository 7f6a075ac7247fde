"""Proposes another way to write an op that a target cannot convert."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from forewarn.fixes.proposal import Proposal, cause, replacing
from forewarn.rules.spot import Spot
from forewarn.rules.wording import quote
from forewarn_probe.protocol import Refusal, Verdict


class Rewrite(NamedTuple):
    parameters: tuple[str, ...]
    template: str
    words: str
    values_only: bool = False
    """Whether it stands for `.values` of an op that also gives indices."""


_REWRITES = {
    "acosh": Rewrite(("input",), "({input} + ({input} * {input} - 1).sqrt()).log()", "with `log`"),
    "asinh": Rewrite(("input",), "({input} + ({input} * {input} + 1).sqrt()).log()", "with `log`"),
    "atanh": Rewrite(("input",), "((1 + {input}) / (1 - {input})).log().div(2)", "with `log`"),
    "cdist": Rewrite(("x1", "x2"), "({x1}.unsqueeze(-2) - {x2}.unsqueeze(-3)).norm(dim=-1)", "with `norm`"),
    "cumprod": Rewrite(("input", "dim"), "{input}.log().cumsum({dim}).exp()", "with `cumsum`, for positive values"),
    "expm1": Rewrite(("input",), "{input}.exp().sub(1)", "with `exp`"),
    "hypot": Rewrite(("input", "other"), "({input}.pow(2) + {other}.pow(2)).sqrt()", "with `sqrt`"),
    "logaddexp": Rewrite(
        ("input", "other"), "({input}.exp() + {other}.exp()).log()", "with `log`, for moderate values"
    ),
    "logcumsumexp": Rewrite(
        ("input", "dim"), "{input}.exp().cumsum({dim}).log()", "with `cumsum`, for moderate values"
    ),
    "median": Rewrite(
        ("input", "dim"),
        "{input}.sort({dim}).values.select({dim}, ({input}.size({dim}) - 1) // 2)",
        "with `sort`",
        True,
    ),
    "kthvalue": Rewrite(
        ("input", "k", "dim"), "{input}.sort({dim}).values.select({dim}, {k} - 1)", "with `sort`", True
    ),
    "scaled_dot_product_attention": Rewrite(
        ("query", "key", "value"),
        "({query} @ {key}.transpose(-2, -1) * {query}.size(-1) ** -0.5).softmax(-1).matmul({value})",
        "with `softmax`",
    ),
}


def proposals(verdict: Verdict, refusal: Refusal, spot: Spot) -> Iterator[Proposal]:
    if refusal.since and verdict.opset:
        yield from _later_opset(verdict.opset, refusal.since, spot)
    source, node = spot.source, spot.node
    here = cause(source.path, spot.range, "the op is called here")
    if isinstance(node, cst.Attribute) and node.attr.value == "mT":
        yield Proposal(
            1.0, here, "Write `mT` with `transpose`", [replacing(source, node.attr, "transpose(-2, -1)")], "op"
        )
    name = (spot.callee or "").rpartition(".")[2]
    if not isinstance(node, cst.Call) or not (rewrite := _REWRITES.get(name)) or any(each.star for each in node.args):
        return
    given = dict(zip(rewrite.parameters, spot.operands()[: len(spot.operands()) - _keywords(node)], strict=False))
    given |= {each.keyword.value: each.value for each in node.args if each.keyword}
    whole = _with_values(node, spot) if rewrite.values_only else node
    if whole and given.keys() == set(rewrite.parameters) and len(spot.operands()) == len(given):
        text = rewrite.template.format(**{key: _tight(each, source.code(each)) for key, each in given.items()})
        yield Proposal(1.0, here, f"Write {quote(name)} {rewrite.words}", [replacing(source, whole, text)], "op")


def _keywords(call: cst.Call) -> int:
    return sum(each.keyword is not None for each in call.args)


def _tight(node: cst.BaseExpression, code: str) -> str:
    plain = cst.Name | cst.Attribute | cst.Call | cst.Subscript | cst.Integer
    return code if isinstance(node, plain) or code.removeprefix("-").isdigit() else f"({code})"


def _with_values(call: cst.Call, spot: Spot) -> cst.BaseExpression | None:
    """`call.values` or `call[0]`."""
    takers: list[cst.Attribute | cst.Subscript] = [*spot.source.nodes(cst.Attribute), *spot.source.nodes(cst.Subscript)]
    return next(
        (each for each in takers if each.value is call and spot.source.code(each).endswith((".values", "[0]"))), None
    )


def _later_opset(old: int, new: int, spot: Spot) -> Iterator[Proposal]:
    for source in list(spot.files.read.values()):
        for each in source.nodes(cst.Arg) if source.path.suffix == ".py" and "opset_version" in source.text else ():
            if each.keyword and each.keyword.value == "opset_version" and source.code(each.value) == str(old):
                here = cause(source.path, source.ranges[each.value], "the opset is set here")
                yield Proposal(
                    2.0, here, f"Export with opset {new}", [replacing(source, each.value, str(new))], "opset"
                )
