import pytest

from expectations import statuses

SOUND = """
        class Sound(nn.Module):
            def forward(self, x):
                return x.view(7)
                #      ^^^^^^^^^ shape-mismatch
"""


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("import absent_package", "`absent_package` is not installed"),
        ("while True: pass", "it did not finish in 2 s"),
        ("import sys; sys.exit(3)", "it calls `sys.exit`"),
        ("import os; os._exit(3)", "it crashed the interpreter"),
        ("import ctypes; ctypes.string_at(0)", "it crashed the interpreter"),
        ("hoard = [b'x' * 10**8 for _ in range(100)]", "it ran out of memory"),
        ("bytes(10**15)", "it ran out of memory"),
        ("import os; os.system('python other.py')", "it would start a process, which a check never does"),
        ("open('absent.txt')", "it needs the file `absent.txt`, which is not there"),
        ("input()", "code that it needs raises EOFError"),
    ],
)
def test_trouble_costs_one_model_one_line(project, trouble, reason):
    report = project.check(
        f"""
        class Troubled(nn.Module):
        #     ^^^^^^^^ not-checked
            def forward(self, x):
                {trouble}
                return x
        {SOUND}
        Troubled()(torch.rand(2))
        Sound()(torch.rand(2))
        """,
        timeout=2 if "finish" in reason else 30,
        memory=500,
        stops=True,
    )
    troubled, sound = report.models
    assert troubled.status != "checked"
    assert troubled.reason.startswith(reason)
    assert sound.status == "checked"
    assert report.diagnostics[0].hint


def test_a_syntax_error(project):
    project.check("""
        class Net(nn.Module):
            def forward(self, x)
        #   ^^^^^^^^^^^^^^^^^^^^ model-error: SyntaxError: expected ':'
                return x
    """)


def test_a_broken_comment(project):
    project.check("""
        # forewarn: Nett()(torch.rand(2))
        #           ^^^^^^^^^^^^^^^^^^^^^ not-checked: This example was not checked: the example raises NameError: name 'Nett' is not defined
        # forewarn: Net(
        #           ^^^^ not-checked: This example was not checked: the example raises SyntaxError: '(' was never closed
    """)


def test_a_missing_base_class(project):
    report = project.check("""
        from absent_package import Base

        class Net(Base):
        #     ^^^ not-checked: `Net` was not checked: `absent_package` is not installed
            def forward(self, x):
                return x
    """)
    assert statuses(report) == {"Net": ("skipped", None)}


def test_a_file_that_cannot_be_read(project):
    (project.folder / "model.py").write_bytes(b"import torch\nx = '\xe9'\n")
    [report] = project.outcome().files
    assert [each.code for each in report.diagnostics] == ["not-checked"]


def test_findings_can_be_ignored(project):
    project.check("""
        torch.rand(3).view(2)  # forewarn: ignore[shape-mismatch]
        torch.rand(3).view(2)  # forewarn: ignore
        y = torch.rand(3).view(2)  # forewarn: ignore[unsupported-op]
        #   ^^^^^^^^^^^^^^^^^^^^^ shape-mismatch
    """)
    assert project.outcome(ignore=["shape-mismatch"]).files[0].diagnostics == []


def test_an_endless_loop_is_pointed_at(project):
    project.write(
        "model.py",
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()

            def forward(self, x):
                while x is not None: x = [1]
    """,
    )
    [found] = project.outcome(timeout=1).files[0].diagnostics
    assert "did not finish" in found.message and [each.range.start.line for each in found.related] == [7]
