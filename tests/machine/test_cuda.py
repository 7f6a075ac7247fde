"""Programs written for a GPU. Each runs in a process of its own, since acting CUDA patches torch for good."""

import multiprocessing

import pytest

from engine.harness import LARGE, run_acting_cuda

PRELUDE = """
def library(code, **names):
    return eval(compile(code, "library.py", "eval"), {"torch": torch, **names})
x = torch.rand(3, 3)
"""
ON_GPU = [
    "x.cuda()",
    "x.cuda(1, non_blocking=True)",
    "x.cuda(device='cuda:0')",
    "x.to(0)",
    "x.to('cuda', torch.half)",
    "x.to(device=torch.device('cuda:1'))",
    "x.to(torch.device(0))",
    "x.to('mps')",
    "x.to('xpu')",
    "x.to(x.cuda())",
    "x.type_as(x.cuda())",
    "x.type('torch.cuda.HalfTensor')",
    "x.type(torch.cuda.LongTensor)",
    "x.pin_memory().cuda()",
    "x.cuda().new(2, 2)",
    "x.cuda().new_tensor([1])",
    "x.cuda().relu().t() @ x.cuda()",
    "copy.deepcopy(x.cuda())",
    "torch.rand(300, 300, device='cuda').sum()",
    "torch.zeros(3, device=0)",
    "torch.tensor([1], device='cuda')",
    "torch.as_tensor(x, device='cuda')",
    "torch.cuda.FloatTensor([1, 2])",
    "torch.rand(2, device='cuda', generator=torch.Generator(device='cuda').manual_seed(1))",
    "nn.Linear(3, 3).to(0).weight",
    "nn.Linear(3, 3).to(device=0).weight",
    "nn.Linear(3, 3, device='cuda').half().bias",
    "nn.LazyLinear(3).cuda()(x.cuda())",
    "nn.LSTM(3, 3).cuda()(x.cuda())[0]",
    "nn.DataParallel(nn.Linear(3, 3), device_ids=[0, 1])(x)",
    "nn.parallel.data_parallel(nn.Linear(3, 3).cuda(), x, range(1))",
    "library('torch.ones(2, device=y.device)', y=x.cuda())",
    "library('x.to(y.device)', x=x, y=x.cuda())",
]
WORKS = [
    "assert torch.cuda.is_available() and torch.cuda.device_count() == 1",
    "assert library('torch.cuda.is_available()')",
    "assert not library('torch.cuda.is_available()', __name__='triton.runtime')",
    "y = x.cuda(); assert y.is_cuda and not y.is_cpu and y.device == torch.device('cuda', 0) and y.get_device() == 0",
    "assert library('(y.is_cuda, y.device.type)', y=x.cuda()) == (True, 'cuda')",
    "y = x.cuda(); assert not (x.is_cuda or y.cpu().is_cuda or y.to('cpu').is_cuda) and y.is_cuda",
    "assert not torch.zeros_like(x.cuda(), device='cpu').is_cuda and not x.copy_(x.cuda()).is_cuda",
    "assert x.to('mps').device.type == 'mps'",
    "assert x.cuda().type() == 'torch.cuda.FloatTensor' and isinstance(x.cuda(), torch.cuda.FloatTensor)",
    "assert isinstance(torch.Generator('cuda'), torch.Generator)",
    "with torch.device('cuda'): assert nn.Linear(3, 3).weight.is_cuda\nassert not torch.rand(1).is_cuda",
    "torch.set_default_device('cuda'); assert torch.rand(1).is_cuda and not torch.rand(1, device='cpu').is_cuda",
    "torch.set_default_tensor_type('torch.cuda.HalfTensor'); assert torch.rand(1).type() == 'torch.cuda.HalfTensor'",
    "torch.empty(3, pin_memory=True); next(iter(torch.utils.data.DataLoader(x, pin_memory=True)))",
    "torch.cuda.set_device(0); torch.cuda.manual_seed_all(1); torch.cuda.empty_cache(); torch.cuda.get_device_name(0)",
    "torch.cuda.max_memory_allocated() / torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory",
    "s = torch.cuda.Stream()\nwith torch.cuda.stream(s), torch.cuda.device(0): s.wait_stream(torch.cuda.Stream())",
    "a, b = (torch.cuda.Event(enable_timing=True) for _ in 'ab'); a.record(); b.record(); 1 / a.elapsed_time(b)",
    "assert x.to(torch.accelerator.current_accelerator()).is_cuda; torch.accelerator.synchronize()",
    "import io; f = io.BytesIO(); torch.save(x, f); f.seek(0); assert torch.load(f, map_location='cuda').is_cuda",
    "with torch.autocast('cuda'): assert (x.cuda() @ x.cuda()).dtype == torch.half and torch.is_autocast_enabled()",
    "with torch.cuda.amp.autocast(dtype=torch.bfloat16): assert (x.cuda() @ x.cuda()).dtype == torch.bfloat16",
    "assert torch.amp.autocast(device_type='cuda')(lambda y: y @ y)(x.cuda()).dtype == torch.half",
    "with torch.autocast('cuda'), torch.autocast('cuda', enabled=False): assert (x @ x).dtype == torch.float32",
    "y = x.cuda()\nwith torch.autocast('cuda'): torch.dot((y @ y)[0], y[0]); nn.GRUCell(3, 3).cuda()(y @ y, y)",
    "assert torch.cdist(x.cuda().half(), x.cuda().half()).dtype == torch.half",
    "assert F.avg_pool3d(torch.rand(2, 9, 9, 9, 9).cuda().half(), 2).dtype == torch.half",
    "net = nn.Linear(3, 3).cuda(); step = torch.optim.SGD(net.parameters()); scaler = torch.amp.GradScaler('cuda')\n"
    "scaler.scale(net(x.cuda()).sum()).backward(); scaler.step(step); scaler.update()",
    "net = nn.ReLU(); net.compile(); net(x); assert torch.compile(net) is torch.compile(mode='default')(net) is net",
    "from torch.utils.checkpoint import checkpoint\n"
    "checkpoint(nn.Linear(3, 3).cuda(), x.cuda(), use_reentrant=False).sum().backward()",
]
FAILS = [
    ("y = x.cuda()\nwith torch.autocast('cuda'): h = y @ y\nh @ y", "same dtype"),
    ("x.cuda().half() @ x.cuda()", "same dtype"),
    ("torch.cdist(x.half(), x.half())", "Half"),
    ("with torch.autocast('cuda'): x.cuda() @ x.cuda().double()", "same dtype"),
    ("with torch.autocast('cuda'): torch.dot(x.cuda().half()[0], x.cuda()[0, :2])", "inconsistent tensor size"),
    ("x.to('gpu')", "device type"),
    ("x.to('cuda:x')", "Invalid device string"),
]


@pytest.fixture(scope="module")
def on_gpu_machine():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "forewarn_probe.machine.gpu.edges", "pytest"])
    with context.Pool(1, maxtasksperchild=1) as pool:
        yield lambda program: pool.apply_async(run_acting_cuda, [PRELUDE + program]).get(timeout=60)


@pytest.mark.parametrize("expression", ON_GPU)
def test_a_request_for_the_gpu_is_tracked_and_leaves_its_source_behind(on_gpu_machine, expression):
    assert on_gpu_machine(f"assert is_on_gpu({expression}) and not is_on_gpu(x)") is None


@pytest.mark.parametrize("program", LARGE["works on a GPU"] + WORKS)
def test_gpu_code_is_no_fault(on_gpu_machine, program):
    assert on_gpu_machine(program) is None


@pytest.mark.parametrize(("program", "words"), FAILS)
def test_a_fault_on_the_gpu_is_still_one(on_gpu_machine, program, words):
    assert words in on_gpu_machine(program)
