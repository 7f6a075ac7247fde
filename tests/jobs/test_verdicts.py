"""What Python would surely raise is an error, what only this machine lacks is a stop, and our own failure is neither."""

import ast
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forewarn.project.parsing import as_is
from forewarn.rules.common.wording import one_line
from forewarn_probe.protocol import masked

STEP = "model = nn.Linear(4, 2)\nmodel(torch.ones(3, 4)).sum().backward()\n"


def check(project, text, **settings):
    project.write("train.py", text)
    return project.outcome("train.py", targets=[], **settings).files[0]


def ending(report):
    return report.runs[0].stopped_by or report.runs[0].status


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("from collections import Iterable", "failed"),
        ("from numpy import float_", "failed"),
        ("import numpy.no_such_module", "failed"),
        ("from tools.metric import accuracy", "failed"),
        ("from helper import accuracy", "failed"),
        ("import helper; helper.accuracy", "failed"),
        ("from tools.metrics import acuracy", "failed"),
        ("import broken", "failed"),
        ("import no_such_package", "package"),
        ("from helper import something_else", "package"),
        ("from tools import _C", "package"),
        ("import tools.metrics_cuda", "package"),
        ("import numpy._no_such_extension", "package"),
        ("try:\n    from numpy import float_\nexcept ImportError:\n    pass", "finished"),
        ("open('data.csv')", "data"),
        ("import socket; socket.getaddrinfo('localhost', 80)", "network"),
        ("import subprocess; subprocess.run(['python', 'other.py'])", "limit"),
    ],
)
def test_a_sure_failure_is_an_error_and_a_lack_has_its_kind(project, line, expected):
    for name in ("tools/__init__.py", "tools/metrics.py", "helpers.py"):
        project.write(name, "def accuracy(): pass")
    project.write("broken.py", "def f(:")
    report = check(project, f"{line}\n{STEP}")
    assert ending(report) == expected
    assert [each.code for each in report.diagnostics if each.severity == "error"] == ["model-error"] * (
        expected == "failed"
    )


@pytest.mark.parametrize("line", ["for step in range(3)", "return 1", "print 'a'"])
def test_a_syntax_error_is_an_error(project, line):
    [found] = check(project, f"{STEP}{line}\n").diagnostics
    assert (found.code, found.range.start.line, found.message[:12]) == ("model-error", 4, "SyntaxError:")


ARGPARSE = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--lr', type=float)\np.add_argument('--data', type=open)\np.parse_args()\n"
CLICK = "import click\n@click.command()\n@click.option('--lr', type=float)\n@click.option('--data', type=click.Path(exists=True))\ndef main(lr, data): pass\nmain()\n"


@pytest.mark.parametrize("parser", [ARGPARSE, CLICK], ids=["argparse", "click"])
@pytest.mark.parametrize(
    ("words", "expected"), [("--lr fast", "failed"), ("--rl 1", "failed"), ("--data x.csv", "data")]
)
def test_a_command_line_that_the_parser_rejects_is_an_error(project, parser, words, expected):
    earlier_stop = "import no_such_logger\n" * (expected == "failed")
    report = check(project, f"# forewarn: run -- {words}\n{earlier_stop}{parser}{STEP}")
    assert ending(report) == expected
    assert any(words.split()[expected == "data"] in each.message for each in report.diagnostics)


def test_a_failure_of_the_probe_is_not_the_users(project):
    spoil = "from forewarn_probe.observers.cost import flops\nflops.flop_counter = None\n"
    report = check(project, spoil + STEP)
    assert ending(report) == "internal"
    assert {each.code for each in report.diagnostics} == {"not-checked"}


def test_a_wrong_call_of_a_replaced_function_fails_in_the_real_ones_words(project):
    [found] = check(project, f"{STEP}torch.save(model)").diagnostics
    assert found.message == "TypeError: save() missing 1 required positional argument: 'f'"


