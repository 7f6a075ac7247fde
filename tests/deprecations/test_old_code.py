"""Which uses of old APIs are found, and which fixes come with them."""

import subprocess

import pytest

from expectations import statuses
from forewarn.checker.stages import SourceCheck
from forewarn.fixes import editing, review


def fixed(project, report):
    fixes = editing.safe_fixes(report.diagnostics)
    return editing.apply(project.texts["model.py"], [edit for fix in fixes for edit in fix.edits])


def test_names_are_followed_through_imports_and_aliases(project):
    project.check("""
        import torch as th
        from torch import symeig as s, qr
        eig = torch.eig

        def spectrum(a):
            from torch import solve
            b = th.rfft(a, 1)
            #   ^^^^^^^^^^^^^ removed-api
            b = s(a)
            #   ^^^^ removed-api: `torch.symeig` was removed in torch 2.0
            b = eig(a)
            #   ^^^^^^ removed-api
            b = solve(a, a)
            #   ^^^^^^^^^^^ removed-api
            b = qr(a)
            #   ^^ deprecated-api: `torch.qr` is deprecated
            b = F.mse_loss(a, a, size_average=False)
            #                    ^^^^^^^^^^^^^^^^^^ deprecated-api: The `size_average` argument of `mse_loss` is deprecated
            b = torch.linspace(0, 1)
            #   ^^^^^^^^^^^^^^^^^^^^ removed-api: Calling `torch.linspace` without `steps` was removed in torch 1.11
    """)


def test_what_only_looks_old_is_left_alone(project):
    project.check(
        """
        from torch import eig, fft
        from scipy.linalg import solve

        def look(a, eig, options, system):
            torch.fft.rfft(a), fft.ifft(a), torch.linalg.solve(a, a), np.linalg.eig(a), solve(a, a), eig(a)
            torch.linspace(0, 1, 5), torch.linspace(*options), torch.linspace(0, 1, **options), np.linspace(0, 1)
            torch.stft(a, 8, return_complex=True), torch.stft(a.to(torch.complex64), 8), F.sigmoid(a)
            system.solve(a), torch.load("solver.pt").solve(a), (system @ torch.eye(2)).symeig()

        def shadow(torch):
            return torch.symeig(1), [eig(1) for eig in torch]
    """,
        runs=False,
    )


def test_a_method_is_found_on_what_is_known_to_be_a_tensor(project):
    project.check("""
        def spread(a: torch.Tensor, other):
            b = torch.randn(3, 3)
            b = b.t() @ a
            c = b.symeig()
            #   ^^^^^^^^^^ removed-api: `Tensor.symeig` was removed in torch 2.0
            a2 = a
            a2 = other
            return a2.eig(), other.symeig()
    """)


def test_a_name_that_is_rebound_many_times_is_followed_once(project):
    project.check("def f(x):\n" + "    x = x.data\n" * 40 + "    return x.symeig()\n", runs=False)


def test_code_for_another_torch_is_no_fault(project):
    project.check("""
        try:
            from torch._six import inf
            OLD = True
        except ImportError:
            OLD = False
        NEW = hasattr(torch, "linalg")

        def _old(x):
            return torch.irfft(x, 1)

        def each(x):
            if torch.__version__ < "1.8":
                torch.rfft(x, 1), _old(x)
            y = torch.fft.rfft(x) if NEW else torch.rfft(x, 1)
            y = OLD and torch.symeig(x)
            if x.dim() == 2:
                y = torch.rfft(x, 2)
                #   ^^^^^^^^^^^^^^^^ removed-api
            if NEW:
                return y
            return torch.eig(x)
    """)


def test_a_name_that_the_code_puts_back_is_no_fault(project):
    project.check(
        """
        torch.symeig = lambda a: torch.linalg.eigh(a)

        def spread(a):
            return torch.symeig(a)
    """,
        runs=False,
    )


def test_a_call_that_is_written_and_met_is_one_finding_with_a_safe_fix(project):
    report = project.check("""
        class Net(nn.Module):
            def forward(self, x):
                s = torch.rfft(x, 2, onesided=False)
                #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ removed-api
                return torch.irfft(s, 2, onesided=False)
                #      ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ removed-api

        y = Net()(torch.randn(2, 4, 4))
    """)
    scope = {}
    exec(fixed(project, report), scope)
    assert scope["y"].shape == (2, 4, 4)


@pytest.mark.parametrize(
    ("code", "safe"),
    [
        ("x.symeig(eigenvectors=True)", True),
        ("x.rfft(1)", True),
        ("x.stft(4)", True),
        ("x.masked_fill(x.byte(), 0)", False),
        ("x.masked_select(x.byte())", False),
        ("torch.addcdiv(x.long(), x.long(), x.long())", False),
    ],
)
def test_what_only_a_run_can_see(project, code, safe):
    report = project.check(f"""
        class Net(nn.Module):
            def forward(self, x):
                return {code}
                #      {"^" * len(code)} removed-api

        Net()(torch.ones(3, 3))
    """)
    assert any(fix.safe for fix in report.diagnostics[0].fixes) == safe


