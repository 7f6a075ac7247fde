"""Old calls whose results are recorded. Python 3.7 reads this file too."""

import torch

# `A` is not symmetric, so that the wrong triangle shows, and has a pair of complex eigenvalues.
_INPUTS = """\
import torch, torch.nn as nn, torch.nn.functional as F
def f():
    A = torch.tensor([[4.0, 2.0, 0.5], [-1.5, 5.0, 1.0], [0.25, -1.0, 6.0]])
    B = torch.tensor([[1.0, 2.0], [0.5, -1.0], [3.0, 0.0]])
    x = torch.tensor([float(n * n % 11) for n in range(24)]).view(2, 3, 4)
    z = torch.tensor([float(n * n % 13) for n in range(24)]).view(2, 2, 3, 2)
"""
# Eigenvectors are compared by what does not depend on their sign or phase.
CALLS = """\
e, v = torch.symeig(A, eigenvectors=True); r = e, v.abs()
e, v = A.symeig(True, False); r = e, v.abs()
e, _ = torch.symeig(A); r = e
r = torch.symeig(A)[0]
r = A.symeig(upper=False).eigenvalues
e, _ = torch.eig(A); r = e
e, v = torch.eig(A, True); r = e, v.abs()
X, LU = torch.solve(B, A); r = X, LU
X, LU = B.solve(A); r = X
r = torch.solve(A.t(), A).solution
r = torch.lstsq(A, B)[0][:2]
r = torch.matrix_rank(B), torch.matrix_rank(A, tol=5.0), torch.matrix_rank(A + A.t(), symmetric=True)
r = torch.rfft(x, 1), torch.rfft(x, 2), x.rfft(3)
r = torch.rfft(x, 2, onesided=False), torch.rfft(x, 1, True), torch.rfft(x, 3, normalized=True, onesided=False)
s = torch.rfft(x, 2); r = torch.irfft(s, 2, signal_sizes=x.shape[1:]), torch.irfft(s, 2), torch.irfft(s, 1)
s = torch.rfft(x, 1, True); r = torch.irfft(s, 1, True, signal_sizes=(4,))
r = torch.irfft(z, 1, onesided=False), torch.irfft(z, 2, onesided=False), torch.irfft(z, 3, True, False)
r = torch.fft(z, 1), torch.fft(z, 2, normalized=True), z.fft(3)
r = torch.ifft(z, 1), torch.ifft(z + 1, 2, True)
r = torch.ifft(torch.fft(z, 2) * 2, 2)
r = torch.stft(x.view(-1), 8, hop_length=4), x.view(-1).stft(8, normalized=True)
r = torch.linspace(0, 1), torch.logspace(0, end=1, base=2.0)
r = torch.qr(B), B.qr(some=False)
r = torch.cholesky(A), torch.cholesky(A, upper=True), A.cholesky(True)
r = torch.svd(B)[1], torch.svd(B).U.abs(), B.svd().V.abs(), torch.svd(B, some=False)[0].abs()
r = torch.lu(A), torch.lu(A * 0)[0]
LU, pivots = torch.lu(A); r = torch.lu_solve(B, LU, pivots)
r = torch.triangular_solve(B, A)[0], torch.triangular_solve(B, A, False, True, True).solution
r = torch.chain_matmul(A, A, B), torch.ger(A[0], B[0]), A[0].ger(B[1])
r = torch.norm(x), torch.norm(x, 1, 2), torch.norm(A, p=2, dim=(0, 1), keepdim=True)
r = torch.range(1, 4)
r = F.upsample(z, scale_factor=2), F.upsample_nearest(z, 4), F.upsample_bilinear(z, size=3)
r = nn.UpsamplingNearest2d(scale_factor=2)(z), nn.UpsamplingBilinear2d(3)(z)
r = nn.MSELoss(size_average=False)(A, A.t()), F.l1_loss(A, A.t(), reduce=False), F.mse_loss(A, -A, size_average=True)
r = nn.init.constant(A, 2.0), nn.init.eye(B)
from torch._six import inf, string_classes, container_abcs as c; r = inf > 9, isinstance("", string_classes)
""".splitlines()


def program(code):
    return _INPUTS + "".join(f"    {statement}\n" for statement in code.split("; ")) + "    return r\n"


def result_of(text):
    """Each tensor's dtype, shape and values."""
    scope = {}
    exec(text, scope)
    return list(_flat(scope["f"]()))


def _flat(value):
    if isinstance(value, tuple):
        for each in value:
            yield from _flat(each)
    else:
        tensor = torch.as_tensor(value)
        yield [str(tensor.dtype), list(tensor.shape), [round(each, 4) for each in tensor.reshape(-1).tolist()]]
