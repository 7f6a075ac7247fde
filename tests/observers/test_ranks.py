"""The judge is two real gloo processes on a file store."""

import multiprocessing
import textwrap

import pytest

from expectations import PRELUDE
from forewarn.fixes import editing

SCRIPT = """
import datetime, os, tempfile
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
{init}
    def forward(self, x, first=True):
{forward}
def work(rank, store):
    dist.init_process_group("gloo", store, datetime.timedelta(seconds=20), rank=rank, world_size=2)
    net, total = Net(), torch.ones(2)
{before}
    model = DDP(net{options})
    for at in range({turns}):
        x = torch.rand(3, 4)
{step}
{after}
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, ("file://" + os.path.join(tempfile.mkdtemp(), "store"),), nprocs=2)
"""
PARTS = {
    "init": (8, ""), "forward": (8, "return self.head(self.body(x))"), "before": (4, ""), "options": (0, ""),
    "turns": (0, "3"), "step": (8, "model(x).sum().backward()"), "after": (4, ""),
}  # fmt: skip
SPARE = "self.spare = nn.Linear(4, 4)"

UNUSED = {
    "a layer": {"init": SPARE},
    "a parameter": {"init": "self.scale = nn.Parameter(torch.ones(1))"},
    "a bias": {"forward": "return self.head(F.linear(x, self.body.weight))"},
    "detached": {"forward": "return self.head(self.body(x).detach())"},
    "no_grad": {"forward": "with torch.no_grad():\n    x = self.body(x)\nreturn self.head(x)"},
    "frozen too late": {"step": "net.body.requires_grad_(False)\nmodel(x).sum().backward()"},
    "in later steps": {"forward": "return self.head(self.body(x) if first else x)", "step": "net.zero_grad()\nmodel(x, at == 0).sum().backward()"},
    "a result that is dropped": {"forward": "self.body(x)\nreturn self.head(x)"},
    "the last of a list": {"init": "self.more = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])", "forward": "return self.head(self.more[0](self.body(x)))"},
    "in a long loop": {"init": SPARE, "turns": "200"},
}  # fmt: skip
USED = {
    "plain": {},
    "found": {"init": SPARE, "options": ", find_unused_parameters=True"},
    "a static graph": {"init": SPARE, "options": ", static_graph=True"},
    "frozen": {"init": SPARE, "before": "net.spare.requires_grad_(False)"},
    "one step": {"init": SPARE, "turns": "1"},
    "no backward pass": {"init": SPARE, "step": "model(x)"},
    "evaluation after one step": {"init": SPARE, "turns": "1", "after": "with torch.no_grad():\n    model(x)"},
    "not synchronised": {"forward": "return self.head(self.body(x) if first else x)", "step": "with model.no_sync():\n    model(x, False).sum().backward()\nmodel(x).sum().backward()"},
    "a checkpoint": {"forward": "return self.head(checkpoint(self.body, x.requires_grad_(), use_reentrant=True))"},
    "times zero": {"init": SPARE, "forward": "return self.head(self.body(x)) + 0 * self.spare(x).sum()"},
}  # fmt: skip
UNMATCHED = {
    "a sum on the first": {"after": "if rank == 0:\n    dist.all_reduce(total)"},
    "a barrier on the first": {"after": "if dist.get_rank() == 0:\n    dist.barrier()"},
    "a barrier on the last": {"after": "if rank != 0:\n    dist.barrier()"},
    "an early return": {"after": "if rank:\n    return\ndist.all_reduce(total)"},
    "more batches": {"turns": "1 + rank"},
    "sizes": {"after": "dist.all_reduce(torch.ones(2 + 200 * rank))"},
    "dtypes": {"after": "dist.all_reduce(total.double() if rank else total)"},
    "objects": {"after": "if rank == 0:\n    dist.all_gather_object([None, None], 1)"},
    "after a long loop": {"turns": "200", "after": "if rank == 0:\n    dist.all_gather([total.clone(), total.clone()], total)"},
    "a backward pass on the first": {"turns": "1", "after": "if rank == 0:\n    model(x).sum().backward()"},
}  # fmt: skip
MATCHED = {
    "a sum": {"after": "dist.all_reduce(total)\nif rank == 0:\n    print(total)"},
    "a barrier on each side": {"after": "if rank:\n    dist.barrier()\nif not rank:\n    dist.barrier()"},
    "a broadcast on each side": {"after": "if rank == 0:\n    dist.broadcast(total, 0)\nelse:\n    dist.broadcast(torch.empty(2), 0)"},
    "a group of one": {"after": "group = dist.new_group([0])\nif rank == 0:\n    dist.all_reduce(total, group=group)"},
    "a pair": {"after": "if rank == 0:\n    dist.send(total, 1)\nelse:\n    dist.recv(total, 0)"},
    "joined": {"turns": "0", "after": "with model.join():\n    for _ in range(1 + rank):\n        model(torch.rand(3, 4)).sum().backward()"},
    "logs in a long loop": {"turns": "300", "step": "model(x).sum().backward()\ndist.all_reduce(total)\nif rank == 0 and at % 100 == 7:\n    print(at)"},
    "a size that is sent": {"after": "size = torch.tensor(4 if rank == 0 else 0)\ndist.broadcast(size, 0)\nnet(torch.rand(2, int(size)))"},
    "an object that is sent": {"after": "box = [{'size': 4} if rank == 0 else None]\ndist.broadcast_object_list(box)\nnet(torch.rand(2, box[0]['size']))"},
    "evaluation on the first": {"after": "if rank == 0:\n    with torch.no_grad():\n        model.module(x)\ndist.barrier()"},
}  # fmt: skip


