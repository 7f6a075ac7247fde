"""What torch has removed or deprecated, and since when. A test holds each entry against the installed torch."""

from dataclasses import dataclass
from typing import Literal

from forewarn.deprecations import algebra, respelling, spectra
from forewarn.deprecations.calls import Rewrite

Version = tuple[int, int]
Form = Literal["name", "call", "with", "without"]
"""What is out of date: any mention of the name, a call of it, or a call with or without some argument."""


@dataclass(frozen=True)
class Change:
    name: str
    successor: str
    """What to use, as the end of a sentence. A dotted name is put in backticks."""
    removed: Version | None = None
    deprecated: Version | None = None
    form: Form = "name"
    arguments: tuple[str, ...] = ()
    position: int = 0
    """Of the first of `arguments`, among the parameters."""
    method: bool = False
    """Whether tensors had it as a method too."""
    rewrite: Rewrite | None = None
    is_class: bool = False
    """Whether the rewrite builds an object of another class."""

    @property
    def word(self) -> str:
        return self.name.rpartition(".")[2]

    def is_removed_in(self, version: Version) -> bool:
        return self.removed is not None and self.removed <= version

    def applies_to(self, version: Version) -> bool:
        return self.is_removed_in(version) or (self.deprecated is not None and self.deprecated <= version)


def _gone(name: str, since: Version, successor: str, rewrite: Rewrite | None = None, method: bool = False) -> Change:
    return Change(name, successor, since, rewrite=rewrite, method=method)


def _raises(name: str, since: Version, successor: str, rewrite: Rewrite, method: bool = True) -> Change:
    """The name is still there, so only a call fails."""
    return Change(name, successor, since, form="call", rewrite=rewrite, method=method)


def _old(name: str, since: Version, successor: str, rewrite: Rewrite | None = None, method: bool = False) -> Change:
    return Change(name, successor, deprecated=since, rewrite=rewrite, method=method)


def _old_class(name: str, since: Version, successor: str, rewrite: Rewrite | None = None) -> Change:
    return Change(name, successor, None, since, rewrite=rewrite or respelling.renamed(name, successor), is_class=True)


def _renamed(name: str, since: Version, successor: str, method: bool = False) -> Change:
    return _old(name, since, successor, respelling.renamed(name, successor), method)


_F = "torch.nn.functional"
_NEAREST, _BILINEAR = 'mode="nearest"', 'mode="bilinear", align_corners=True'
_AUTOCAST = "enabled dtype cache_enabled"
_SCALER = "init_scale growth_factor backoff_factor growth_interval enabled"
_INITIALISERS = """uniform normal constant eye dirac xavier_uniform xavier_normal kaiming_uniform kaiming_normal
    orthogonal sparse"""
_TRANSFORMS = "vmap grad grad_and_value vjp jvp jacrev jacfwd hessian functionalize"
_SCHEDULERS = """LambdaLR MultiplicativeLR StepLR MultiStepLR ConstantLR LinearLR ExponentialLR PolynomialLR CyclicLR
    CosineAnnealingLR CosineAnnealingWarmRestarts OneCycleLR ReduceLROnPlateau SequentialLR"""
# By the position of `size_average` among their parameters.
_LOSSES = {
    0: "L1Loss MSELoss KLDivLoss SmoothL1Loss MultiLabelMarginLoss SoftMarginLoss",
    1: """NLLLoss CrossEntropyLoss BCELoss BCEWithLogitsLoss HingeEmbeddingLoss MultiLabelSoftMarginLoss
        CosineEmbeddingLoss MarginRankingLoss""",
    2: """PoissonNLLLoss functional.l1_loss functional.mse_loss functional.kl_div functional.smooth_l1_loss
        functional.soft_margin_loss""",
    3: """MultiMarginLoss functional.nll_loss functional.cross_entropy functional.binary_cross_entropy
        functional.binary_cross_entropy_with_logits""",
    4: "TripletMarginLoss",
}
_REDUCTION = ("size_average", "reduce")
_JIT = {
    "torch.compile": "script script_method interface freeze optimize_for_inference set_fusion_strategy",
    "torch.export.export": "trace trace_module",
    "torch.export.save": "save",
    "`torch.export.load`, on a model that is exported again": "load",
    "concurrent.futures": "fork wait",
}

