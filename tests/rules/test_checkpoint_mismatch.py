"""Each program is checked, and then run by real torch, which raises if and only if there is a finding."""

import argparse
import contextlib
import os
import runpy
import textwrap

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from forewarn.fixes import editing

NET = """
import copy, io
from safetensors.torch import load_file, load_model
class Net(nn.Module):
    def __init__(self, width=8, classes=3):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width))
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.body(x))
net = Net()
net(torch.rand(2, 4))
"""

# The program, its message, and its first fix.
FAULTY = {
    "size from a file": (
        "Net(classes=5).load_state_dict(torch.load('net.pt'), strict=False)",
        "`head.weight` is [3, 8] in the weights but [5, 8] in `Net(classes=5)` (2 shapes differ)",
        "Change `classes` from 5 to 3",
    ),
    "two sizes": (
        "net.load_state_dict(Net(16, 7).state_dict())",
        "`body.0.weight` is [16, 4] in the weights but [8, 4] in `net` (8 shapes differ)",
        "Set the sizes that the weights have",
    ),
    "safetensors": (
        "wide = Net(12)\nwide.load_state_dict(load_file('net.safetensors'))",
        "`body.0.weight` is [8, 4] in the weights but [12, 4] in `wide` (7 shapes differ)",
        "Change `width` from 12 to 8",
    ),
    "saved from DataParallel": (
        "net.load_state_dict(torch.load('parallel.pt'))",
        "The keys of the weights start with `module.`, and those of `net` do not",
        "Strip `module.` from the keys",
    ),
    "loaded into DataParallel": (
        "net = nn.DataParallel(net)\nnet.load_state_dict(torch.load('old.pt'))",
        "The keys of `net` start with `module.`, and those of the weights do not",
        "Add `module.` to the keys",
    ),
    "saved compiled": (
        "fast = torch.compile(Net())\ntorch.save(fast.state_dict(), 'net.pt')\nnet.load_state_dict(torch.load('net.pt'))",
        "The keys of the weights start with `_orig_mod.`, and those of `net` do not",
        "Strip `_orig_mod.` from the keys",
    ),
    "loaded compiled": (
        "net = torch.compile(net)\nnet.load_state_dict(torch.load('net.pt'))",
        "The keys of `net` start with `_orig_mod.`, and those of the weights do not",
        "Add `_orig_mod.` to the keys",
    ),
    "passed whole": (
        "saved = torch.load('run.pt', weights_only=False)\nnet.load_state_dict(saved)",
        "`net` gets a whole checkpoint, whose weights are under `model`",
        "Pass its `model`",
    ),
    "passed whole through a buffer": (
        "buffer = io.BytesIO()\ntorch.save({'net': net.state_dict(), 'epoch': 1}, buffer)\nbuffer.seek(0)\n"
        "net.load_state_dict(torch.load(buffer))",
        "`net` gets a whole checkpoint, whose weights are under `net`",
        "Pass its `net`",
    ),
    "no such entry": (
        "net.load_state_dict(torch.load('run.pt', weights_only=False)['state_dict'])",
        "The checkpoint has no `state_dict`: it holds `model`, `epoch`, `args` and `flags`",
        "Change `state_dict` to `model`",
    ),
    "a layer more, behind an unread checkpoint": (
        """
        with __import__('contextlib').suppress(OSError):
            net.load_state_dict({k: v for k, v in torch.load('absent.pt').items()})
        net.extra = nn.Linear(3, 3)
        net.load_state_dict(torch.load('net.pt'))
        """,
        "The weights lack `extra.weight` and `extra.bias` of `net`",
        None,
    ),
    "weight_norm": (
        "nn.utils.weight_norm(net.head)\nnet.load_state_dict(torch.load('net.pt'))",
        "The weights lack `head.weight_g` and `head.weight_v` of `net`; `net` has no place for `head.weight`",
        None,
    ),
    "a handler of another error": (
        """
        try:
            net.head.load_state_dict(nn.Linear(8, 3, bias=False).state_dict())
        except FileNotFoundError:
            pass
        """,
        "The weights lack `bias` of `net.head`",
        None,
    ),
    "a model for its weights": (
        "net.load_state_dict(Net())",
        "`net` needs a dictionary of weights but gets a `Net`",
        "Pass its `state_dict()`",
    ),
    "a path for its weights": (
        "net.load_state_dict('net.pt')",
        "`net` needs a dictionary of weights but gets a `str`",
        "Read the file with `torch.load`",
    ),
    "keys cut short": (
        "net.head.load_state_dict({k[2:]: v for k, v in net.head.state_dict().items()})",
        "No key of the weights fits `net.head`: it wants `weight` and `bias`, but gets `ight` and `as`",
        None,
    ),
    "a path that is worked out": (
        """
        import glob, os
        Net(classes=5).load_state_dict(torch.load(glob.glob(os.path.join(os.path.dirname(__file__), "mes *", "*"))[0]))
        """,
        "`head.weight` is [3, 8] in the weights but [5, 8] in `Net(classes=5)` (2 shapes differ)",
        "Change `classes` from 5 to 3",
    ),
    "load_model": (
        "load_model(Net(classes=5), 'net.safetensors')",
        "`head.weight` is [3, 8] in the weights but [5, 8] in the model (2 shapes differ)",
        "Change `classes` from 5 to 3",
    ),
    **{
        f"a loader of a plain class: {use}": (
            f"""
            class Agent:
                def __init__(self, path=None):
                    self.q = Net(classes=5)
                    if path:
                        self.load(path)
                def load(self, path):
                    self.q.load_state_dict(torch.load(path))
            {use}
            """,
            "`head.weight` is [3, 8] in the weights but [5, 8] in `self.q` (2 shapes differ)",
            "Change `classes` from 5 to 3",
        )
        for use in ("agent = Agent('net.pt')", "agent = Agent(); agent.load('net.pt')")
    },
}