@pytest.fixture(scope="module")
def fails(tmp_path_factory):
    """The processes are forks of one that has imported torch, and has run nothing."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["torch", "torch._dynamo"])

    def fails(text):
        store = (tmp_path_factory.mktemp("ranks") / "store").as_uri()
        codes = [f"{text}\nwork({rank}, {store!r})" for rank in range(2)]
        ranks = [processes.Process(target=exec, args=(code, {"__name__": "rank"})) for code in codes]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
        return any(each.exitcode for each in ranks)

    return fails


def script(parts):
    filled = {name: textwrap.indent(parts.get(name, usual), " " * depth) for name, (depth, usual) in PARTS.items()}
    return SCRIPT.format(**filled)


def checked(project, parts):
    project.write("train.py", script(parts))
    [file] = project.outcome("train.py", targets=[]).files
    assert file.runs[0].ranks == 2
    errors = [each for each in file.diagnostics if each.severity == "error"]
    return PRELUDE + script(parts).removeprefix("\n"), errors, file.runs[0]


@pytest.mark.parametrize("name", UNUSED)
def test_a_gradient_that_never_comes_is_reported_and_mended(project, fails, name):
    text, [found], run = checked(project, UNUSED[name])
    assert (found.code, run.status) == ("unused-parameter", "failed")
    assert fails(text)
    assert not fails(editing.apply(text, found.fixes[0].edits))


@pytest.mark.parametrize("name", UNMATCHED)
def test_ranks_that_wait_for_each_other_are_reported(project, fails, name):
    text, [found], run = checked(project, UNMATCHED[name])
    assert (found.code, run.status) == ("rank-mismatch", "failed")
    assert fails(text)


@pytest.mark.parametrize("name", {**USED, **MATCHED})
def test_what_works_is_left_alone(project, fails, name):
    text, errors, run = checked(project, {**USED, **MATCHED}[name])
    assert errors == []
    assert run.status == "finished"
    assert not fails(text)


def test_a_size_that_is_wrong_on_the_last_rank_alone(project, fails):
    text, [found], run = checked(project, {"after": "net(torch.rand(2, 4 + rank))"})
    assert (found.code, run.status) == ("shape-mismatch", "failed")
    assert fails(text)


PARALLEL = """
import os
import torch.distributed as dist
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 8), nn.Linear(16, 4)
    def forward(self, x):
        parts = [torch.empty(3, 8) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, self.up(x))
        return self.down(torch.cat(parts, 1))
