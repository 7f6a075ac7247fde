"""Real torch is the judge: a faulty program makes a square in the loss, and its fix makes none."""

import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from expectations import PRELUDE, statuses
from forewarn.fixes import editing

SETUP = """\
net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 1))
x, y = torch.rand(7, 4), torch.rand(7)
out = net(x)
"""
FAULTY = [
    "nn.MSELoss()(out, y)",
    "F.l1_loss(y, out)",
    "F.smooth_l1_loss(out.squeeze(1), y.unsqueeze(1))",
    "F.huber_loss(out, y, reduction='none').mean()",
    "((out - y) ** 2).mean()",
    "(y - out.sigmoid()).abs().sum()",
    "torch.sqrt(torch.mean(torch.square(out - y)))",
    "out.sub(y).pow(2).sum(1).mean()",
    "-(x.log_softmax(1).mul(out).gather(1, y.long()[:, None]) * y).mean()",
    "((out > 0.5).float() == y).float().mean()",
    "F.mse_loss(out.view(-1), y + 0.9 * x.max(1, keepdim=True)[0])",
    "F.mse_loss(nn.Conv2d(3, 1, 1)(torch.rand(7, 3, 5, 5)), torch.rand(7, 5, 5))",
    "(nn.Conv2d(3, 1, 1)(torch.rand(7, 3, 5, 5)) * torch.rand(7, 5, 5)).sum((2, 3)).sqrt().mean()",
    "(net(x[None]) - y[None]).abs().mean()",
]
SAME_SHAPES = [
    "F.mse_loss(out.squeeze(-1), y)",
    "((out - y[:, None]) ** 2).mean()",
    "F.mse_loss(out[:1], y[:1])",
    "(out * x).sum()",
    "F.mse_loss(out.T, y)",
]
MEANT = [
    "(y[:, None] - y).abs().mean()",
    "(x[:, None] - x).pow(2).sum(-1).sqrt().mean()",
    "(out.view(-1, 1).exp() * 2 - y).abs().mean()",
    "(x.sum(1, keepdim=True) - out.flatten()).pow(2).mean()",
    "(out - out.squeeze(1)).relu().mean()",
    "((out - y) * torch.eye(7)).sum()",
    "(out - y).abs().min(1).values.mean()",
    "F.smooth_l1_loss(out[:, 0].unsqueeze(1), y, reduction='none').mean()",
    "(torch.rand(7, 1) * torch.rand(7)).sum()",
    "(out * nn.Parameter(torch.ones(7))).sum()",
    "(out - nn.Linear(4, 7)(x).mean(0)).abs().mean()",
    "(out - torch.rand(7, 7).mean(0)).abs().mean()",
    "torch.distributions.Normal(out, 1.0).log_prob(y).mean()",
]


class Squares(TorchDispatchMode):
    found = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.found |= isinstance(result, torch.Tensor) and result.shape.count(7) == 2
        return result


def makes_square(text):
    with Squares() as squares, warnings.catch_warnings(action="ignore"):
        exec(text, {})
    return squares.found


def program(losses):
    return SETUP + "".join(f"loss = {loss}\n" for loss in losses)


@pytest.mark.parametrize("losses", [FAULTY[:7], FAULTY[7:]])
def test_each_faulty_loss_is_found_and_mended(project, losses):
    project.write("model.py", program(losses))
    found = project.outcome(targets=[]).files[0].diagnostics
    assert [(each.code, each.severity, each.range.start.line) for each in found] == [
        ("silent-broadcast", "warning", 5 + at) for at in range(len(losses))
    ]
    for loss, each in zip(losses, found, strict=True):
        assert makes_square(PRELUDE + program([loss]))
        assert each.related[0].role == "cause"
        mended = editing.apply(project.texts["model.py"], each.fixes[0].edits).split("\n")[each.range.start.line - 1]
        assert not makes_square(PRELUDE + SETUP + mended)


def test_innocent_losses_are_left_alone(project):
    assert not any(makes_square(PRELUDE + program([loss])) for loss in SAME_SHAPES)
    assert all(makes_square(PRELUDE + program([loss])) for loss in MEANT)
    project.check(program(SAME_SHAPES + MEANT), targets=[])


def test_the_run_goes_on_and_the_cause_is_named(project):
    report = project.check(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(4, 1)
            def forward(self, x, y):
                guess = self.fc(x).squeeze(-1)
                return (guess - y).abs().mean()
                #       ^^^^^^^^^ silent-broadcast: `guess` [8] and `y` [8, 1] broadcast to [8, 8], which pairs each value with all the others
        table = torch.rand(8, 5)
        rents = table[:, 4:]
        Net()(table[:, :4], rents)
        """,
        targets=[],
    )
    assert statuses(report) == {"Net": ("checked", "call-site")}
    assert "the extra axis of [8, 1] comes from here" in [each.message for each in report.diagnostics[0].related]


def test_a_guessed_input_is_no_evidence(project):
    text = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(4, 1)
            def forward(self, x, y):
                return F.mse_loss(self.fc(x).flatten(), y.flatten(1)[:, :1])
        """
    assert statuses(project.check(text, targets=[])) == {"Net": ("checked", "inferred")}