INNOCENT = {
    "arguments from the file": """
        saved = torch.load("run.pt", weights_only=False)
        Net(saved["flags"].width, **saved["args"]).load_state_dict(saved["model"])
    """,
    "filtered, not strict": """
        kept = {k: v for k, v in torch.load("net.pt").items() if "head" not in k}
        Net(classes=9).load_state_dict(kept, strict=False)
    """,
    "renamed in place": """
        saved = torch.load("parallel.pt")
        for key in list(saved):
            saved[key[7:]] = saved.pop(key)
        net.load_state_dict(saved)
    """,
    "compiled, and the model inside": """
        fast = torch.compile(net)
        net.load_state_dict(torch.load("net.pt"))
        fast._orig_mod.load_state_dict(net.state_dict())
        copy.deepcopy(fast).load_state_dict(fast.state_dict())
        net.compile()
        Net().load_state_dict(net.state_dict())
    """,
    "lazy": "net.head = nn.LazyLinear(3)\nnet.load_state_dict(torch.load('net.pt'))",
    "no num_batches_tracked": "net.load_state_dict({k: v for k, v in torch.load('net.pt').items() if 'num_' not in k})",
    "tied": """
        pair = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
        pair[1].weight = pair[0].weight
        load_model(pair, "tied.safetensors")
    """,
    "a hook": """
        def strip(weights, *_):
            nn.modules.utils.consume_prefix_in_state_dict_if_present(weights, "module.")
        net._register_load_state_dict_pre_hook(strip)
        net.load_state_dict(torch.load("parallel.pt"))
    """,
    "an override": """
        class Tolerant(Net):
            def load_state_dict(self, saved):
                return super().load_state_dict(saved["model"])
        Tolerant().load_state_dict(torch.load("run.pt", weights_only=False))
    """,
    "handled": """
        def restore(model, path):
            model.load_state_dict(torch.load(path))
        try:
            restore(net, "parallel.pt")
        except RuntimeError:
            nn.DataParallel(net).load_state_dict(torch.load("parallel.pt"))
    """,
    "an entry that may be absent": """
        saved = torch.load("net.pt")
        try:
            weights = saved["model"]
        except KeyError:
            weights = saved
        net.load_state_dict(weights)
    """,
    "saved over it by a callback": """
        class Stopper:
            def __call__(self, model):
                torch.save(model.state_dict(), "net.pt")
        wide, stop = Net(20), Stopper()
        for epoch in range(2):
            wide(torch.rand(2, 4)).sum().backward()
            if epoch == 1:
                stop(wide)
        wide.load_state_dict(torch.load("net.pt"))
    """,
    "saved over an older file": """
        wide = Net(20)
        torch.save(wide.state_dict(), "net.pt")
        wide.load_state_dict(torch.load("net.pt"))
    """,
    "under a flag that is off": """
        class Unused(Net):
            def forward(self, x):
                return x
        def resume():
            Unused(20).load_state_dict(torch.load("net.pt"))
        RESUME = False
        if RESUME:
            resume()
            Net(20).load_state_dict(torch.load("net.pt"))
    """,
    "saved over it by training": """
        def train(model):
            for epoch in range(2):
                if epoch == 1:
                    torch.save(model.state_dict(), "net" + ".pt")
        wide = Net(20)
        train(wide)
        wide.load_state_dict(torch.load("net.pt"))
    """,
}