if int(os.environ.get("RANK", -1)) != -1 and "WORLD_SIZE" in os.environ:
    assert torch.cuda.device_count() == int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo")
Net()(torch.rand(3, 4))
"""


@pytest.mark.parametrize(
    ("comment", "codes"),
    [
        ("", {"not-checked"}),
        ("# forewarn: run --ranks 2", set()),
        ("# forewarn: run --ranks=2 -- --fast", set()),
        ("# forewarn: run --ranks 4", {"shape-mismatch"}),
        ("# forewarn: run --ranks", {"not-checked"}),
    ],
)
def test_the_number_of_ranks_decides(project, comment, codes):
    project.write("train.py", PARALLEL + comment)
    [file] = project.outcome("train.py", targets=[], ignore=["fragile-size"]).files
    assert {each.code for each in file.diagnostics} == codes
    assert codes or not file.unreached


def test_ranks_with_long_loops_of_different_lengths(project):
    project.write("train.py", script({"turns": "500 + rank"}))
    [found] = project.outcome("train.py", targets=[]).files[0].diagnostics
    assert found.message.endswith("but rank 0 has left the loop after 500 of these 501 turns")


def test_a_rank_in_the_middle_that_the_code_names(project):
    project.check("""
        # forewarn: run --ranks 8
        torch.distributed.init_process_group("gloo")
        if torch.distributed.get_rank() == 3:
            torch.distributed.barrier()
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^ rank-mismatch: Rank 3 waits here in `barrier`, but rank 0 never joins it
    """)


@pytest.mark.parametrize(("width", "code"), [("8 * world", "not-checked"), ("33", "shape-mismatch")])
def test_an_error_counts_only_if_a_guessed_world_has_no_part_in_it(project, width, code):
    project.write("train.py", f"""
        torch.distributed.init_process_group("gloo")
        world = torch.distributed.get_world_size()
        nn.Linear(32, 2)(torch.rand(64 // world, {width}))
    """)  # fmt: skip
    assert {each.code for each in project.outcome("train.py", targets=[]).files[0].diagnostics} == {code}


def test_a_models_method_is_not_its_wrappers(project):
    project.write("train.py", script({"init": "self.encode = lambda x: x", "after": "model.encode(x)"}))
    [found] = project.outcome("train.py", targets=[]).files[0].diagnostics
    assert found.severity == "error" and "no attribute 'encode'" in found.message


TENSOR_PARALLEL = """
    # forewarn: run --ranks 4
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.drop, self.down = nn.Linear(512, 512), nn.Dropout(), nn.Linear(512, 512)
        def forward(self, x, heads):
            q = self.up(x).view(8, 16, heads, 64).transpose(1, 2)
            return self.drop(self.down(F.scaled_dot_product_attention(q, q, q).transpose(1, 2).flatten(2)))
    mesh = torch.distributed.device_mesh.init_device_mesh("cuda", (4,))
    model = parallelize_module(Attention().cuda(), mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(100):
        loss = model(torch.randn(8, 16, 512, device="cuda"), HEADS).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(loss.item())
"""


@pytest.mark.parametrize(("heads", "status"), [("2", "finished"), ("8", "failed")])
def test_tensor_parallelism_gives_a_rank_its_own_shapes(project, heads, status):
    project.write("train.py", TENSOR_PARALLEL.replace("HEADS", heads))
    report = project.outcome("train.py", targets=[], ignore=["fragile-size"]).files[0]
    assert [each.code for each in report.diagnostics] == ["shape-mismatch"] * (status == "failed")
    assert report.runs[0].status == status
