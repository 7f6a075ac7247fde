"""Finds a loss that gets probabilities for logits, or raw scores for probabilities or their logarithms."""

from __future__ import annotations

from torch import Tensor, nn, optim

from forewarn_probe.engine.lineage import Op, Value, history, value_of
from forewarn_probe.engine.observer import Observer
from forewarn_probe.observers.learning import common
from forewarn_probe.protocol import WrongLossInput
from forewarn_probe.run.places import Place

_RAW = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "bilinear")
_WRONG = {
    "cross_entropy": ("softmax",),
    "binary_cross_entropy_with_logits": ("sigmoid", "softmax"),
    "nll_loss": ("softmax", *_RAW),
    "kl_div": ("softmax", *_RAW),
    "binary_cross_entropy": _RAW,
}
# These only move values about.
_MOVES = {
    "view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "contiguous",
    "view_as", "reshape_as", "__getitem__", "to", "float", "cuda", "cpu", "type", "type_as", "cat", "stack", "dropout",
    "index_select", "masked_select", "chunk", "split", "unbind", "movedim", "interpolate", "clone",
}  # fmt: skip


class LossInputs(Observer):
    ops = _WRONG.keys()

    def __init__(self) -> None:
        self._suspects: dict[Op, Op] = {}
        """Each loss with the op that made its input, until a backward pass goes through it."""
        self._trained: dict[Place | None, tuple[Op, Op]] = {}
        self._has_stepped = False

    def on_op(self, result: Value, op: Op) -> None:
        # Without a reduction, `nll_loss` is a way to pick each row's entry.
        is_a_pick = op.name == "nll_loss" and bool(result.shape)
        if op.place not in self._trained and result.has_graph and not is_a_pick and common.is_watching():
            makers = _makers(op.operands()[0])
            if makers and all(each.name in _WRONG[op.name] for each in makers):
                self._suspects[op] = makers[0]

    def on_gradients(self, roots: list[Tensor], weights: list[Tensor]) -> None:
        if self._suspects and any(isinstance(each, nn.Parameter) for each in weights):
            for op in filter(self._suspects.__contains__, history(map(value_of, roots))):
                self._trained.setdefault(op.place, (op, self._suspects[op]))
        self._suspects = {op: maker for op, maker in self._suspects.items() if op.place not in self._trained}

    def on_step(self, optimizer: optim.Optimizer) -> None:
        # An attack on a trained model steps only its input.
        self._has_stepped |= bool(self._trained) and isinstance(common.held_by(optimizer)[0], nn.Parameter)

    def on_end(self) -> None:
        for place, (loss, maker) in self._trained.items() if self._has_stepped else ():
            built, loss_built = (common.built_at(common.layer_of(each)) for each in (maker, loss))
            at = common.span_of(maker.place)
            common.report(
                place, WrongLossInput(loss=loss.name, made_by=maker.name, at=at, built=built, loss_built=loss_built)
            )


def _makers(value: Value) -> list[Op]:
    """Empty where some part comes from no op."""
    pending, found, seen = [value], [], set()
    while pending:
        if (op := pending.pop().op) is None:
            return []
        if op not in seen:
            seen.add(op)
            if op.name in _MOVES:
                pending += op.operands()[: None if op.name in ("cat", "stack") else 1]
            else:
                found.append(op)
    return found
