"""PyTorch's own samples and error inputs, for the ops that models use most."""

import pytest

from engine.opinfo import op_db, verdicts

TENSOR_OPS = """
    add addmm bmm cat div gather index_add index_put index_select masked_fill matmul scatter softmax stack
    topk where __getitem__
"""
LAYERS = """
    adaptive_avg_pool2d avg_pool2d batch_norm conv1d conv2d conv_transpose2d cross_entropy embedding group_norm
    interpolate layer_norm linear max_pool2d mse_loss nll_loss prelu scaled_dot_product_attention
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TENSOR_OPS.split() + [f"nn.functional.{name}" for name in LAYERS.split()])
def test_samples_get_the_verdict_of_real_torch(name):
    found = [pair for op in op_db if op.name == name for pair in verdicts(op, samples=6)]
    assert found
    assert [story for verdict, story in found if verdict not in ("agreed", "caught")] == []
