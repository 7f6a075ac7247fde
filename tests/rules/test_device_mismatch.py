"""No GPU judges these: the verdicts follow torch's source."""

import textwrap

import pytest

CALL = "model = Net().to(device)\nmodel(torch.rand(2, 4, device=device))"


def program(forward="return self.fc(x)", init="", script=CALL):
    return "\n".join(
        [
            'device = torch.device("cuda" if torch.cuda.is_available() else "cpu")',
            "class Net(nn.Module):",
            "    def __init__(self):",
            "        super().__init__()",
            "        self.fc = nn.Linear(4, 4)",
            textwrap.indent(init, " " * 8),
            "    def forward(self, x):",
            textwrap.indent(forward, " " * 8),
            script,
            "",
        ]
    )


def findings(project, text):
    path = project.write("model.py", text)
    report = project.outcome(targets=[], ignore=["deprecated-api", "fragile-size"]).files[0]
    assert {model.status for model in report.models} == {"checked"}
    lines = path.read_text().split("\n")

    def code(where):
        return lines[where.start.line - 1][where.start.column - 1 : where.end.column - 1]

    return [(each, code(each.range)) for each in report.diagnostics]


LOADER = "loader = torch.utils.data.DataLoader([(torch.rand(4), 1)] * 4, batch_size=2)\nmodel = Net().to(device)\n"
PACK = "nn.utils.rnn.pack_padded_sequence"
CAUSAL = "nn.Transformer.generate_square_subsequent_mask"
ATTEND = "self.attend = nn.MultiheadAttention(4, 2)"
OUTPUT = "model = Net().to(device)\nout = model(torch.rand(2, 4, device=device))\n"
# The program, the code under the squiggle, and the text of the first fix.
FAULTY = {
    "arange": (program("return self.fc(x) + torch.arange(4)"), "torch.arange(4)", "4, device=x.device"),
    "mask": (
        program("mask = torch.ones(2, 4).tril() == 0\nreturn x.masked_fill(mask, 0)"),
        "mask",
        "4, device=x.device",
    ),
    "attribute": (
        program("return x * self.scale", "self.scale = torch.ones(4) * 2"),
        "self.scale",
        'self.register_buffer("scale", torch.ones(4) * 2, persistent=False)',
    ),
    "list": (
        program("for f in self.all:\n    x = f(x)\nreturn x", "self.all = [nn.Linear(4, 4) for _ in range(2)]"),
        "f(x)",
        "nn.ModuleList([nn.Linear(4, 4) for _ in range(2)])",
    ),
    "dict": (
        program("return self.heads['a'](x)", "self.heads = {}\nself.heads['a'] = nn.Sequential(nn.Linear(4, 2))"),
        "self.heads['a'](x)",
        "nn.ModuleDict({})",
    ),
    "hidden state": (
        program("h = torch.zeros(1, 3)\nreturn self.rnn(x, (h, h))[0]", "self.rnn = nn.LSTM(4, 3)"),
        "self.rnn(x, (h, h))",
        "3, device=x.device",
    ),
    "input": (program(script="model = Net().to(device)\nx = torch.rand(2, 4)\nmodel(x)"), "x", "x.to(device)"),
    "dropped move": (
        program(script="model = Net().cuda()\nx = torch.rand(2, 4)\nx.cuda()\nmodel(x)"),
        "x",
        "x = x.cuda()",
    ),
    "target": (
        program(script=LOADER + "for x, y in loader:\n    loss = F.cross_entropy(model(x.to(device)), y)"),
        "y",
        "y.to(device)",
    ),
    "numpy": (
        program("return self.fc(x).detach().numpy()"),
        "self.fc(x).detach().numpy()",
        "self.fc(x).detach().cpu()",
    ),
    "lengths": (
        program(f"n = (x > -1).sum(1)\nreturn {PACK}(x, n, True).data"),
        f"{PACK}(x, n, True)",
        "n.cpu()",
    ),
    "index": (program("return torch.eye(4)[x.argmax(1)]"), "torch.eye(4)", "4, device=x.device"),
    "scalar as output": (
        program("total = torch.tensor(0.0)\ntotal += x.sum()\nreturn total"),
        "total",
        "0.0, device=x.device",
    ),
    "legacy constructor": (
        program("w = torch.FloatTensor([1, 2, 3, 4])\nreturn x * w", script="nn.DataParallel(Net())(torch.rand(2, 4))"),
        "w",
        "w.to(x.device)",
    ),
    "two states": (
        program(
            "h = torch.zeros(1, 3)\nc = torch.ones(1, 3)\nreturn self.rnn(x, (h, c))[0]", "self.rnn = nn.LSTM(4, 3)"
        ),
        "self.rnn(x, (h, c))",
        "3, device=x.device",
    ),
    "variable from another method": (
        program(
            "return x + self.start()",
        ).replace(
            "    def forward",
            "    def start(self):\n        return torch.autograd.Variable(torch.ones(4))\n    def forward",
        ),
        "self.start()",
        "4, device=next(self.parameters()).device",
    ),
    "causal mask": (
        program(f"mask = {CAUSAL}(2)\nreturn self.attend(x, x, x, attn_mask=mask)", ATTEND),
        "mask",
        "2, device=x.device",
    ),
    "parameters in a list": (
        program("return x * self.all[0]", "self.all = [nn.Parameter(torch.ones(4))]"),
        "self.all[0]",
        "nn.ParameterList([nn.Parameter(torch.ones(4))])",
    ),
    "class weights": (
        program(script=f"loss = nn.NLLLoss(torch.ones(4))\n{OUTPUT}loss(out, out.argmax(1))"),
        "loss(out, out.argmax(1))",
        "nn.NLLLoss(torch.ones(4)).to(device)",
    ),
    "second model": (program(script=f"{OUTPUT}critic = Net()\ncritic(out)"), "self.fc(x)", "Net().to(device)"),
    "fetched": (
        program(script=f"{OUTPUT}y = torch.ones(2, 4).cuda()\nseen = out.cpu()\nright = (seen == y).sum()"),
        "seen",
        "seen.to(device)",
    ),
    "inferred input": (
        program("return self.fc(x) + torch.ones(4)", script="model = Net().to('mps')"),
        "torch.ones(4)",
        "4, device=x.device",
    ),
}
SCALED = {"forward": "return self.fc(x) * self.scale", "init": "self.scale = torch.ones(4)"}
INNOCENT = {
    "never moved": program("return self.fc(x) + torch.ones(4).cuda()", script="Net()(torch.rand(2, 4))"),
    "guessed model": program("return self.fc(x.cuda()) + torch.ones(4)", script=""),
    "scalars": program("return torch.where(x > torch.tensor(0.5), x * torch.tensor(2.0), torch.tensor(0.0))"),
    "indices and copies": program(
        "y = x[torch.arange(2), torch.tensor([0, 1])]\nx[0] = torch.ones(4)\nx[1].copy_(torch.ones(4))\n"
        "z = torch.zeros(2)\nz[:] = y\nx[x > 0] = torch.tensor(1.0)\nreturn torch.ones(4)[y.argmax()] * x"
    ),
    "followers": program(
        "y = x.new_zeros(4) + torch.ones_like(x) + torch.ones(4).type_as(x) + torch.ones(4).to(x) + x.new([1])\n"
        "return y * F.one_hot(x.argmax(1), 4) + torch.arange((x > -1).sum(1).max()).to(x.device)"
    ),
    "packing": program(
        f"y, n = nn.utils.rnn.pad_packed_sequence(self.rnn({PACK}(x[..., None], torch.tensor([3, 4]), True, False))[0])\n"
        "return self.fc(y), n * torch.ones(2)",
        "self.rnn = nn.GRU(1, 4)",
    ),
    "ctc": program(
        "one = torch.ones(1, dtype=torch.long)\nreturn F.ctc_loss(x[:, None].log_softmax(2), one, one * 2, one)"
    ),
    "default device": program(**SCALED, script="torch.set_default_device('cuda')\nNet()(torch.rand(2, 4))"),
    "device block": program("with torch.device(x.device):\n    return x + torch.ones(4)"),
    "moved in a comprehension": program(
        "return self.all[0](x)",
        "self.all = [nn.Linear(4, 4)]",
        "model = Net().cuda()\n[print(f.cuda()) for f in model.all]\nmodel(torch.rand(2, 4).cuda())",
    ),
    "moved afterwards": program(
        script="model = Net()\nx = torch.rand(2, 4)\nmodel(x)\nmodel.cuda()\n# forewarn: model(x.cuda())"
    ),
    "undecided branch": program(
        script="model = Net().cuda()\nx = torch.rand(2, 4)\nif open('absent').read():\n    pass\n"
        "else:\n    x = x.cuda()\nmodel(x)"
    ),
    "guessed lengths": program(
        "return self.fc(x) * (torch.arange(4) < lengths[:, None]).to(x.device)", script="model = Net().cuda()"
    ).replace("self, x)", "self, x, lengths)"),
    "wrapper moves the input": program(
        script="torch.distributed.init_process_group()\n"
        "nn.parallel.DistributedDataParallel(Net().cuda(), device_ids=[0])(torch.rand(2, 4))"
    ),
    "causal mask that attention drops": program(
        f"return self.encode(x[:, None], {CAUSAL}(2))",
        "self.encode = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 1)",
    ),
    "default type": program(
        "return x + torch.Tensor([1, 2, 3, 4])",
        script=f"torch.set_default_tensor_type('torch.cuda.FloatTensor')\n{CALL}",
    ),
    "second model moved in a loop": program(
        script=f"{OUTPUT}critic = Net()\nfor each in (critic, model):\n    each.cuda()\ncritic(out)"
    ),
    "assigned weights": program(
        script=f"{OUTPUT}critic = Net()\ncritic.load_state_dict(torch.load('absent.pt'), assign=True)\ncritic(out)"
    ),
    "handled": program("try:\n    return x.numpy()\nexcept TypeError:\n    return x.cpu().numpy()"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_misplaced_tensor_is_reported_with_a_tried_fix(project, name):
    text, squiggle, fix = FAULTY[name]
    [(found, code)] = findings(project, text)
    assert (found.code, code) == ("device-mismatch", squiggle)
    assert [each.edits[0].text for each in found.fixes[:1]] == [fix]


@pytest.mark.parametrize("name", INNOCENT)
def test_what_a_gpu_may_accept_is_left_alone(project, name):
    assert [found.code for found, _ in findings(project, INNOCENT[name])] == ["not-checked"] * (
        name == "undecided branch"
    )


def test_a_library_may_move_what_it_has_asked_about(project):
    # Compiled under another name, as an installed package's code is.
    library = """
def add(x, y):
    y = y.to(x.device) if y.device != x.device else y
    return x + y, (x.cpu() if x.is_cuda else x).numpy()
"""
    init = f"self.library = {{'__name__': 'library'}}\nexec(compile({library!r}, 'library.py', 'exec'), self.library)"
    assert findings(project, program("return self.library['add'](x, torch.ones(4))[0]", init)) == []


def test_one_save_shows_each_tensor_once_and_the_shape_fault_behind_them(project):
    project.check(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = torch.ones(4)
            #   ^^^^^^^^^^^^^^^^^^^^^^^^^^ cause
                self.fc = nn.Linear(5, 2)

            def forward(self, x):
                x = x * self.scale
                #       ^^^^^^^^^^ device-mismatch: `self.scale` is on the CPU, but `x` is on the GPU
                x = x / self.scale
                steps = torch.arange(4)
                #       ^^^^^^^^^^^^^^^ cause
                x = steps + x
                #   ^^^^^ device-mismatch: `steps` is on the CPU, but `x` is on the GPU
                return self.fc(x)
                #      ^^^^^^^^^^ shape-mismatch

        Net().cuda()(torch.rand(2, 4).cuda())
        """,
        targets=[],
    )


TWO_GPUS = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(4, 4).to("cuda:0"), nn.Linear(4, 4).to("cuda:1")
        def forward(self, x):
            y = self.a(x)
            return {}
    Net()(torch.rand(2, 4).cuda())
"""


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("self.b(y)", "`self.b` has its weights on `cuda:1`, but its input is on `cuda:0`"),
        ("self.b(y.cuda(1)) + y", "`self.b(y.cuda(1))` is on `cuda:1`, but `y` is on `cuda:0`"),
        ("self.b(y.to(self.b.weight.device)).to(y.device) + y", None),
        ("self.b(y.to(1)).type_as(y) + torch.ones(4, device=x.device)", None),
        ("self.b(torch.empty(2, 4, device='cuda:1').copy_(y))", None),
    ],
)
def test_tensors_on_two_gpus(project, result, message):
    project.write("model.py", TWO_GPUS.format(result))
    found = project.outcome(targets=[], ignore=["fragile-size"]).files[0].diagnostics
    assert [each.message for each in found] == [message] * bool(message)
    assert all(each.fixes for each in found)


@pytest.mark.parametrize(("choice", "codes"), [("", ["device-mismatch"]), ("torch.cuda.set_device(rank)", [])])
def test_cuda_means_the_current_gpu_on_each_rank(project, choice, codes):
    project.write("model.py", f"""
        # forewarn: run --ranks 2
        torch.distributed.init_process_group("nccl")
        rank = torch.distributed.get_rank()
        {choice}
        model = nn.Linear(4, 4).to(rank)
        model(torch.rand(2, 4).cuda())
    """)  # fmt: skip
    assert [each.code for each in project.outcome(targets=[]).files[0].diagnostics] == codes
