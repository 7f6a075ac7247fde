"""What the table calls removed fails in the installed torch, and what it calls deprecated works and says so."""

import importlib
import inspect
import pkgutil
import sys
import warnings
from pathlib import Path

import pytest
import torch

from forewarn.deprecations.edits import rewriting
from forewarn.deprecations.table import CHANGES
from forewarn.deprecations.uses import may_have_uses, uses_in
from forewarn.fixes import editing
from forewarn.project.source import Source
from forewarn.runner.interpreter import torch_version

VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
INPUTS = """\
import torch, functorch
A, v, image = torch.eye(3), torch.ones(3), torch.ones(1, 1, 3, 3)
optimizer = torch.optim.SGD([v], 0.1)
"""
ARGUMENTS = {
    "A": "symeig eig matrix_rank qr cholesky svd lu norm uniform normal eye orthogonal Variable "
    "xavier_uniform xavier_normal kaiming_uniform kaiming_normal",
    "A, A": "solve lstsq triangular_solve chain_matmul assert_allclose l1_loss mse_loss cross_entropy kl_div "
    "binary_cross_entropy binary_cross_entropy_with_logits smooth_l1_loss soft_margin_loss",
    "A, v.long()": "nll_loss",
    "A[:, :2], 1": "fft",
    "A, 1": "constant sparse clip_grad_norm",
    "A, *torch.linalg.lu_factor(A)": "lu_solve",
    "v, v": "ger",
    "0, 1": "linspace logspace range",
    "torch.ones(32), 8": "stft",
    "image": "dirac",
    "image, 2": "upsample upsample_nearest upsample_bilinear",
    "2": "UpsamplingNearest2d UpsamplingBilinear2d",
    "torch.FloatTensor": "set_default_tensor_type",
    "torch.nn.Linear(2, 2)": "weight_norm make_functional",
    "type('Node', (), {}), id, id": "_register_pytree_node",
    "torch.sum": "custom_fwd custom_bwd vmap grad grad_and_value jacrev jacfwd hessian functionalize",
    "torch.sum, v": "vjp",
    "torch.sum, (v,), (v,)": "jvp",
    "optimizer": "ConstantLR LinearLR PolynomialLR ReduceLROnPlateau",
    "optimizer, 1": "StepLR ExponentialLR CosineAnnealingLR CosineAnnealingWarmRestarts",
    "optimizer, float": "LambdaLR MultiplicativeLR",
    "optimizer, [torch.optim.lr_scheduler.StepLR(optimizer, 1)], []": "SequentialLR",
    "optimizer, [1]": "MultiStepLR",
    "optimizer, 1, 5": "CyclicLR OneCycleLR",
}


def call_of(change):
    arguments = [code for code, words in ARGUMENTS.items() if change.word in words.split()]
    arguments += [f"{change.arguments[0]}=True"] if change.form == "with" else []
    return f"{INPUTS}result = {change.name}({', '.join(arguments)})\n"


def run(text):
    """The warnings that it gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(text, {})
    return " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.name)
def test_an_entry_is_true_of_the_installed_torch(change):
    text = call_of(change)
    assert may_have_uses(text)
    [use] = uses_in(Source(Path("old.py"), text))
    assert use.change is change
    if not change.applies_to(VERSION):
        assert pkgutil.resolve_name(change.name)
    elif change.name.startswith("torch.jit.") and not change.is_removed_in(VERSION):
        assert "is deprecated" in inspect.getsource(pkgutil.resolve_name(change.name))
    elif not change.is_removed_in(VERSION):
        said = run(text) + (inspect.getdoc(pkgutil.resolve_name(change.name)) or "")
        assert "deprecated" in said.lower() or "no effect" in said
    elif change.form == "name":
        with pytest.raises((ImportError, AttributeError)):
            pkgutil.resolve_name(change.name)
        with pytest.raises(ImportError):
            importlib.import_module(change.name)
        assert not (change.method and hasattr(torch.Tensor, change.word))
    else:
        with pytest.raises((RuntimeError, TypeError), match=r"now removed|not callable|steps|return_complex|verbose"):
            run(text)
    if "size_average" in change.arguments:
        parameters = list(inspect.signature(pkgutil.resolve_name(change.name)).parameters)
        assert parameters.index("size_average") == change.position
    if change.successor.startswith("torch."):
        pkgutil.resolve_name(change.successor)
    if (change.form != "name" or not change.removed) and (new := rewriting(use)):
        assert "deprecated" not in run(editing.apply(text, new.edits))


@pytest.mark.posix("a shell script")
def test_the_version_comes_from_metadata_and_follows_an_upgrade(tmp_path, monkeypatch):
    assert torch_version(sys.executable) == VERSION
    python, packages = tmp_path / "python", tmp_path / "packages"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{packages}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    (tmp_path / "email.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    info = packages / "torch-2.4.1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: torch\nVersion: 2.4.1+cpu\n")
    assert torch_version(str(python)) == (2, 4)
    (info / "METADATA").write_text("Name: torch\nVersion: 2.9.0\n")
    assert torch_version(str(python)) == (2, 4)
    info.rename(packages / "torch-2.9.0.dist-info")
    assert torch_version(str(python)) == (2, 9)
