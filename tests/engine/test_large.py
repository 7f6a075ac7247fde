"""Programs whose tensors are too large to compute. Real torch is the judge."""

import pytest

from engine.harness import LARGE, run, weightless

MORE_FAULTS = [
    "nn.Embedding(1000, 768)(torch.randint(5000, (32, 512)))",
    "F.cross_entropy(torch.rand(512, 100), torch.arange(512))",
    "F.cross_entropy(torch.rand(2, 8, 128, 128), torch.full([2, 128, 128], 8))",
    "torch.rand(400, 400).softmax(2)",
    "torch.rand(400, 400).gather(1, torch.full([400, 400], 400))",
    "torch.rand(400, 400).index_select(0, torch.tensor([3, 400]))",
    "torch.rand(400, 400).scatter_(1, torch.full([400, 1], 400), 1.0)",
    "torch.rand(400, 400).index_add(0, torch.tensor([400]), torch.rand(1, 400))",
    "torch.rand(400, 400)[torch.ones(300, dtype=torch.bool)]",
    "x = torch.rand(400, 400); x[torch.arange(400) < 10] = torch.rand(11, 400)",
    "x = torch.rand(400, 400); x[torch.arange(10)] = torch.rand(10, 400).double()",
    "x = torch.rand(400, 400); x[1:] = x[:-1]",
    "torch.rand(400, 400).masked_scatter((torch.arange(400) < 10)[:, None], torch.rand(9, 400))",
    "torch.rand(1, 400).expand(400, 400).add_(1)",
    "torch.rand(400, 400).sum(0)[:3] @ torch.rand(4)",
]


@pytest.mark.parametrize("program", LARGE["raises"] + MORE_FAULTS)
def test_a_fault_raises_the_real_error_without_doubt(program):
    real = run(program)
    with weightless() as noted:
        ours = run(program)
    assert isinstance(real, Exception)
    assert (type(ours), str(ours), list(noted)) == (type(real), str(real), [])


@pytest.mark.parametrize("program", LARGE["works"])
def test_a_valid_program_passes(program):
    with weightless():
        assert run(program) is None


@pytest.mark.parametrize("program", LARGE["works, and reads values"])
def test_reading_values_is_noted(program):
    with weightless() as noted:
        run(program)
    assert {doubt.kind for doubt in noted} == {"values"}


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("x @ torch.rand(7, 7)", "mat1 and mat2 shapes cannot be multiplied (1000000x1000000 and 7x7)"),
        ("x @ x.double()", "same dtype"),
        ("x + x[:, 1:]", "The size of tensor a (1000000) must match the size of tensor b (999999)"),
        ("x[:, :1].add_(x)", "doesn't match the broadcast shape"),
        ("x.masked_fill(x, 0)", "only supports boolean masks"),
        ("x & x", "not implemented for 'Float'"),
        ("torch.cat([x, x[1:]], 1)", "Sizes of tensors must match except in dimension 1"),
        ("nn.Conv2d(3, 8, 3)(x[None, None])", "to have 3 channels, but got 1 channels instead"),
        ("nn.Conv2d(1, 8, 3)(x.double().t()[None, None])", "Input type (double) and bias type (float)"),
        ("F.embedding(torch.arange(10**6) + 1, x)", "index out of range in self"),
        ("x[torch.tensor([10**6])]", "index 1000000 is out of bounds for dimension 0 with size 1000000"),
    ],
)
def test_a_fault_in_terabytes_needs_no_memory(program, words):
    with weightless() as noted:
        error = run(f"x = torch.rand(10**6, 10**6); {program}")
    assert words in str(error)
    assert not noted
