"""Calls that CUDA treats otherwise than the CPU. `scripts/measure_cuda.py` records what a real GPU does with each."""

import itertools

SET_UP = """
import torch.distributed as dist
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, TensorDataset
model = nn.Linear(8, 8).cuda()
x = model(torch.randn(32, 8, device="cuda"))
def attend(backend, dtype, head=64, value=None, mask=False, causal=False, keys=16, heads=4, rank=4, grad=False, **options):
    shapes = [(2, 4, 16, head), (2, heads, keys, head), (2, heads, keys, value or head)]
    q, k, v = (torch.randn(each[4 - rank :], device="cuda", dtype=getattr(torch, dtype), requires_grad=grad) for each in shapes)
    mask = torch.ones(16, keys, dtype=torch.bool, device="cuda") if mask else None
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, **options)
def numbers(*shape, dtype="int64"):
    return torch.ones(shape, dtype=getattr(torch, dtype), device="cuda")
"""
_BACKENDS = ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"]
_ATTENTION = [
    *(f"'{dtype}'" for dtype in ("float16", "bfloat16", "float32", "float64")),
    *(f"'float16', head={head}" for head in (4, 12, 20, 128, 256, 264, 512)),
    *(f"'float32', head={head}" for head in (6, 12)),
    "'float16', head=256, grad=True",
    "'float16', value=32",
    "'float16', mask=True",
    "'float16', causal=True",
    "'float16', causal=True, keys=24",
    "'float16', rank=3",
    "'float16', dropout_p=0.1",
    "'float16', heads=2, enable_gqa=True",
    "'float16', heads=1",
]
SNIPPETS = [
    *(f"attend('{backend}', {rest})" for backend, rest in itertools.product(_BACKENDS, _ATTENTION)),
    *(
        f"numbers(4, 4, dtype='{dtype}') @ numbers(4, 4, dtype='{dtype}')"
        for dtype in ("int64", "int32", "int8", "float16")
    ),
    "numbers(2, 4, 4) @ numbers(2, 4, 4)",
    "numbers(4, 4) @ numbers(4)",
    "numbers(4) @ numbers(4)",
    "torch.outer(numbers(4), numbers(4))",
    "torch.einsum('ij,jk->ik', numbers(4, 4), numbers(4, 4))",
    "torch.einsum('i,j->ij', numbers(4), numbers(4))",
    "F.linear(numbers(4, 4), numbers(4, 4))",
    "F.conv2d(numbers(1, 1, 4, 4), numbers(1, 1, 2, 2))",
    "torch.ones(4, 4).long() @ torch.ones(4, 4).long()",
    "torch.randn(4, device='cuda', generator=torch.Generator())",
    "torch.randn(4, device='cuda', generator=torch.Generator('cuda'))",
    "torch.randn(4, generator=torch.Generator('cuda'))",
    "torch.randn(4, generator=torch.Generator()).cuda()",
    "torch.randperm(4, device='cuda', generator=torch.Generator())",
    "torch.randperm(4, generator=torch.Generator(device='cuda'))",
    "x.detach().normal_(generator=torch.Generator())",
    "x.detach().normal_(generator=torch.Generator(x.device))",
    "torch.multinomial(x.softmax(1), 1, generator=torch.Generator())",
    "torch.multinomial(x.softmax(1), 1, generator=torch.Generator('cuda').manual_seed(0))",
    "assert torch.Generator('cuda').device.type == 'cuda'",
    *(f"nn.{kind}(8, 8).cuda().eval()(x)[0].sum().backward()" for kind in ("LSTM", "GRU", "RNN")),
    "nn.LSTM(8, 8).cuda()(x)[0].sum().backward()",
    "nn.LSTMCell(8, 8).cuda().eval()(x)[0].sum().backward()",
    "nn.LSTM(8, 8).eval()(x.cpu())[0].sum().backward()",
    "with torch.backends.cudnn.flags(enabled=False): nn.LSTM(8, 8).cuda().eval()(x)[0].sum().backward()",
    "x.detach().pin_memory()",
    "x.detach().cpu().pin_memory().cuda(non_blocking=True)",
    "torch.ones(4, device='cuda', pin_memory=True)",
    "list(DataLoader(TensorDataset(x.detach()), 8, pin_memory=True))",
    "list(DataLoader(TensorDataset(x.detach().cpu()), 8, pin_memory=True))",
    "list(DataLoader(TensorDataset(x.detach()), 8, num_workers=1))",
    "list(DataLoader(TensorDataset(x.detach()), 8))",
    "torch.cat([torch.tensor([]), x])",
    "torch.cat([torch.empty(0, 8), x])",
    "torch.cat([torch.tensor([]).cuda(), x])",
    "x.backward(torch.ones(32, 8))",
    "x.backward(torch.ones(32, 8).cuda())",
    "x.sum().backward(torch.tensor(1.0))",
    "torch.autograd.grad(x, model.weight, torch.ones(32, 8))",
    "torch.autograd.grad(x, model.weight, torch.ones_like(x))",
    "(x.sum().cpu() + torch.ones(1)).backward()",
    "with torch.autocast('cuda', torch.bfloat16): (torch.eye(2) @ torch.eye(2)).numpy()",
    "with torch.autocast('cuda', torch.bfloat16): model(x).detach().cpu().numpy()",
    "with torch.autocast('cuda'): model(x).detach().cpu().numpy()",
    "torch.amp.GradScaler('cuda').step(torch.optim.SGD(model.parameters()))",
    "s, o = torch.amp.GradScaler('cuda'), torch.optim.SGD(model.parameters()); s.scale(x.sum()).backward(); s.step(o); s.update()",
    "s, o = torch.amp.GradScaler('cuda'), torch.optim.SGD(model.half().parameters()); s.scale(model(x.detach().half()).sum()).backward(); s.step(o)",
    "s, o = torch.amp.GradScaler('cuda'), torch.optim.AdamW(model.parameters(), fused=True); s.scale(x.sum()).backward(); s.step(o); s.update()",
    "o = torch.optim.AdamW(model.parameters(), capturable=True); x.sum().backward(); o.step()",
    "assert torch.cuda.memory_allocated() >= 4 * 64 and torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated()",
    "before = torch.cuda.memory_allocated(); y = torch.ones(1 << 20, device='cuda'); assert torch.cuda.memory_allocated() - before == 4 << 20",
    "assert torch.cuda.mem_get_info()[0] < torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory",
    "assert torch.accelerator.current_accelerator().type == 'cuda' and int(torch.version.cuda.split('.')[0]) > 10",
]
# Each runs in a group of its own.
COLLECTIVES = [
    (backend, call)
    for backend in ("nccl", "gloo")
    for call in (
        "dist.all_reduce(torch.ones(2))",
        "dist.all_reduce(x.detach())",
        "dist.all_reduce(x.detach(), op=dist.ReduceOp.AVG)",
        "dist.all_reduce(x.detach().t())",
        "dist.broadcast(torch.ones(2), 0)",
        "dist.all_gather([torch.ones(2)], torch.ones(2))",
        "dist.all_gather([torch.empty_like(x)], x.detach())",
        "dist.all_gather([torch.empty_like(x)] * 2, x.detach())",
        "dist.all_gather([torch.empty_like(x).half()], x.detach())",
        "dist.all_gather_into_tensor(x.new_empty(3), x.detach())",
        "dist.all_gather_object([None], {'a': 1})",
        "dist.all_reduce(numbers(2), op=dist.ReduceOp.BAND)",
        "dist.all_reduce(numbers(2, dtype='int16'))",
        "dist.barrier()",
        "dist.monitored_barrier()",
        "nn.parallel.DistributedDataParallel(nn.Linear(2, 2))",
        "nn.parallel.DistributedDataParallel(model)(x.detach()).sum().backward()",
        "nn.parallel.DistributedDataParallel(nn.Linear(2, 2), device_ids=[0])",
        "nn.parallel.DistributedDataParallel(model.requires_grad_(False))",
    )
]
SNIPPETS += [f"dist.init_process_group('{backend}'); {call}" for backend, call in COLLECTIVES]
