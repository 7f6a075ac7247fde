import pytest
import torch


def test_every_break_is_on_its_expression_and_no_weight_is_made(project):
    project.write(
        "helpers.py",
        """
        def loud(x):
            print("here")
        #   ^^^^^^^^^^^^^ graph-break: `torch.compile` breaks the graph here: `print` is a side effect
            return x
        """,
    )
    report = project.check(
        """
        import helpers

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.wide = nn.Linear(32768, 32768)

            def forward(self, x):
                x = self.wide(x)
                if x.sum() > 0:
                #  ^^^^^^^^^^^ graph-break: `torch.compile` breaks the graph here: the branch depends on a tensor's value
                    return x + 1
                return x

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks, self.rnn = nn.ModuleList(Block() for _ in range(3)), nn.LSTM(4, 4)

            def forward(self, x):
                for block in self.blocks:
                    x = block(x) @ block.wide.weight.exp()
                return self.tail(x[:, :4])

            def tail(self, x):
                x = helpers.loud(x)
                n = (x
                #    ^ graph-break: `torch.compile` breaks the graph here: `item` reads a tensor's value into Python
                     .sum()
                     .item())
                return self.rnn(x)[0] * n
                #      ^^^^^^^^ graph-break: `torch.compile` breaks the graph here: it does not trace RNN, GRU and LSTM layers

        torch.compile(Net())(torch.rand(2, 32768))
        """
    )
    assert {each.severity for each in report.diagnostics} == {"information"}
    assert [each.message for each in report.diagnostics[1].related] == ["`tail` is called here"]


@pytest.mark.usefixtures("torchscript")
def test_the_probe_causes_no_break_and_hides_none(project):
    project.write("helpers.py", "FACTOR = 3\ndef scale(x):\n    return x * FACTOR\n")
    project.check(
        """
        import helpers
        from torch import from_numpy

        TABLE = np.ones(4, dtype="float32")

        @torch.jit.script
        def scripted(x):
            return x.tanh()

        @torch.compile
        def compiled(x):
            return x.sin()

        class Clean(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.TransformerEncoderLayer(4, 2, 8)

            def forward(self, x):
                x = nn.ReLU()(x) + torch.from_numpy(TABLE).to(x.device) + from_numpy(TABLE).cuda()
                with torch.autocast("cuda"):
                    x = x + torch.zeros(4, device="cuda")
                return compiled(scripted(helpers.scale(self.layer(x))))

        class OnGpu(nn.Module):
            def forward(self, x):
                if torch.cuda.is_available():
                    print(x)
                #   ^^^^^^^^ graph-break
                return x + 1

        torch.compile(Clean().cuda(), fullgraph=True)(torch.rand(2, 4).cuda())
        torch.compile(OnGpu())(torch.rand(2))
        """
    )


def test_fullgraph_makes_errors_of_all_breaks_but_keeps_item(project):
    report = project.check(
        """
        class Net(nn.Module):
            def forward(self, x):
                x = x * x.sum().item()
                print(x)
            #   ^^^^^^^^ graph-break: `torch.compile(fullgraph=True)` fails here: `print` is a side effect
                return x if x.any() else -x
                #           ^^^^^^^ graph-break

        torch.compile(Net(), fullgraph=True)(torch.rand(3))
        """
    )
    assert {each.severity for each in report.diagnostics} == {"error"}


def test_a_compiled_function(project):
    project.check(
        """
        @torch.compile
        def positives(x):
            return x.nonzero() + 1
            #      ^^^^^^^^^^^ graph-break: `torch.compile` breaks the graph here: the size of the result depends on a tensor's values

        class Net(nn.Module):
            def forward(self, x):
                return positives(x)

        Net()(torch.rand(3))
        """
    )


def test_a_model_that_dynamo_skips_is_not_passed(project):
    project.check(
        """
        class Net(nn.Module):
        #     ^^^ not-checked
            def forward(self, x):
                return x + x.sum().item()

        def off(*_):
            torch._dynamo.config.disable = True

        net = Net()
        net.register_forward_pre_hook(off)
        net(torch.rand(3))
        """,
        targets=["compile"],
    )


BODIES = [
    "x.relu()",
    "x[x > 0.5]",
    "x * x.max().item()",
    "x[: int(x.sum())]",
    "x if x.sum() > 0 else -x",
    "x if x.size(0) > 1 else -x",
    "torch.tensor(x.tolist())",
    "torch.from_numpy(np.sin(x.numpy()))",
    "nn.Softmax(0)(x)",
    "nn.Parameter(x) * 2",
    "nn.Linear(4, 4)(x)",
    "x + torch.Generator().initial_seed() % 2",
    "x + torch.cuda.memory_allocated()",
    "torch.distributions.Normal(x, 1.0).rsample()",
    "x * float(repr(x)[8])",
]


def test_the_verdict_is_the_real_compilers(project):
    classes = [
        f"class Net{at}(nn.Module):\n    def forward(self, x):\n        return {body}\n"
        for at, body in enumerate(BODIES)
    ]
    names = {}
    exec(project.write("model.py", "".join(classes)).read_text(), names)
    expected = set()
    for at, body in enumerate(BODIES):
        torch._dynamo.reset()
        try:
            torch.compile(names[f"Net{at}"](), fullgraph=True, backend="eager")(torch.rand(4))
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
            expected.add(("graph-break", body))
    calls = [f"torch.compile(Net{at}(), fullgraph=True)(torch.rand(4))\n" for at in range(len(BODIES))]
    project.write("model.py", "".join(classes + calls))
    [report] = project.outcome().files
    assert 0 < len(expected) < len(BODIES)
    assert {(each.code, BODIES[(each.range.start.line - 2) // 3]) for each in report.diagnostics} == expected
