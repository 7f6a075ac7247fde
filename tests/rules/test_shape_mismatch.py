import pytest

from expectations import statuses


def test_a_layer_is_named_as_the_user_names_it(project):
    report = project.check("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(12, 4)

            def forward(self, x):
                return F.relu(self.fc(x.flatten(1)))
                #             ^^^^^^^^^^^^^^^^^^^^^ shape-mismatch: `self.fc` expects 12 features but gets 16 (4 × 2 × 2)

        Net()(torch.rand(8, 4, 2, 2))
    """)
    assert statuses(report) == {"Net": ("checked", "call-site")}
    assert report.models[0].inputs == ["float32[8, 4, 2, 2]"]
    assert report.diagnostics[0].op == "aten::linear"


def test_a_layer_in_a_sequential_is_named_with_its_line_and_the_calls_above_it(project):
    report = project.check("""
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(
                    nn.Conv2d(3, 8, 3),
                    nn.BatchNorm2d(16),
                )

            def forward(self, x):
                return self.body(x)
                #      ^^^^^^^^^^^^ shape-mismatch: `self.body[1]` (`BatchNorm2d`, line 7) expects 16 channels but gets 8

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.block = Block()

            def forward(self, x):
                return self.block(x)

        Net()(torch.rand(2, 3, 64, 64))
    """)
    related = report.diagnostics[0].related
    assert 7 in [each.range.start.line for each in related if each.role == "cause"]
    assert [(each.range.start.line, each.message) for each in related if each.role == "call"] == [
        (20, "`Block.forward` is called here"),
        (22, "`Net.forward` is called here"),
    ]


def test_a_model_with_no_code_of_its_own_gets_the_squiggle_on_the_layer(project):
    project.check("""
        class Head(nn.Sequential):
            def __init__(self):
                super().__init__(nn.Linear(4, 8), nn.Linear(9, 2))
                #                                 ^^^^^^^^^^^^^^^ shape-mismatch: This `Linear` expects 9 features but gets 8

        # forewarn: Head()(torch.rand(2, 4))
    """)


def test_a_model_put_together_in_a_script(project):
    report = project.check("""
        net = nn.Sequential(nn.Linear(4, 8), nn.Linear(9, 2))
        y = net(torch.rand(2, 4))
        #   ^^^^^^^^^^^^^^^^^^^^^ shape-mismatch: `net[1]` (`Linear`, line 2) expects 9 features but gets 8
    """)
    assert statuses(report) == {"net": ("checked", "call-site")}


@pytest.mark.parametrize("side", [4, 400], ids=["small", "hollow"])
@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x + y", "`x` [2, {n}, {n}] and `y` [2, {n}, 3] do not broadcast: {n} meets 3"),
        ("y @ x", "Cannot multiply `y` [2, {n}, 3] by `x` [2, {n}, {n}]: the inner sizes are 3 and {n}"),
        (
            "torch.cat([x, y], 1)",
            "`torch.cat` cannot join `x` [2, {n}, {n}] and `y` [2, {n}, 3]: dimension 2 is {n} and 3",
        ),
        ("y.view(-1, 7)", "`y` [2, {n}, 3] has {six} elements, which do not fit the shape [-1, 7]"),
        ("x.mT.view(2, -1)", "`x.mT` [2, {n}, {n}] is not contiguous in memory, so `view` cannot give it this shape"),
        ("F.max_pool1d(y, 5)", "`F.max_pool1d` has a kernel of 5 but its input is only 3"),
        ("F.linear(x, y[0])", "`F.linear` expects 3 features but gets {n}"),
        ("nn.Conv3d(2, 2, 1)(x)", "`nn.Conv3d(2, 2, 1)` expects 4 or 5 dimensions but gets 3: [2, {n}, {n}]"),
        ("nn.LSTM(5, 8)(x)", "`nn.LSTM(5, 8)` expects 5 features but gets {n}"),
        ("nn.LayerNorm(5)(x)", "`nn.LayerNorm(5)` expects 5 features but gets {n}"),
        (
            "F.nll_loss(x[0], y[:, 0, 0].long())",
            "`F.nll_loss` expects a target of shape [{n}] for `x[0]` [{n}, {n}] but gets [2]",
        ),
    ],
)
def test_each_kind_of_mismatch(project, expression, message, side):
    project.check(f"""
        class Net(nn.Module):
            def forward(self, x, y):
                return {expression}
                #      {"^" * len(expression)} shape-mismatch: {message.format(n=side, six=6 * side)}

        # forewarn: Net()(torch.rand(2, {side}, {side}), torch.rand(2, {side}, 3))
    """)


def test_unpacking_a_shape(project):
    project.check("""
        class Net(nn.Module):
            def forward(self, x):
                b, c, h, w = x.size()
        #       ^^^^^^^^^^ shape-mismatch: `x` [2, 3, 4] has 3 dimensions, but this unpacks 4
                return x

        Net()(torch.rand(2, 3, 4))
    """)


def test_a_fault_that_many_examples_reach_is_one_finding(project):
    project.check("""
        class Net(nn.Module):
            def forward(self, x):
                return x.view(7)
                #      ^^^^^^^^^ shape-mismatch x3

        for size in (2, 3, 4):
            Net()(torch.rand(size))
    """)


def test_an_error_that_the_code_handles_is_no_fault(project):
    project.check("""
        import pytest

        class Net(nn.Module):
            def forward(self, x):
                try:
                    return x.view(7)
                except RuntimeError:
                    return x.view(3)

        def test_refuses():
            with pytest.raises(RuntimeError):
                Net()(torch.rand(4))

        try:
            Net()(torch.rand(5))
        except RuntimeError:
            print("as expected")
        Net()(torch.rand(3))
    """)


def test_columns_count_code_points(project):
    project.check("""
        größe = torch.rand(3); größe = "🙂" and größe.view(2)
        #                                      ^^^^^^^^^^^^^ shape-mismatch
    """)
