"""A report depends neither on `--jobs` nor on what a warm probe has learned."""

from forewarn import api

IMPORT = "import torch.nn.attention.bias"
MODEL = """
import random, numpy, torch

# forewarn: Net()(torch.rand(2))
class Net(torch.nn.Module):
    def forward(self, x):
        {first}
        torch.nn.attention.bias.causal_lower_right
        drawn = random.random(), numpy.random.rand(), torch.rand(()).item(), {{"a", "b", "c"}}
        raise ValueError([*drawn, object()])
"""


def test_cold_and_warm_probes_give_the_same_report(tmp_path):
    for name, first in {"a": "pass", "b": IMPORT, "c": "pass"}.items():
        (tmp_path / f"{name}.py").write_text(MODEL.format(first=first))
    one, many = (api.run([tmp_path], {"targets": []}, jobs).report for jobs in (1, 3))
    assert one == many
    [message] = {found.message for file in one.files for found in file.diagnostics}
    assert message.startswith("ValueError")
