"""What CUDA and NCCL refuse, each beside its nearest neighbour that they take."""

import pytest

START = """
import torch.distributed as dist
from torch.nn.attention import SDPBackend, sdpa_kernel
from flash_attn import flash_attn_func
net = nn.Linear(8, 8).cuda()
x = net(torch.rand(2, 4, 16, 8, device="cuda"))
def attend(backend, q, **options):
    with sdpa_kernel(getattr(SDPBackend, backend)):
        F.scaled_dot_product_attention(q, q, q, **options)
"""
PAIRS = {
    "flash attention's dtypes": ("attend('FLASH_ATTENTION', x.{}())", "half", "float"),
    "flash attention's heads": ("attend('FLASH_ATTENTION', x.half().repeat(1, 1, 1, {}))", "32", "64"),
    "flash-attn's dtypes": ("flash_attn_func(*[x.{}()] * 3)", "bfloat16", "float"),
    "flash-attn's devices": ("flash_attn_func(*[x.half().{}()] * 3)", "cuda", "cpu"),
    "integer products": ("y = x.long().{}(); y @ y.mT", "cpu", "cuda"),
    "a wider product": ("y = x[0, 0].half(); torch.mm(y, y.mT, torch.{}) @ x[0, 0]", "float32", "float16"),
    "generators": ("torch.rand(2, device='cuda', generator=torch.Generator('{}'))", "cuda", "cpu"),
    "a gradient's device": ("x.backward(torch.ones(x.shape, device='{}'))", "cuda", "cpu"),
    "cuDNN in eval": ("nn.GRU(8, 2).cuda().{}()(x[0])[0].sum().backward()", "train", "eval"),
    "NCCL's devices": ("dist.init_process_group('nccl', rank=0, world_size=1); dist.all_reduce(x.detach().{}())", "cuda", "cpu"),
}  # fmt: skip


@pytest.mark.parametrize("name", PAIRS)
def test_the_gpu_takes_one_and_refuses_the_other(project, name):
    line, taken, refused = PAIRS[name]
    project.write("train.py", START + line.format(taken))
    [file] = project.outcome("train.py", targets=[]).files
    assert (file.diagnostics, file.runs[0].status) == ([], "finished")
    project.write("train.py", START + line.format(refused))
    [file] = project.outcome("train.py", targets=[]).files
    assert [each.severity for each in file.diagnostics] == ["error"]


def test_a_subgroup_waits_for_its_own_ranks(project):
    project.check("""
        # forewarn: run --ranks 4
        import torch.distributed as dist
        dist.init_process_group("gloo")
        ends = dist.new_group([0, 3])
        if dist.get_rank() == 0:
            dist.all_reduce(torch.ones(2), group=ends)
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ rank-mismatch
    """)
