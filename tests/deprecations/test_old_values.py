"""A fix gives what the old call gave in a real old torch."""

import json
import warnings
from pathlib import Path

import pytest

from deprecations.old_calls import CALLS, program, result_of
from forewarn.deprecations.edits import rewriting
from forewarn.deprecations.uses import uses_in
from forewarn.fixes import editing
from forewarn.project.source import Source

RECORDS = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("torch-*.json"))]


def mended(text):
    assert uses_in(Source(Path("old.py"), text))
    while uses := uses_in(Source(Path("old.py"), text)):
        text = editing.apply(text, rewriting(uses[0]).edits)
    return text


def assert_same(text, recorded):
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", ".*deprecated")
        got = result_of(text)
    assert [each[:2] for each in got] == [each[:2] for each in recorded]
    for new, old in zip(got, recorded, strict=True):
        assert new[2] == pytest.approx(old[2], abs=1e-3), text


@pytest.mark.parametrize("code", CALLS)
def test_a_fix_keeps_the_old_result(code):
    recorded = [each[code] for each in RECORDS if code in each]
    assert recorded
    for each in recorded:
        assert_same(mended(program(code)), each)


@pytest.mark.parametrize(
    ("older", "code"),
    [
        ("X, LU = torch.gesv(B, A); r = X, LU", "X, LU = torch.solve(B, A); r = X, LU"),
        ("r = torch.gels(A, B)[0][:2]", "r = torch.lstsq(A, B)[0][:2]"),
        (
            "r = torch.potrf(A, False), torch.potrf(A), A.potrf()",
            "r = torch.cholesky(A), torch.cholesky(A, upper=True), A.cholesky(True)",
        ),
        (
            "LU, pivots = A.btrifact(); r = torch.btrisolve(B, LU, pivots)",
            "LU, pivots = torch.lu(A); r = torch.lu_solve(B, LU, pivots)",
        ),
    ],
)
def test_a_name_from_before_the_records_gives_what_its_next_name_gave(older, code):
    assert_same(mended(program(older)), RECORDS[0][code])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("L1Loss(False, reduce=False)", 'L1Loss(reduction="none")'),
        ("BCELoss(w, False, reduce=True)", 'BCELoss(w, reduction="sum")'),
        ("BCELoss(w, reduce=False)", 'BCELoss(w, reduction="none")'),
        ("functional.nll_loss(A, B, w, size_average=0)", 'functional.nll_loss(A, B, w, reduction="sum")'),
    ],
)
def test_size_average_may_be_given_without_its_name(old, new):
    assert mended(program(f"torch.nn.{old}")) == program(f"torch.nn.{new}")


@pytest.mark.parametrize(
    "code",
    [
        "torch.symeig(A, upper=flag)",
        "torch.symeig(A, out=pair)",
        "torch.rfft(x, ndim)",
        "torch.rfft(*args)",
        "torch.irfft(draw(), 1)",
        "r = torch.lstsq(A, B)",
        "u, s, v = torch.svd(A); print(u, s, v)",
        "torch.norm(A, p='nuc')",
        "torch.nn.L1Loss(*options, reduce=False)",
        "torch.nn.NLLLoss(None, False, 0, reduce=True)",
    ],
)
def test_no_fix_where_the_code_does_not_show_the_meaning(code):
    [use] = uses_in(Source(Path("old.py"), program(code)))
    assert rewriting(use) is None
