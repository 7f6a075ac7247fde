from expectations import statuses


def test_a_capture_stops_at_the_expression_that_needs_a_value(project):
    report = project.check(
        """
        def rescale(x):
            return x / 2 if x.max() > 1 else x
            #               ^^^^^^^^^^^ capture-failed: Export cannot follow this: it depends on a tensor's value, which is not known until the model runs

        class Branches(nn.Module):
            def forward(self, x):
                return rescale(x)

        class Leaves(nn.Module):
            def forward(self, x):
                return torch.from_numpy(x.numpy() * 2)
                #                       ^^^^^^^^^ capture-failed: Export cannot follow a tensor out of PyTorch: it has no values to give

        Branches()(torch.rand(3))
        Leaves()(torch.rand(3))
        """,
        targets=["export"],
    )
    assert [each.message for each in report.diagnostics[0].related] == ["`rescale` is called here"]


def test_what_export_takes_is_not_reported(project):
    report = project.check(
        """
        SCALE = torch.tensor([1.0, 2.0, 3.0])

        class Large(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.norm = nn.Embedding(100_000, 4096), nn.BatchNorm1d(4096)

            def forward(self, ids, scale=1.0):
                x = self.norm(self.embed(ids)) * scale
                if self.training and x.isnan().any():
                    raise ValueError
                return {"x": x if x.size(0) > 1 else -x}

        class Chooses(nn.Module):
            def forward(self, x):
                return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

        class OnGpu(nn.Module):
            def forward(self, x):
                return x + SCALE.cuda() + torch.ones(3, device="cuda") + torch.from_numpy(np.ones(3)).to("cuda")

        Large()(torch.tensor([1, 2]), scale=2.0)
        Chooses()(torch.rand(3))
        OnGpu()(torch.rand(3).cuda())
        """,
        targets=["export"],
    )
    assert {status for status, _ in statuses(report).values()} == {"checked"}


def test_a_dynamic_dimension_is_blamed_on_the_line_that_pins_or_limits_it(project):
    project.check(
        """
        from torch.export import Dim

        class Pins(nn.Module):
            def forward(self, x):
                x = x.view(x.size(0), -1).relu()
                return x.view(4, 6)
                #      ^^^^^^^^^^^^ capture-failed: `batch` is declared dynamic, but this fixes it at 4

        class Counts(nn.Module):
            def forward(self, x):
                width = int(x.size(1))
                return x / len(x) / width
                #          ^^^^^^ capture-failed: Dimension 0 of an input is declared dynamic, but this fixes it at 4

        class Limits(nn.Module):
            def forward(self, x):
                assert x.size(0) <= 100
                short = bool(x.size(0) <= 16)
                #       ^^^^^^^^^^^^^^^^^^^^^ capture-failed: `steps` is declared dynamic, but this holds only where `steps <= 16`
                return x if short else -x

        class Free(nn.Module):
            def forward(self, x):
                return x.view(x.size(0), 2, 3)

        x = torch.rand(4, 6)
        torch.export.export(Pins(), (x,), dynamic_shapes={"x": {0: Dim("batch")}})
        torch.export.export(Counts(), (x,), dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.AUTO},))
        torch.export.export(Limits(), (x,), dynamic_shapes={"x": {0: Dim("steps", max=64)}})
        torch.export.export(Free(), (x,), dynamic_shapes={"x": {0: Dim("batch")}})
        """
    )


def test_the_calls_own_options_count(project):
    project.write(
        "model.py",
        """
        SCALE = 2

        class Net(nn.Module):
            def forward(self, x):
                return x * SCALE

        class Branches(nn.Module):
            def forward(self, x):
                return x if x.sum() > 0 else -x

        torch.export.export(Net(), (torch.rand(3),), strict=True)
        torch.export.export(Branches(), (torch.rand(3),), strict=True)
        torch.export.export(Net(), (torch.rand(3),), dynamic_shapes={"y": None})
        """,
    )
    found = project.outcome().files[0].diagnostics
    assert [(each.code, each.range.start.line) for each in found] == [("capture-failed", 10), ("capture-failed", 14)]
