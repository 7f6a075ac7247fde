import pytest

# The probe's interpreter has the package, so a model hides it to be judged by the table.
BOTH_WAYS = pytest.mark.parametrize("set_up", ["pass", 'sys.modules["torch_tensorrt"] = None'], ids=["vendor", "table"])


def severities(report):
    return [each.severity for each in report.diagnostics]


@BOTH_WAYS
def test_ops_are_found_where_they_are_written_and_weights_are_not_read(project, set_up):
    report = project.check(
        f"""
        import sys
        import torch_tensorrt

        def middle(x):
            return x.median(1, keepdim=True).values
            #      ^^^^^^^^^^^^^^^^^^^^^^^^^ unsupported-op

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                {set_up}
                self.table = nn.Parameter(torch.randn(65536, 65536))
                self.pool = nn.AdaptiveMaxPool1d(2)

            def forward(self, x):
                x = x @ self.table.cumprod(0).t()
                for _ in range(2):
                    x = x.cumprod(1)
                    #   ^^^^^^^^^^^^ unsupported-op x2
                x = self.pool(x - middle(x))
                #   ^^^^^^^^^^^^^^^^^^^^^^^^ unsupported-op
                return x.cos()

        fast = torch_tensorrt.compile(Net().eval().cuda(), inputs=[torch.randn(2, 65536).cuda()], min_block_size=1)
        torch_tensorrt.save(fast, "net.ep")
        """
    )
    assert set(severities(report)) == {"warning"}


@BOTH_WAYS
def test_the_calls_options_and_dynamic_sizes_count(project, set_up):
    report = project.check(
        f"""
        import sys
        import torch_tensorrt as trt

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                {set_up}

            def forward(self, x, *, where):
                return x.gather(1, where).cumprod(1).lgamma().sin().cos().exp().tanh().abs()
                #      ^^^^^^^^^^^^^^^^^^ unsupported-op

        sizes = dict(min_shape=(1, 4), opt_shape=(1, 4), max_shape=(8, 4))
        trt.compile(
            Net(),
            arg_inputs=[trt.Input(**sizes, dtype=trt.dtype.half)],
            kwarg_inputs={{"where": trt.Input(**sizes, dtype=torch.int64)}},
            torch_executed_ops={{"torch.ops.aten.cumprod.default", torch.ops.aten.lgamma.default}},
            require_full_compilation=True,
        )
        """
    )
    assert severities(report) == ["error"]
    assert "dynamic shapes" in report.diagnostics[0].message


def test_an_exported_program_and_a_compile_backend_choose_the_target(project):
    project.check(
        """
        from torch_tensorrt.dynamo import compile

        class Exported(nn.Module):
            def forward(self, x):
                return x.log1p().sin()
                #      ^^^^^^^^^ unsupported-op: TensorRT cannot convert `log1p`, so it is left to PyTorch: its converter takes no dynamic shapes

        class Compiled(nn.Module):
            def forward(self, x):
                return F.max_pool2d(x.log1p(), 2, dilation=2)
                #      ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ unsupported-op: TensorRT cannot convert `max_pool2d`, so it is left to PyTorch: its converter takes no dilation

        x = torch.rand(2, 3, 8, 8)
        program = torch.export.export(Exported(), (x,), dynamic_shapes=({0: torch.export.Dim("n")},))
        compile(program, inputs=[x], min_block_size=1)
        torch.compile(Compiled(), backend="tensorrt", options={"min_block_size": 1})(x)
        """
    )


def test_a_model_that_gets_no_engine_says_why(project):
    project.check(
        """
        import torch_tensorrt as trt

        class Small(nn.Module):
            def forward(self, x):
                return x.relu() + 1

        class Idle(nn.Module):
            def forward(self, x):
                return torch.ones(3) * 2

        class Split(nn.Module):
            def forward(self, x):
                return x.sin().cos().exp().tanh().abs().neg().relu()

        x = [trt.Input((2, 4))]
        a = trt.compile(Small(), inputs=x)
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ nothing-to-convert: Nothing would run on TensorRT: the longest run of ops that it takes has 2, and `min_block_size` is 5
        b = trt.compile(Small(), inputs=x, min_block_size=2)
        c = trt.compile(Idle(), inputs=x)
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ nothing-to-convert: Nothing would run on TensorRT: the model computes nothing from its inputs
        d = trt.compile(Split(), inputs=x)
        e = trt.compile(Split(), inputs=x, torch_executed_ops=[torch.ops.aten.tanh.default])
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ nothing-to-convert
        """
    )


def test_what_cannot_be_asked_is_not_checked_and_hides_nothing_else(project):
    report = project.check(
        """
        import torch_tensorrt

        class Sorts(nn.Module):
        #     ^^^^^ not-checked
            def forward(self, x):
                return x.sort().values, x.cumprod(1), torch.complex(x, x).exp().imag
                #                       ^^^^^^^^^^^^ unsupported-op

        class Scripted(nn.Module):
        #     ^^^^^^^^ not-checked
            def forward(self, x):
                return x.cumprod(1)

        torch_tensorrt.compile(Sorts(), inputs=[torch.rand(4, 4)])
        torch_tensorrt.compile(Scripted(), ir="ts", inputs=[torch.rand(4, 4)])
        """
    )
    messages = " ".join(each.message for each in report.diagnostics if each.code == "not-checked")
    assert all(word in messages for word in ("sort", "exp", "TorchScript"))


@BOTH_WAYS
def test_an_op_in_a_branch_is_found(project, set_up):
    project.write(
        "model.py",
        f"""
        import sys

        def rare(x):
            return x.lgamma()

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                {set_up}

            def forward(self, x):
                return torch.cond(x.sum() > 0, rare, lambda x: x.cos(), (x,))

        Net()(torch.rand(3))
        """,
    )
    found = project.outcome(targets=["tensorrt"]).files[0].diagnostics
    lines = {each.op: each.range.start.line for each in found if each.code == "unsupported-op"}
    assert lines == {"higher_order::cond": 13, "aten::lgamma": 5}


def test_an_op_with_a_converter_of_the_projects_own_is_no_finding(project):
    project.write(
        "model.py",
        """
        from torch_tensorrt.dynamo.conversion import dynamo_tensorrt_converter

        @dynamo_tensorrt_converter(torch.ops.aten.lgamma.default)
        def convert(ctx, target, args, kwargs, name): ...

        class Net(nn.Module):
            def forward(self, x):
                return x.lgamma()

        Net()(torch.rand(3))
        """,
    )
    found = project.outcome(targets=["tensorrt"]).files[0].diagnostics
    assert [each.code for each in found if each.targets or each.severity != "information"] == ["not-checked"]
