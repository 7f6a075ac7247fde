import pytest


def test_every_refused_op_is_found_in_the_function_that_holds_it(project):
    report = project.check(
        """
        import tvm
        from tvm import relax
        from tvm.relax.frontend.torch import from_exported_program

        def spread(x):
            return x.histc(4)
            #      ^^^^^^^^^^ unsupported-op: TVM cannot convert `histc`

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(40000, 40000)
                self.tail = nn.Sequential(nn.ReLU(), nn.AdaptiveMaxPool1d(3))

            def forward(self, x):
                for _ in range(2):
                    x = self.fc(x).cummax(1).values
                    #   ^^^^^^^^^^^^^^^^^^^^ unsupported-op x2
                kept = x[x > 0].relu().reshape(-1, 1).sum(0)
                #      ^^^^^^^^ unsupported-op
                waves = torch.fft.rfft(x).abs().softmax(1)
                #       ^^^^^^^^^^^^^^^^^ unsupported-op
                return spread(x), self.tail(x), kept, waves
                #                 ^^^^^^^^^^^^ unsupported-op

        program = torch.export.export(Net().eval(), (torch.rand(2, 40000),))
        module, weights = relax.frontend.detach_params(from_exported_program(program, keep_params_as_input=True))
        tvm.compile(module, "llvm").export_library("net.so")
        """
    )
    assert {(each.severity, *each.targets) for each in report.diagnostics} == {("error", "tvm")}


def test_an_op_in_a_branch_is_found_there(project):
    project.write(
        "model.py",
        """
        def rare(x):
            return x.lgamma()

        class Net(nn.Module):
            def forward(self, x):
                return torch.cond(x.sum() > 0, rare, lambda x: x.cos(), (x,)).relu()

        Net()(torch.rand(3))
        """,
    )
    [found] = project.outcome(targets=["tvm"]).files[0].diagnostics
    assert (found.message, found.range.start.line) == ("TVM cannot convert `lgamma`", 3)


def test_the_options_of_the_call_are_followed(project):
    project.check(
        """
        from tvm.relax.frontend.torch import from_exported_program

        class Custom(nn.Module):
            def forward(self, x):
                return x.digamma().relu()

        class Lowered(nn.Module):
            def forward(self, x):
                return x.hypot(x)

        class Raw(nn.Module):
            def forward(self, x):
                return F.mish(x)
                #      ^^^^^^^^^ unsupported-op

        x = torch.rand(3)
        from_exported_program(torch.export.export(Custom(), (x,)), custom_convert_map={"digamma.default": print})
        own = {torch.ops.aten.hypot.default: lambda a, b: (a * a + b * b).sqrt()}
        from_exported_program(torch.export.export(Lowered(), (x,)).run_decompositions(own))
        from_exported_program(torch.export.export(Raw(), (x,)), run_ep_decomposition=False)
        """
    )


def test_what_is_no_fault_of_an_op_is_not_checked(project):
    project.check(
        """
        from tvm.relax.frontend.torch import from_exported_program, from_fx

        class Scaled(nn.Module):
        #     ^^^^^^ not-checked
            def forward(self, x, times):
                return x * times

        class Traced(nn.Module):
        #     ^^^^^^ not-checked
            def forward(self, x):
                return x.relu()

        from_exported_program(torch.export.export(Scaled(), (torch.rand(3), 2)))
        Traced()(torch.rand(3))
        traced = torch.fx.symbolic_trace(Traced())
        from_fx(traced, [((3,), "float32")])
        """
    )


def test_each_size_that_no_input_gives_is_marked_where_it_is_declared(project):
    project.check(
        """
        from torch.export import Dim, export

        class Net(nn.Module):
            def forward(self, x, y):
                return x.relu(), y.erfinv()
                #                ^^^^^^^^^^ unsupported-op

        class Solved(nn.Module):
            def forward(self, x, y):
                return x.relu(), y.relu()

        n = Dim("n")
        longer = Dim("steps") + 1
        #        ^^^^^^^^^^^^^^^^ unresolved-size: TVM cannot compute the size `steps + 1` in `Net.forward`: no input has `steps` itself as a dimension
        export(Net(), (torch.rand(8, 3), torch.rand(5)), dynamic_shapes={"x": {0: n * 2}, "y": [longer]})
        #                                                                         ^^^^^ unresolved-size: TVM cannot compute the size `n * 2` in `Net.forward`: no input has `n` itself as a dimension
        export(Solved(), (torch.rand(8), torch.rand(4)), dynamic_shapes=({0: 2 * n}, {0: n}))
        """,
        targets=["tvm"],
    )


def test_a_size_that_a_branch_is_not_given_is_marked_where_it_is_used(project):
    project.check(
        """
        from tvm.relax.frontend.torch import from_exported_program

        def up(x):
            return x.sin()

        class Net(nn.Module):
            def forward(self, x):
                return torch.cond(x.sum() > 0, up, up, (torch.cat([x, x]),))
                #      ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ unresolved-size: TVM cannot compute the size `2 * rows` in `up`: a branch of `torch.cond` is given a tensor of that size, and TVM does not pass `rows` with it

        def doubled(x):
            return torch.cat([x, x]).sin()

        class Mended(nn.Module):
            def forward(self, x):
                return torch.cond(x.sum() > 0, doubled, doubled, (x,))

        sizes = ({0: torch.export.Dim("rows")},)
        from_exported_program(torch.export.export(Net(), (torch.rand(4, 3),), dynamic_shapes=sizes))
        from_exported_program(torch.export.export(Mended(), (torch.rand(4, 3),), dynamic_shapes=sizes))
        """
    )


def test_both_of_the_messages_of_the_pass_are_understood():
    import tvm
    from tvm import relax

    from forewarn_probe.targets.tvm import sizes

    n = tvm.tirx.Var("n", "int64")
    for given, message in [(2 * n, "is not computed"), (3, "has not been computed")]:
        builder = relax.BlockBuilder()
        with builder.function("main", [relax.Var("x", relax.TensorType([given], "float32"))]):
            builder.emit_func_output(relax.ShapeExpr([n]))
        with pytest.raises(tvm.error.InternalError, match=message) as raised:
            relax.transform.VMShapeLower()(builder.get())
        assert sizes.not_computed(raised.value).endswith("n")


def test_without_tvm_the_table_answers_and_says_what_it_cannot(project):
    report = project.check(
        """
        import sys
        from tvm.relax.frontend.torch import from_exported_program

        class Net(nn.Module):
        #     ^^^ not-checked
            def forward(self, x):
                sys.modules["tvm"] = None
                return x.relu().cummax(1).values
                #      ^^^^^^^^^^^^^^^^^^ unsupported-op

        sizes = ({0: 2 * torch.export.Dim("n")},)
        from_exported_program(torch.export.export(Net(), (torch.rand(4, 3),), dynamic_shapes=sizes))
        """
    )
    assert any("dynamic sizes" in each.message for each in report.diagnostics)
