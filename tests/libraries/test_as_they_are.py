"""The GPU and the files are acted as they are. Where a real run can be made here, it is the judge."""

import argparse
import pickle

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

OPS = [
    "F.linear(single, single)", "half.softmax(-1)", "half.sum()", "half.exp()", "F.layer_norm(half, (4,))", "half.mean()",
    "half.relu()", "torch.cat([half, half])", "torch.addcmul(half, single, half)", "half.cumsum(0)", "half.pow(2)",
    "F.mse_loss(half, half)", "half.norm()", "F.max_pool1d(half, 2)", "F.pad(half, (1, 1), 'reflect')",
]  # fmt: skip


def test_autocast_gives_the_dtypes_that_cudas_kernels_give(project):
    lines = ["single = torch.ones(4, 4, device='cuda')", "half = single.half()", "with torch.autocast('cuda'):"]
    with FakeTensorMode():
        single = torch.ones(4, 4, device="cuda")
        names = {"torch": torch, "F": torch.nn.functional, "single": single, "half": single.half()}
        torch.set_autocast_enabled("cuda", True)
        try:
            lines += [f"    assert {op}.dtype == {eval(op, names).dtype}" for op in OPS]
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert {line.rpartition(".")[2] for line in lines[3:]} == {"float16", "float32"}
    project.check("\n".join([*lines, "if __name__ == '__main__':\n    pass"]), targets=[])


def test_cuda_autocast_refuses_probabilities_and_leaves_its_results_reduced(project):
    project.check(
        """
        net, x = nn.Linear(4, 4).cuda(), torch.rand(3, 4).cuda()
        with torch.autocast("cuda"):
            y = net(x)
            F.binary_cross_entropy(y.sigmoid(), x)
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ model-error
        z = net(y)
        #   ^^^^^^ dtype-mismatch
    """,
        targets=[],
    )


def test_the_cpus_own_autocast_keeps_its_lists(project):
    project.check(
        """
        x = torch.rand(3, 4)
        with torch.autocast("cuda"):
            pass
        with torch.autocast("cpu"):
            assert nn.Linear(4, 4)(x).softmax(-1).dtype == torch.bfloat16
    """,
        targets=[],
    )


@pytest.mark.parametrize("saved_by", ["the script", "an earlier run"])
@pytest.mark.parametrize("held", ["argparse.Namespace(lr=1)", "np.float32(1)", "{1, 2}", "(b'x', torch.int8)"])
def test_weights_only_refuses_what_torch_refuses(project, saved_by, held):
    torch.save({"extra": eval(held, {"argparse": argparse, "np": np, "torch": torch})}, path := project.folder / "a.pt")
    try:
        expected = [] if torch.load(path) else None
    except pickle.UnpicklingError:
        expected = ["checkpoint-mismatch"]
    saving = f"torch.save({{'extra': {held}}}, 'a.pt')" if saved_by == "the script" else ""
    project.write("model.py", f"import argparse\n{saving}\ntorch.manual_seed(0)\ntorch.load('a.pt')")
    errors = [each for each in project.outcome(targets=[]).files[0].diagnostics if each.severity == "error"]
    assert [each.code for each in errors] == expected
    assert all(not fix.safe for each in errors for fix in each.fixes)


def test_allowed_objects_load(project):
    project.check(
        """
        import argparse
        torch.save(argparse.Namespace(), "a.pt")
        torch.load("a.pt", weights_only=False)
        with torch.serialization.safe_globals([argparse.Namespace]):
            torch.load("a.pt")
    """,
        targets=[],
    )


def test_a_load_in_the_wrong_format_or_of_nothing_is_reported(project):
    project.check(
        """
        from safetensors.torch import load_file
        net = nn.Sequential(nn.Linear(2, 2))
        torch.save(nn.DataParallel(net).state_dict(), "a.pt")
        a = load_file("a.pt")
        #   ^^^^^^^^^^^^^^^^^ checkpoint-mismatch: Safetensors cannot read this file, which `torch.save` has written
        b = net.load_state_dict(torch.load("a.pt"), strict=False)
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ checkpoint-mismatch
        net.load_state_dict({"0.bias": torch.ones(2), "other": torch.ones(2)}, strict=False)
    """,
        targets=[],
    )


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("label", [5, -1])
def test_one_bad_label_among_many_is_found(project, shuffle, label):
    project.check(
        f"""
        labels = torch.zeros(90_000, dtype=torch.long)
        labels[45_678] = {label}
        net = nn.Linear(2, 5)
        for x, y in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(90_000, 2), labels), 8, {shuffle}):
            F.cross_entropy(net(x), y)
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^ index-out-of-range
    """,
        targets=[],
    )


@pytest.mark.parametrize("reader", ["np.load('ids.npy')", "np.memmap('ids.npy', np.int64, offset=128)"])
def test_a_large_array_is_mapped_and_never_changed(project, reader):
    np.save(path := project.folder / "ids.npy", np.full(5_000_000, 7))
    project.check(
        f"""
        ids = {reader}
        ids[0] = 1
        y = nn.Embedding(7, 2)(torch.from_numpy(ids[:4].copy()))
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ index-out-of-range
    """,
        targets=[],
    )
    assert np.load(path, "r")[0] == 7


def test_letters_count_from_one_and_a_gpu_has_its_properties(project):
    project.check(
        """
        from torchvision.datasets import EMNIST
        labels = EMNIST("data", "letters").targets
        assert (labels.min(), labels.max()) == (1, 26)
        nn.Linear(torch.cuda.get_device_properties(0).L2_cache_size >> 20, 1)(torch.ones(40))
    """,
        targets=[],
    )


def test_an_environment_is_stepped(project):
    project.check(
        """
        import gymnasium
        env, policy = gymnasium.make("CartPole-v1"), nn.Linear(4, 3)
        state, _ = env.reset(seed=0)
        for _ in range(100_000):
            state, reward, done, cut, _ = env.step(env.action_space.sample())
            policy(torch.from_numpy(state[1:]))
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ shape-mismatch
    """,
        targets=[],
    )
