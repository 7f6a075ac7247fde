"""Holds the target, and its table, against Torch-TensorRT's own pipeline on real tensors.

Run as a script, this file is that pipeline. It shares no code with the probe.
"""

import functools
import json
import operator
import os
import subprocess
import sys
import types
from importlib.machinery import ModuleSpec
from unittest import mock

import pytest

MORE = [
    "F.max_pool2d(x, 2)",
    "F.max_pool2d(x, 2, dilation=2)",
    "F.max_pool2d(x, 2, return_indices=True)[1]",
    "F.avg_pool2d(x, 3, ceil_mode=True)",
    "F.avg_pool2d(x, 2, divisor_override=3)",
    "x.flatten().repeat(40).topk(4000)[0]",
    "x.max(1)[0]",
    "x.max(1)[1]",
    "(x > 0.2) & ~(x > 0.8)",
    "x.long() ^ x.long()",
    "x.to(torch.uint8)",
    "x + torch.arange(4.0).cumprod(0)",
    "x + torch.rand(4)",
    "F.dropout(x, 0.5, training=True)",
    "F.silu(x).rsqrt().log_softmax(1)",
    "F.instance_norm(x)",
    "F.batch_norm(x, torch.zeros(4), torch.ones(4))",
    "F.rms_norm(x, (4,))",
    "F.embedding(x.long(), x[0, 0])",
    "F.scaled_dot_product_attention(x, x, x[..., :2])",
    "x.index_put((torch.tensor([0]),), x[1])",
    "x.masked_scatter(x > 0.5, x)",
    "torch.cat([x, x[:, :1]], 1).detach()",
    "torch.xlogy(x, x).sinc()",
    "x.polygamma(2)",
]


def source_of(snippets):
    """Each snippet has an input and an output of its own, and the first one is on the file's fifth line."""
    lines = "".join(f"            (lambda x: {snippet})(xs[{at}]),\n" for at, snippet in enumerate(snippets))
    return f"class Net(nn.Module):\n    def forward(self, *xs):\n        return (\n{lines}        )\n"


@pytest.fixture(scope="module")
def truth():
    from targets.snippets import SNIPPETS

    snippets = SNIPPETS + MORE
    done = subprocess.run([sys.executable, __file__], input=json.dumps(snippets), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(snippets, json.loads(done.stdout.splitlines()[-1]), strict=True))


def refused_by_forewarn(project, snippets, set_up="pass"):
    build = f"    def __init__(self):\n        super().__init__()\n        {set_up}\n"
    call = f"Net()(*[torch.rand(2, 4, 4, 4) for _ in range({len(snippets)})])\n"
    project.write("model.py", f"{source_of(snippets)}{build}import sys\n{call}")
    found = project.verdicts(targets=["tensorrt"])
    refusals = [each for each in found if each.code == "unsupported-op"]
    assert [each.message for each in refusals if each.range.start.line - 5 >= len(snippets)] == []
    return {snippets[each.range.start.line - 5]: each for each in refusals}, [e for e in found if e not in refusals]


def test_the_verdict_is_the_vendors(project, truth):
    known = [snippet for snippet in truth if truth[snippet] != "crashes"]
    refused, others = refused_by_forewarn(project, known)
    assert len(known) >= 100
    assert others == []
    assert set(refused) == {snippet for snippet in known if truth[snippet] == "refused"}


def test_the_table_raises_no_false_alarm_and_names_what_it_cannot_judge(project, truth):
    known = [snippet for snippet in truth if truth[snippet] != "crashes"]
    refused, [doubt] = refused_by_forewarn(project, known, 'sys.modules["torch_tensorrt"] = None')
    assert all("Torch-TensorRT 2.13.0" in each.message for each in refused.values())
    assert [snippet for snippet in refused if truth[snippet] != "refused"] == []
    assert doubt.code == "not-checked"
    missed = [snippet for snippet in known if truth[snippet] == "refused" and snippet not in refused]
    assert len(missed) <= 0.02 * len(known), missed


def import_vendor():
    import torch

    class Name(type):
        def __getattr__(cls, name):
            if name.startswith("__"):
                raise AttributeError(name)
            setattr(cls, name, Name(name, (), {"__init__": lambda *_: None}))
            return getattr(cls, name)

    bindings = sys.modules["tensorrt"] = types.ModuleType("tensorrt")
    names = Name("names", (), {})
    vars(bindings).update(
        __spec__=ModuleSpec("tensorrt", None, is_package=True), __path__=[], __file__=__file__, __version__="11.0.0",
        __getattr__=lambda name: getattr(names, name), tensorrt_rtx=bindings, get_plugin_registry=mock.Mock(),
    )  # fmt: skip
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    torch._C._CudaDeviceProperties = object
    with mock.patch("os.path.isfile", lambda path, real=os.path.isfile: "libtorchtrt" not in str(path) and real(path)):
        import torch_tensorrt
    return torch_tensorrt.dynamo


def vendor_verdicts(dynamo, snippets):
    """`dynamo.compile` as it is, up to where it would build engines."""
    import torch

    scope = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    exec(source_of(snippets), scope)
    inputs = tuple(torch.rand(2, 4, 4, 4) for _ in snippets)
    program = torch.export.export(scope["Net"](), inputs)
    with (
        mock.patch.object(dynamo._compiler, "compile_module", lambda *given: given),
        mock.patch.object(torch.cuda, "mem_get_info", lambda: (1, 1)),
    ):
        module, _, _, settings, _ = dynamo.compile(program, inputs)
    dynamo.conversion.DYNAMO_CONVERTERS.set_compilation_settings(settings)
    support = dynamo.partitioning._adjacency_partitioner.OpSupportTester()

    @functools.cache
    def is_taken(node):
        own = node.op != "call_function" or node.target is operator.getitem or support.is_node_supported({}, node)
        return all([own, *map(is_taken, node.all_input_nodes)])

    def verdict(node):
        try:
            return "taken" if is_taken(node) else "refused"
        except Exception:
            return "crashes"

    return [verdict(node) for node in module.graph.output_node().args[0]]


def main(snippets):
    dynamo = import_vendor()
    # Its rewrite of complex numbers can crash, which must not cost the other snippets their verdicts.
    alone = [snippet for snippet in snippets if "fft" in snippet or "complex" in snippet]
    together = [snippet for snippet in snippets if snippet not in alone]
    verdicts = dict(zip(together, vendor_verdicts(dynamo, together), strict=True))
    for snippet in alone:
        try:
            [verdicts[snippet]] = vendor_verdicts(dynamo, [snippet])
        except Exception:
            verdicts[snippet] = "crashes"
    print(json.dumps([verdicts[snippet] for snippet in snippets]))


if __name__ == "__main__":
    main(json.load(sys.stdin))