def test_a_replaced_function_keeps_its_attributes(project):
    text = "torch.backends.mps.is_available.cache_clear()\nassert torch.cuda.synchronize.__name__ == 'synchronize'\n"
    assert ending(check(project, text + STEP)) == "finished"


@pytest.mark.parametrize(
    "use", ["open(f'{root}/train.csv')", "int(f'{root}')", "import json; json.dumps({'a': root})", "{}[repr(root)]"]
)
def test_no_placeholder_reaches_a_message(project, use):
    report = check(project, f"root = open('root.txt').read()\n{use}\n{STEP}")
    assert [each.message for each in report.diagnostics] == [
        "Stopped at line 2: `root.txt` is absent. What depends on that was not checked."
    ]


def test_no_message_is_cut_at_a_colon():
    assert (
        one_line("Error(s) in loading:\n\tsize mismatch for `head`.\nMore")
        == "Error(s) in loading: size mismatch for `head`"
    )
    assert one_line("It needs one of:") == "It needs one of"


def test_a_save_alone_is_no_progress(project):
    report = check(project, "model = nn.Linear(len(open('words.txt').read()), 2)\ntorch.save({'model': model}, 'a.pt')")
    assert (ending(report), report.runs[0].reached) == ("data", [])


def test_secrets_are_masked(project):
    text = """
        import os
        os.environ["WANDB_API_KEY"] = "k" + "3y" * 8
        config = {"wandb": os.environ["WANDB_API_KEY"], "db": "postgres://me:" + "hunter" + "2@db/runs"}
        nn.Linear(4, 2)(torch.ones(4))
        assert not config, config
    """
    [found] = check(project, text).diagnostics
    assert found.message == "AssertionError: {'wandb': '***', 'db': 'postgres://me:***@db/runs'}"


def test_a_setting_is_no_secret(monkeypatch):
    monkeypatch.setenv("MAX_TOKENS", "4096")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    text = "4096 is false for pad_token='<pad>' at http://host:80/a@b"
    assert masked(text) == text


BLOCKING = "import queue\n" + "queue.Queue().get()\n" * 6
ENDLESS = "nn.Linear(3, 2)(torch.ones(4))\ncount = 0\nwhile count >= 0:\n    count += 1\n"
STUBBORN = "def spin():\n    while True:\n        try:\n            while True: model(torch.ones(4))\n        except BaseException:\n            pass\n    yield\nnext(spin())\n"


@pytest.mark.posix("timers")
@pytest.mark.parametrize("text", [BLOCKING, STUBBORN], ids=["blocking", "stubborn"])
def test_timeout_ends_the_whole_run(project, text):
    report = check(project, STEP + text, timeout=1)
    assert ending(report) == "limit"
    # Each further wait would be a note of its own.
    assert [each.message.count("did not finish") for each in report.diagnostics] == [1]


@pytest.mark.posix("timers")
def test_a_fix_does_not_wait_for_an_endless_loop_again(project, monkeypatch):
    limits, run = [], project.session._pool.run
    monkeypatch.setattr(
        project.session._pool,
        "run",
        lambda python, plan, *rest: limits.append(plan.seconds) or run(python, plan, *rest),
    )
    report = check(project, ENDLESS, timeout=4)
    assert report.diagnostics[0].code == "shape-mismatch"
    assert limits[0] == 4 > max(limits[1:])


def test_threads_may_parse_at_once():
    class Finalised:
        def __del__(self):
            time.sleep(0)

    def parse(depth):
        for _ in range(30):
            garbage = Finalised()
            garbage.cycle = garbage
            del garbage
            tree = parse(depth - 1) if depth and not _ else as_is("x = [(a, b) for a in c]\n" * 600)
        return tree

    with ThreadPoolExecutor(3) as threads:
        assert all(isinstance(each, ast.Module) for each in threads.map(parse, [0, 1, 2]))


def test_a_library_that_wraps_a_replaced_function_changes_no_verdict(project):
    project.write("train.py", f"import lightning\n{STEP}torch.compile(model)(torch.ones(4))")
    assert "compile" in [each.target for each in project.outcome("train.py").verdicts]