@pytest.fixture
def saved(project):
    model = nn.ModuleDict({"body": nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)), "head": nn.Linear(8, 3)})
    weights = model.state_dict()
    with contextlib.chdir(project.folder):
        torch.save(weights, "net.pt")
        os.mkdir("mes modèles")
        torch.save(weights, "mes modèles/été 1.pt")
        torch.save(weights, "old.pt", _use_new_zipfile_serialization=False)
        torch.save(nn.DataParallel(model).state_dict(), "parallel.pt")
        run = {"model": weights, "epoch": 3, "args": {"classes": 3}, "flags": argparse.Namespace(width=8)}
        torch.save(run, "run.pt")
        save_file(weights, "net.safetensors")
        save_file({"0.weight": torch.ones(2, 2)}, "tied.safetensors")
    return project


def findings(project, program):
    project.write("model.py", NET + textwrap.dedent(program) + "\n")
    return project.outcome(targets=[], ignore=["deprecated-api"]).files[0].diagnostics


def run(project):
    with contextlib.chdir(project.folder):
        runpy.run_path("model.py")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAULTY)
def test_weights_that_torch_refuses(saved, name):
    program, message, title = FAULTY[name]
    [found] = findings(saved, program)
    assert (found.code, found.message) == ("checkpoint-mismatch", message)
    assert [fix.title for fix in found.fixes[:1]] == ([title] if title else [])
    with pytest.raises((RuntimeError, TypeError, KeyError), match="state_dict"):
        run(saved)
    if title:
        (saved.folder / "model.py").write_text(editing.apply(saved.texts["model.py"], found.fixes[0].edits))
        run(saved)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", INNOCENT)
def test_weights_that_torch_takes(saved, name):
    left_out = name == "under a flag that is off"
    assert [each.code for each in findings(saved, INNOCENT[name])] == ["not-checked"] * left_out
    run(saved)


def test_the_check_goes_on_past_a_load_in_a_constructor(project):
    project.check("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.position = nn.Parameter(torch.zeros(5, 4))
                #                                        ^ cause
                self.load_state_dict({"position": torch.zeros(7, 4)})
        #       ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ checkpoint-mismatch

            def forward(self, x):
                return x + self.position
                #      ^^^^^^^^^^^^^^^^^ shape-mismatch
        Net()(torch.rand(5, 3))
    """)


class Code:
    def __reduce__(self):
        return os._exit, (1,)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda path: torch.save({"model": Code()}, path), "the file has pickled objects"),
        (lambda path: path.write_bytes(b"PK\3\4 cut short"), "the file is damaged, or no checkpoint"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "the file is a Git LFS pointer"),
    ],
)
def test_a_file_that_cannot_be_read_is_said(project, write, reason):
    write(project.folder / "net.pt")
    [found] = findings(project, "net.load_state_dict(torch.load('net.pt', weights_only=False)['model'])")
    assert found.code == "not-checked"
    assert found.message.endswith(f"the weights in `net.pt` were not compared with the model, since {reason}")


def test_a_large_file_is_found_from_the_projects_root(project):
    project.write("pyproject.toml", "[tool.forewarn]\n")
    torch.save({"weight": torch.empty(3000, 3000)}, project.folder / "big.pt")
    program = """
        net = nn.Linear(3000, 2000, bias=False)
        #                     ^^^^ cause
        if __name__ == "__main__":
            net.load_state_dict(torch.load("big.pt"))
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ checkpoint-mismatch
    """
    project.check(program, "scripts/serve.py")
