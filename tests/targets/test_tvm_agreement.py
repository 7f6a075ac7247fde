"""Holds the verdict, and the table that stands in for it, against TVM's own importer on real tensors."""

import json
import logging
import warnings

import torch
from tvm.relax.frontend.torch import from_exported_program
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from forewarn_probe.targets.tvm import table
from targets import snippets as shared

FIRST_LINE = 5
# The table is measured on torch's own samples. The calls added here had no part in choosing them.
SNIPPETS = [
    *shared.SNIPPETS,
    "x.min(1)[0]",
    "(x > 0.5).any()",
    "(x > 0.5).all(1)",
    "(x > 0.5).sum(1)",
    "~(x > 0.5) | (x < 0.1)",
    "x.long() // 2",
    "x.long().float().mean()",
    "x[..., torch.tensor([1, 3])]",
    "x.masked_select(x > 0.5)",
    "x.index_add(1, torch.tensor([0]), x[:, :1])",
    "x.tile(1, 2, 1, 1).movedim(1, 3)",
    "x.unbind(1)[2].mT",
    "2**x",
    "torch.lerp(x, x * 2, 0.3)",
    "torch.var_mean(x, 1)[1]",
    "torch.kron(x[0, 0], x[0, 1])",
    "F.avg_pool1d(x[0], 2)",
    "F.max_pool1d(x[0], 2)",
    "F.conv3d(x[None], x[None, ..., :2])",
    "F.instance_norm(x)",
    "F.rms_norm(x, (4,))",
    "F.local_response_norm(x, 2)",
    "F.cosine_similarity(x, x + 1)",
    "F.pad(x, (1, 1, 1, 1), 'replicate')",
    "F.interpolate(x[0], scale_factor=2, mode='linear')",
    "F.binary_cross_entropy_with_logits(x, x)",
]


def model_of(snippets, first=""):
    lines = "".join(f"            {snippet},\n" for snippet in snippets)
    return f"class Net(nn.Module):\n    def forward(self, x):\n        {first}return (\n{lines}        )\n"


def really_imports(project, snippets):
    names = {}
    exec(project.write("real.py", model_of(snippets)).read_text(), names)
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(names["Net"]().eval(), (torch.rand(2, 4, 4, 4),))
        try:
            from_exported_program(program)
        except Exception:
            return False
    return True


def verdict(project, name, first=""):
    """The snippets that are refused, and what else was said."""
    project.write(name, f"{model_of(SNIPPETS, first)}import sys\nNet()(torch.rand(2, 4, 4, 4))")
    found = project.verdicts(name, targets=["tvm"])
    refused = {SNIPPETS[each.range.start.line - FIRST_LINE] for each in found if each.code == "unsupported-op"}
    return refused, [each for each in found if each.code != "unsupported-op"]


def test_the_verdict_is_the_real_importers_and_the_table_keeps_to_it(project, monkeypatch):
    """Each snippet that is refused must fail alone, and all the others must import together."""
    # With pytest's handler on it, torch would log every step of every export.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    refused, others = verdict(project, "model.py")
    assert [each.message for each in others] == []
    assert [snippet for snippet in refused if really_imports(project, [snippet])] == []
    assert really_imports(project, [snippet for snippet in SNIPPETS if snippet not in refused])

    by_table, [doubt] = verdict(project, "bare.py", first="sys.modules['tvm'] = None; ")
    assert by_table <= refused
    unsure = doubt.message.partition("no sure answer for ")[2].split(", ")
    missed = [snippet for snippet in refused - by_table if not any(f".{op}(" in snippet for op in unsure)]
    assert len(missed) <= 0.02 * len(SNIPPETS)
    assert doubt.code == "not-checked"


def test_the_table_has_the_installed_importers_converters():
    assert set(json.loads(table.PATH.read_text())["converters"]) == set(ExportedProgramImporter().convert_map)
