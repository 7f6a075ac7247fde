"""Random layers and ops, valid and not, on both sides of the threshold. Real torch is the judge."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine.harness import layouts, run, weightless

# `c` and `w` are mostly the channels and width of `x`, `d` is a dimension, and `k` and `s` are small.
STEPS = [
    "nn.Linear({w}, {n}, bias={flag})(x)",
    "nn.Conv1d({c}, {n}, {k}, {s}, bias={flag})(x)",
    "nn.Conv2d({c}, {n}, {k}, {s}, padding={s} - 1, bias={flag})(x)",
    "nn.Conv2d({c}, {c}, {k}, groups={c})(x)",
    "nn.ConvTranspose2d({c}, {n}, {k}, {s})(x)",
    "nn.BatchNorm1d({c}).train({flag})(x)",
    "nn.BatchNorm2d({c}).train({flag})(x)",
    "nn.GroupNorm({s}, {c})(x)",
    "nn.InstanceNorm2d({c}, affine=True)(x)",
    "nn.LayerNorm({w})(x)",
    "nn.PReLU({c})(x)",
    "nn.LSTM({w}, {n}, bidirectional={flag})(x)[0]",
    "nn.GRU({w}, {n}, batch_first={flag})(x)[0]",
    "nn.MultiheadAttention({w}, 1, batch_first={flag})(x, x, x)[0]",
    "F.scaled_dot_product_attention(x, x, x, is_causal={flag})",
    "F.max_pool1d(x, {k}, {s})",
    "F.max_pool2d(x, {k}, {s}, ceil_mode={flag})",
    "F.avg_pool2d(x, {k}, {s})",
    "F.adaptive_avg_pool2d(x, {k})",
    "F.interpolate(x, scale_factor={s})",
    "F.interpolate(x, size={n}, mode='bilinear')",
    "F.pad(x, [{k}] * 4, mode='reflect' if {flag} else 'constant')",
    "F.pixel_shuffle(x, {s})",
    "F.unfold(x, {k})",
    "F.glu(x, {d})",
    "F.gelu(x)",
    "F.dropout(x)",
    "F.normalize(x, dim={d})",
    "F.cross_entropy(x, torch.full([len(x), *x.shape[2:]], {c} - 1), reduction='none')",
    "F.mse_loss(x, torch.rand({w}), reduction='none')",
    "x.softmax({d})",
    "x.mean({d}, keepdim={flag})",
    "x.cumsum({d})",
    "x.sort({d}).values",
    "x.topk({n}, {d}).values",
    "x.flip({d})",
    "x.roll(1, {d})",
    "x.tril()",
    "x.repeat(1, {s}, 1, 1)",
    "x.transpose(1, {d})",
    "x.flatten({d})",
    "x.view(len(x), -1)",
    "x[..., ::{s}]",
    "x[:, torch.tensor([0, {c} - 1])]",
    "x[..., torch.arange({w}) % 2 == 0]",
    "x.index_select(-1, torch.arange({w}))",
    "x.gather(-1, torch.full_like(x, {w} - 1, dtype=torch.long))",
    "x + torch.rand({w})",
    "x.clone().mul_(torch.rand({c}, 1, 1))",
    "x @ torch.rand({w}, {n})",
    "x.masked_fill(torch.rand({w}) > 0.5, 0)",
    "torch.where(x > 0, x, torch.rand({w}))",
    "torch.cat([x, x[..., :{w}]], {d})",
    "torch.stack([x, x[..., :{w}]], {d})",
]
SIZES = st.sampled_from([16, 24, 8, 3, 2, 1])


@settings(max_examples=1000, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_the_engine_raises_exactly_when_torch_does_and_gives_the_same_layouts(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    shape = [data.draw(SIZES) for _ in range(pick(4, 4, 3, 3, 2))]
    source = f"torch.rand({shape}, requires_grad={pick(False, True)})"
    source += pick("", "", ".movedim(-1, 1)", ".mT") + pick(*[""] * 9, ".double()", ".long()", ".bfloat16()")
    program, small = f"result = x = {source}", pick(4096, 64)
    real = run(program)
    for _ in range(pick(1, 2, 3)):
        if isinstance(real, Exception) or real.dim() < 2 or real.numel() > 500_000:
            break
        channels, width = (n + pick(0, 0, 0, 0, 1) for n in (real.shape[1], real.shape[-1]))
        if max(channels, width) > 200:
            break
        numbers = {"n": data.draw(SIZES), "k": pick(3, 1, 2), "s": pick(2, 1, 3), "d": pick(-1, 0, 1, 2, 3)}
        program += "\nresult = x = " + pick(*STEPS).format(c=channels, w=width, flag=pick(True, False), **numbers)
        real = run(program)
    if not isinstance(real, Exception) and real.requires_grad and pick(False, True):
        program += "\nx.sum().backward()"
        real = run(program)

    with weightless(small) as noted:
        ours = run(program)

    assert not noted, program
    assert isinstance(ours, Exception) == isinstance(real, Exception), (program, ours, real)
    assert layouts(ours) == layouts(real), program