def test_a_fix_that_uncovers_the_next_removed_call_is_safe(project):
    report = project.check("""
        class Net(nn.Module):
            def forward(self, x):
                a, _ = x.solve(x)
                #      ^^^^^^^^^^ removed-api
                return a.rfft(1)

        Net()(torch.eye(3))
    """)
    assert "a = torch.linalg.solve(x, x)" in fixed(project, report)


def test_a_guard_that_misleads_is_found_by_the_run(project):
    project.check("""
        class Net(nn.Module):
            def forward(self, x):
                if hasattr(torch, "symeig"):
                    return torch.symeig(x)
                    #      ^^^^^^^^^^^^^^^ removed-api

        Net()(torch.ones(3, 3))
    """)


def test_a_fix_that_uncovers_a_fault_is_not_safe(project):
    report = project.check("""
        class Net(nn.Module):
            def forward(self, x):
                s = torch.rfft(x, 1)
                #   ^^^^^^^^^^^^^^^^ removed-api
                return s.view(7)

        Net()(torch.ones(3, 3))
    """)
    assert [(fix.verified, fix.safe) for fix in report.diagnostics[0].fixes] == [(True, False)]


@pytest.mark.parametrize(
    ("built", "other", "safe"),
    [
        ("nn.UpsamplingBilinear2d(4)", "isinstance(m, nn.Upsample)", True),
        ("nn.UpsamplingBilinear2d(4)", "isinstance(m, (nn.Conv2d, nn.UpsamplingBilinear2d))", False),
        ("nn.UpsamplingNearest2d(4)", "'Nearest' in type(m).__name__", False),
        ("nn.UpsamplingNearest2d(4)", "type(m) is nn.Upsample", False),
        ("nn.NLLLoss2d()", "isinstance(m, nn.NLLLoss2d)", False),
        ("torch.cuda.amp.GradScaler()", "isinstance(m, torch.cuda.amp.GradScaler)", False),
    ],
)
def test_another_class_is_safe_only_where_no_test_tells_them_apart(project, built, other, safe):
    project.write("model.py", f"def build():\n    return {built}\ndef look(m):\n    return {other}\n")
    found = project.outcome().files[0].diagnostics
    assert found[0].fixes
    assert any(fix.safe for each in found for fix in each.fixes) == safe


def test_a_removed_module_is_not_called_a_missing_package(project):
    project.write(
        "model.py",
        """
        from torch._six import inf

        class Net(nn.Module):
            def forward(self, x):
                return x.clamp(max=inf)

        Net()(torch.ones(3))
    """,
    )
    [report] = project.outcome().files
    assert sorted(each.code for each in report.diagnostics) == ["not-checked", "not-checked", "removed-api"]
    assert "not installed" not in repr(report)
    project.texts["model.py"] = text = fixed(project, report)
    assert statuses(project.outcome(buffers={project.folder / "model.py": text}).files[0])["Net"][0] == "checked"


def test_fifty_fixes_take_one_check(project, monkeypatch):
    checks, recheck = [], SourceCheck._recheck
    monkeypatch.setattr(SourceCheck, "_recheck", lambda *args: checks.append(args) or recheck(*args))
    steps = "        x = x + torch.linspace(0, 1)\n" * 50
    project.write("model.py", f"class Net(nn.Module):\n    def forward(self, x):\n{steps}Net()(torch.ones(100))\n")
    assert len(editing.safe_fixes(project.outcome().files[0].diagnostics)) == 50
    assert len(checks) == 1


def test_a_fix_imports_torch_where_the_file_does_not(project):
    path = project.folder / "model.py"
    path.write_bytes("\ufefffrom torch import qr\r\ndef f(é):\r\n\treturn é, qr(é)\r\n".encode())
    outcome = project.outcome()
    [fix] = editing.safe_fixes(outcome.files[0].diagnostics)
    expected = "import torch\r\nfrom torch import qr\r\ndef f(é):\r\n\treturn é, torch.linalg.qr(é)\r\n"
    assert editing.apply(outcome.texts[path], fix.edits) == expected


def test_findings_can_be_ignored(project):
    text = "def f(a):\n    return torch.qr(a), torch.eig(a)  # forewarn: ignore[removed-api]\n"
    project.check(text, runs=False, ignore=["deprecated-api"])


@pytest.mark.parametrize(("version", "code"), [((2, 4), "deprecated-api"), ((2, 7), "removed-api")])
def test_the_users_version_decides(project, monkeypatch, version, code):
    monkeypatch.setattr(review, "torch_version", lambda python: version)
    project.write("model.py", "def f(o):\n    return torch.optim.lr_scheduler.StepLR(o, 1, verbose=True)\n")
    assert [each.code for each in project.outcome().files[0].diagnostics] == [code]


def test_a_file_with_nothing_old_starts_no_process(project, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr(review, "torch_version", None)
    (project.folder / "model.py").write_text("import numpy as np\nnp.linalg.eig(np.eye(2))  # as in torch\n")
    assert project.outcome().files[0].diagnostics == []
