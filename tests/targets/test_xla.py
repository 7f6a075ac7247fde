import pytest

from expectations import statuses

XLA = {"targets": ["xla"]}


def test_each_fallback_stands_in_the_function_that_holds_it(project):
    report = project.check(
        """
        def middle(x):
            return x.median()
            #      ^^^^^^^^^^ unsupported-op x2

        def spectrum(x):
            return torch.fft.rfft(x).abs().sum()
            #      ^^^^^^^^^^^^^^^^^ unsupported-op

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(nn.Conv2d(3, 512, 3, padding=1), nn.AdaptiveAvgPool2d(3))

            def forward(self, x):
                y = self.body(x)
                #   ^^^^^^^^^^^^ unsupported-op
                for _ in range(2):
                    y = y + middle(y)
                return torch.cond(y.sum() < 0, spectrum, lambda y: y.sum(), (y,))
                #      ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ recompiles

        Net()(torch.rand(2, 3, 64, 64))
        """,
        **XLA,
    )
    assert {each.severity for each in report.diagnostics} == {"warning"}
    [pooling] = [each.message for each in report.diagnostics if "`self.body[1]`" in each.message]
    assert "the input size 64 is no multiple of the output size 3" in pooling


def test_values_that_reach_the_host_recompile(project):
    project.check(
        """
        class Net(nn.Module):
            def forward(self, x, lengths):
                kept = x[x > 0]
                #      ^^^^^^^^ recompiles: XLA compiles again for each new count of values that this mask selects
                x = x[:, : lengths.max().item()]
                #          ^^^^^^^^^^^^^^^^^^^^ recompiles
                if kept.sum() > 0:
                #  ^^^^^^^^^^^^^^ recompiles
                    x = x * 2
                order = lengths.cpu().numpy().argsort()
                #       ^^^^^^^^^^^^^ recompiles: XLA ends its graph and waits for the device to copy a tensor to the CPU
                x = torch.distributions.Normal(x, 1.0).rsample()
                #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ recompiles x2: XLA ends its graph and waits for the device to test a tensor's value in `torch.distributions.Normal`, and compiles again for each new path
                return x.nonzero(), order
                #      ^^^^^^^^^^^ recompiles
                #      ^^^^^^^^^^^ unsupported-op

        Net()(torch.rand(2, 8), torch.tensor([3, 5]))
        """,
        **XLA,
    )


def test_what_stays_on_the_cpu_is_free(project):
    project.check(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.rates = torch.linspace(0, 1, 4)

            def forward(self, x, lengths):
                x = x * self.rates.median().item() * int(x.size(0)) * max(lengths.tolist())
                with torch.autocast(x.device.type, enabled=False):
                    return torch.where(x > 0, x, torch.zeros(8, device=x.device))

        Net().to("xla")(torch.rand(2, 5, 8).to("xla"), torch.tensor([5, 3]))
        """
    )


def test_an_op_that_was_not_measured_is_said(project):
    project.write(
        "model.py",
        """
        @torch.library.custom_op("mine::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        class Net(nn.Module):
            def forward(self, x):
                packed = nn.utils.rnn.pack_padded_sequence(x, [3, 2])
                return twice(x).median(), packed.batch_sizes.tolist()

        Net()(torch.rand(3, 2))
        """,
    )
    found = {each.code: each.message for each in project.outcome(**XLA).files[0].diagnostics}
    assert found.keys() == {"unsupported-op", "not-checked"}
    assert "mine::twice" in found["not-checked"]
    assert "pack_padded_sequence" in found["not-checked"]


MODEL = """
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_multiprocessing as xmp

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        xm.mark_step()
        return self.fc(x).median()
        #      ^^^^^^^^^^^^^^^^^^^ unsupported-op
"""
USES = [
    "device = xm.xla_device()\nmodel = Net().to(device)\nmodel(torch.rand(7, 4).to(device))\nxm.mark_step()",
    "model = Net()\nmodel.to(torch_xla.device())\nmodel(torch.rand(7, 4, device='xla'))\ntorch_xla.sync()",
    "model = Net().to(device='xla:0')\nwith torch_xla.step():\n    model(torch.rand(7, 4, device='xla'))",
    "model = torch.compile(Net().to('xla'), backend='openxla')\nmodel(torch.rand(7, 4))",
    "model = torch_xla.compile(Net())\nmodel(torch.rand(7, 4))",
    """
def train(rank):
    device = torch_xla.device()
    model = Net().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    loader = torch.utils.data.DataLoader(torch.rand(14, 4), batch_size=7)
    for x in pl.MpDeviceLoader(loader, device):
        with torch.autocast("xla", dtype=torch.bfloat16):
            loss = model(x)
        loss.backward()
        xm.optimizer_step(optimizer)
        optimizer.zero_grad()

if __name__ == "__main__":
    xmp.spawn(train)
""",
    """
model = Net().to("xla")

@torch_xla.compile(full_graph=True)
def step(x):
    loss = model(x)
    loss.backward()
    return loss

step(torch.rand(7, 4, device="xla"))
""",
]


@pytest.mark.parametrize("use", USES, ids=range(len(USES)))
def test_the_projects_own_use_chooses_the_target(project, use):
    # A compiled step is asked about, and so is the model that it calls.
    model = MODEL.replace("unsupported-op", "unsupported-op x2") if use is USES[-1] else MODEL
    assert statuses(project.check(model + use)) == {"Net": ("checked", "call-site")}
