"""What is hollow, what is tainted, when a doubt is noted, and the parts of torch that must go on working."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from engine.harness import layouts, run, weightless
from forewarn_probe.engine.hollow import Hollow, export_memo, import_memo, is_hollow, is_tainted, memo, stand_in
from forewarn_probe.engine.hollow import prediction as predictions
from forewarn_probe.protocol import Doubt
from forewarn_probe.run.doubts import Unavailable


def small_net():
    return nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Flatten(2))


def test_large_results_are_hollow_and_what_follows_from_them_is_tainted():
    with Hollow() as engine:
        large, small = torch.rand(100, 100), torch.rand(10, 10)
        tensors = [large, large[0], large.sum(), large.sum() + small, small * 2, large.new_ones(3), torch.arange(10**6)]
    assert [is_hollow(t) for t in tensors] == [True, True, False, False, False, False, False]
    assert [is_tainted(t) for t in tensors] == [True, True, True, True, False, False, False]
    assert engine.skipped_bytes == 40_000


def test_without_a_threshold_everything_is_real():
    with Hollow(small=None) as engine:
        assert torch.ones(500, 500).sum().item() == 250_000
    assert engine.skipped_bytes == 0


@pytest.mark.parametrize("small", [4096, None])
@pytest.mark.parametrize("shape", [(), (3,), (300, 300)])
def test_a_stand_in_is_tainted(shape, small):
    with weightless(small) as noted:
        tensor = stand_in(shape, torch.float64)
        tensor.sum().item()
    assert (tensor.shape, tensor.dtype, list(noted)) == (shape, torch.float64, [Doubt("values", "item")])


@pytest.mark.parametrize(
    "program",
    [
        "x = torch.arange(12.0).view(3, 4); x[x > 4] = 0; result = x",
        "x = torch.arange(90_000).view(300, 300); x[x % 3 == 0] = 0; result = x.sum(1)",
        "result = torch.ones(300, 300, dtype=torch.bool).tril().sum()",
        "result = torch.zeros_like(torch.rand(300, 300), dtype=torch.long).add(2).sum()",
        "a = np.zeros((300, 300)); torch.from_numpy(a).add_(1); result = torch.tensor(a.sum())",
        "result = nn.Linear(8, 8)(torch.rand(2, 8))",
        "result = nn.utils.rnn.pack_padded_sequence(torch.rand(9, 2, 500), [9, 4]).batch_sizes",
    ],
)
def test_untainted_values_are_the_real_ones(program):
    with weightless():
        ours = run(program)
    assert not is_tainted(ours)
    assert torch.equal(ours, run(program))


def test_uninitialised_memory_is_zeroed():
    with Hollow():
        for _ in range(20):
            assert not torch.empty(1000).any()
            torch.ones(1000)


@pytest.mark.parametrize(
    ("program", "subject"),
    [
        ("x.sum().item()", "item"),
        ("bool(x[0, 0] > 0)", "item"),
        ("torch.Tensor([x.sum()])", "item"),
        ("torch.tensor([x.sum()]).tolist()", "tolist"),
        ("x[x > 0.5]", "index"),
        ("x.nonzero()", "nonzero"),
        ("x.numpy()[:] = 1", "numpy"),
        ("np.asarray(x)", "numpy"),
        ("torch.from_numpy(np.zeros((300, 300))).copy_(x)", "copy_"),
        ("x.tolist()", "tolist"),
        ("torch.equal(x, x + 1)", "equal"),
        ("torch.rand(5)[x.argmax(1) + 7]", "index"),
        ("torch.multinomial(-x.sum(0), 1)", "multinomial"),
        ("bn = nn.BatchNorm1d(300); bn(x); bn.running_mean[0].item()", "item"),
    ],
)
def test_a_guess_that_steers_the_run_is_noted(program, subject):
    with weightless() as noted:
        run(f"x = torch.rand(300, 300); {program}")
    assert Doubt("values", subject) in noted


@pytest.mark.parametrize(
    "program",
    [
        "result = x; str(x), f'{x.sum():.2f}'",
        "x[x > 0.5] = 0; result = x",
        "result = x[torch.arange(300) < 7]",
        "result = F.one_hot(x.argmax(1), 300)",
        "result = nn.init.trunc_normal_(nn.Parameter(x), std=0.02)",
        "result = nn.init.trunc_normal_(x[0], a=1, b=2)",
        "result = nn.init.orthogonal_(x)",
        "result = nn.init.sparse_(x, 0.1)",
        "result = nn.init.eye_(x)",
        "result = nn.init.dirac_(torch.empty(64, 64, 3, 3))",
        "result = x.uniform_(-0.9, 0.9).erfinv_().mul_(0.1).add_(0.0).clamp_(min=-2, max=2)",
        "result = x.resize_(500, 500)",
        "result = torch.mm(x, x, out=torch.empty(0))",
        "result = list(copy.deepcopy(nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(9000))).state_dict().values())",
        "result = nn.LazyLinear(300)(x)",
        "result = nn.Linear(300, 300).half().double()(x.double())",
        "result = nn.Conv2d(64, 64, 3).to(memory_format=torch.channels_last)(torch.rand(2, 64, 9, 9))",
        "result = nn.utils.weight_norm(nn.Linear(300, 300))(x)",
        "result = nn.utils.spectral_norm(nn.Linear(300, 300))(x)",
        "result = nn.utils.parametrizations.spectral_norm(nn.Linear(300, 300))(x)",
        "result = nn.LSTM(300, 64, 2)(x[:9, None])[0]; result.sum().backward()",
        "fc = nn.Linear(300, 90); fc(x).sum().backward(); torch.optim.Adam(fc.parameters()).step(); result = fc.bias",
        "with torch.autocast('cpu'): result = nn.Linear(300, 300)(x)",
        "with torch.inference_mode(): result = nn.Linear(300, 300)(x.t().reshape(3, 100, 300)).to(torch.float64)",
        "with torch.no_grad(): result = nn.TransformerEncoderLayer(300, 2, 64, batch_first=True).eval()(x[None])",
        "with torch.device('meta'): net = nn.Linear(300, 300)\nresult = net.to_empty(device='cpu')(x)",
        "with torch.device('meta'): result = nn.Linear(300, 9)(torch.rand(300, 300))\nassert result.is_meta",
    ],
)
def test_works_as_in_real_torch_without_doubt(program):
    program = f"x = torch.rand(300, 300)\n{program}"
    with weightless() as noted:
        ours = run(program)
    assert isinstance(ours, (torch.Tensor, list)), ours
    assert layouts(ours) == layouts(run(program))
    assert not noted


@pytest.mark.parametrize("context", [nullcontext, torch.no_grad, torch.inference_mode])
def test_a_huge_model_runs_in_every_gradient_mode(context):
    with weightless(), context():
        assert is_hollow(nn.Linear(10**6, 10**6)(torch.rand(10**6, 2, 10**3).mT.reshape(-1, 10**6)))


@pytest.mark.parametrize(
    ("program", "subject"), [("x[x > 0]", "index"), ("x.unique()", "_unique2"), ("x.tolist()", "tolist")]
)
def test_a_costly_fallback_is_refused(program, subject):
    with weightless(), pytest.raises(Unavailable) as refusal:
        run(f"x = torch.rand(10**5, 10**5); {program}")
    assert refusal.value.doubt == Doubt("too-large", subject)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "trace",
    [
        lambda net, x: torch.jit.trace(net, x, check_trace=False).inlined_graph,
        lambda net, x: torch.jit._get_trace_graph(net, (x,))[0],
    ],
)
def test_a_trace_holds_the_same_ops(trace):
    def ops():
        return [node.kind() for node in trace(small_net().eval(), torch.rand(1, 3, 64, 64)).nodes()]

    with weightless():
        ours = ops()
    assert ours == ops()
    assert ours.count("aten::_convolution") == 2


def test_an_exported_memo_spares_the_meta_kernels(monkeypatch):
    def forward():
        with Hollow():
            return layouts(small_net()(torch.rand(5, 3, 61, 67)))

    monkeypatch.setattr(memo, "_entries", {})
    first, learned = forward(), export_memo()
    memo._entries.clear()
    import_memo(learned)
    monkeypatch.setattr(predictions, "_work_out", None)
    assert forward() == first
    assert len(export_memo()) < 10


def test_the_memo_is_bounded(monkeypatch):
    monkeypatch.setattr(memo, "LIMIT", 20)
    with Hollow():
        for size in range(50):
            torch.rand(7001 + size)
    assert 0 < len(memo._entries) <= 20


def test_common_ops_import_nothing_heavy_and_warming_up_imports_the_rest():
    program = """
import sys, torch
from torch import nn
from forewarn_probe.engine.hollow import Hollow, warm_up
torch.set_num_threads(1)
def forward(size):
    with Hollow():
        net = nn.Sequential(nn.Conv2d(1, size, 3), nn.BatchNorm2d(size), nn.GELU(), nn.AvgPool2d(2), nn.Linear(3, size))
        net(torch.rand(2, 1, 8, 8)).softmax(1)
forward(4)
forward(800)
assert not {"torch._dynamo", "sympy"} & set(sys.modules)
warm_up()
before = set(sys.modules)
forward(900)
assert set(sys.modules) == before, set(sys.modules) - before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