CHANGES = (
    _raises("torch.symeig", (2, 0), "torch.linalg.eigh", algebra.symeig),
    _raises("torch.eig", (1, 13), "torch.linalg.eig", algebra.eig),
    _raises("torch.solve", (1, 12), "torch.linalg.solve", algebra.solve),
    _raises("torch.lstsq", (1, 13), "torch.linalg.lstsq", algebra.lstsq),
    _raises("torch.matrix_rank", (1, 13), "torch.linalg.matrix_rank", algebra.matrix_rank, method=False),
    _raises("torch.fft", (1, 8), "torch.fft.fft", spectra.fft),
    _gone("torch.ifft", (1, 8), "torch.fft.ifft", spectra.ifft, True),
    _gone("torch.rfft", (1, 8), "torch.fft.rfft", spectra.rfft, True),
    _gone("torch.irfft", (1, 8), "torch.fft.irfft", spectra.irfft, True),
    _gone("torch.gesv", (1, 2), "torch.linalg.solve", algebra.solve, True),
    _gone("torch.gels", (1, 3), "torch.linalg.lstsq", algebra.lstsq, True),
    _gone("torch.potrf", (1, 2), "torch.linalg.cholesky", algebra.potrf, True),
    _gone("torch.potrs", (1, 2), "torch.cholesky_solve", None, True),
    _gone("torch.potri", (1, 2), "torch.cholesky_inverse", None, True),
    _gone("torch.trtrs", (1, 2), "torch.linalg.solve_triangular", algebra.triangular_solve, True),
    _gone("torch.btrifact", (1, 2), "torch.linalg.lu_factor", algebra.lu, True),
    _gone("torch.btrifact_with_info", (1, 2), "torch.linalg.lu_factor_ex", None, True),
    _gone("torch.btrisolve", (1, 2), "torch.linalg.lu_solve", algebra.lu_solve, True),
    _gone("torch.btriunpack", (1, 2), "torch.lu_unpack"),
    _gone("torch._six", (2, 0), "Python's own `str`, `int`, `math.inf` and `collections.abc`"),
    _gone("torch._overrides", (1, 7), "torch.overrides"),
    _gone("torch._thnn", (1, 3), _F),
    _gone("torch.nn._functions", (1, 3), _F),
    _gone("torch.legacy", (1, 0), "torch.nn"),
    _gone("torch.utils.ffi", (1, 0), "torch.utils.cpp_extension"),
    _gone("torch.utils.serialization.load_lua", (1, 0), "a `state_dict`, converted once with torch 0.4"),
    _gone("torch.tensor.Tensor", (1, 9), "torch.Tensor"),
    _gone("torch.autograd.gradcheck.zero_gradients", (1, 9), "`x.grad = None`"),
    *(
        Change(f"torch.jit.{each}", successor, (2, 16), (2, 13))
        for successor, names in _JIT.items()
        for each in names.split()
    ),
    _gone("torch.onnx.symbolic_registry", (1, 13), "torch.onnx.register_custom_op_symbolic"),
    *(
        Change(
            name,
            "`steps=100`, the old default",
            (1, 11),
            None,
            "without",
            ("steps",),
            2,
            False,
            respelling.hundred_steps,
        )
        for name in ("torch.linspace", "torch.logspace")
    ),
    Change("torch.stft", "`return_complex=True`", (2, 0), None, "without", ("return_complex",), 9, True, spectra.stft),
    *(
        Change(name, "`get_last_lr()`", (2, 7), (2, 2), "with", ("verbose",), rewrite=respelling.quiet)
        for name in map("torch.optim.lr_scheduler.{}".format, _SCHEDULERS.split())
    ),
    *(
        Change(f"torch.nn.{each}", "`reduction`", None, (0, 4), "with", _REDUCTION, at, False, respelling.reduction(at))
        for at, names in _LOSSES.items()
        for each in names.split()
    ),
    Change("torch.autograd.Variable", "`with torch.no_grad():`", None, (0, 4), "with", ("volatile",)),
    Change("torch.qr", "torch.linalg.qr", (2, 14), (1, 9), "call", method=True, rewrite=algebra.qr),
    Change("torch.cholesky", "torch.linalg.cholesky", (2, 14), (1, 9), "call", method=True, rewrite=algebra.cholesky),
    _old("torch.svd", (1, 8), "torch.linalg.svd", algebra.svd, True),
    _old("torch.lu", (1, 13), "torch.linalg.lu_factor", algebra.lu, True),
    _old("torch.lu_solve", (1, 13), "torch.linalg.lu_solve", algebra.lu_solve, True),
    _old("torch.triangular_solve", (1, 11), "torch.linalg.solve_triangular", algebra.triangular_solve, True),
    _old("torch.chain_matmul", (1, 9), "torch.linalg.multi_dot", algebra.chain_matmul),
    _old("torch.norm", (1, 7), "`torch.linalg.vector_norm` or `torch.linalg.matrix_norm`", algebra.norm),
    _old("torch.range", (0, 2), "torch.arange", respelling.inclusive_range),
    _renamed("torch.ger", (1, 7), "torch.outer", method=True),
    _old("torch.set_default_tensor_type", (2, 1), "`torch.set_default_dtype` and `torch.set_default_device`"),
    _renamed(f"{_F}.upsample", (0, 4), f"{_F}.interpolate"),
    _old(f"{_F}.upsample_nearest", (0, 4), f"{_F}.interpolate", respelling.upsampling(_NEAREST, False)),
    _old(f"{_F}.upsample_bilinear", (0, 4), f"{_F}.interpolate", respelling.upsampling(_BILINEAR, False)),
    _old_class("torch.nn.UpsamplingNearest2d", (0, 4), "torch.nn.Upsample", respelling.upsampling(_NEAREST, True)),
    _old_class("torch.nn.UpsamplingBilinear2d", (0, 4), "torch.nn.Upsample", respelling.upsampling(_BILINEAR, True)),
    _old_class("torch.nn.NLLLoss2d", (0, 4), "torch.nn.NLLLoss"),
    _old("torch.nn.Container", (0, 2), "torch.nn.Module"),
    *(_renamed(f"torch.nn.init.{each}", (0, 4), f"torch.nn.init.{each}_") for each in _INITIALISERS.split()),
    _renamed("torch.nn.utils.clip_grad_norm", (0, 4), "torch.nn.utils.clip_grad_norm_"),
    _old("torch.nn.utils.weight_norm", (2, 1), "torch.nn.utils.parametrizations.weight_norm"),
    _old("torch.testing.assert_allclose", (1, 12), "torch.testing.assert_close"),
    _old("torch.utils._pytree._register_pytree_node", (2, 2), "torch.utils._pytree.register_pytree_node"),
    _old("torch.backends.cuda.sdp_kernel", (2, 3), "torch.nn.attention.sdpa_kernel"),
    _old_class(
        "torch.cuda.amp.autocast", (2, 4), "torch.amp.autocast", respelling.on_device("autocast", "cuda", _AUTOCAST)
    ),
    _old_class(
        "torch.cpu.amp.autocast", (2, 4), "torch.amp.autocast", respelling.on_device("autocast", "cpu", _AUTOCAST)
    ),
    _old_class(
        "torch.cuda.amp.GradScaler", (2, 4), "torch.amp.GradScaler", respelling.on_device("GradScaler", "cuda", _SCALER)
    ),
    *(
        _old(f"torch.cuda.amp.{each}", (2, 4), f"torch.amp.{each}", respelling.amp_decorator(each))
        for each in ("custom_fwd", "custom_bwd")
    ),
    *(_renamed(f"functorch.{each}", (2, 0), f"torch.func.{each}") for each in _TRANSFORMS.split()),
    _old("functorch.make_functional", (2, 0), "torch.func.functional_call"),
)
BY_NAME = {change.name: change for change in CHANGES}
METHODS = {change.word: change for change in CHANGES if change.method}
