import os
import shutil
import subprocess
import sys
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from forewarn.errors import Cancelled, ForewarnError
from forewarn.runner.child import Child
from forewarn.runner.pool import Limits
from forewarn_probe.protocol import Stopped

SAY_PID = "import os; say(os.getpid())\n"
# One native call that never lets go of the interpreter, so nothing inside the child can end it.
SPIN = SAY_PID + "sum(range(10**18))"
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="fork is used only on Linux")
both_ways = pytest.mark.parametrize("fork", [pytest.param(True, marks=needs_fork), False], ids=["fork", "spawn"])


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendants():
    return {process.pid for process in psutil.Process().children(recursive=True)}


def test_each_plan_gets_a_fresh_child(shared_probe):
    assert shared_probe.run("import torch; torch.mark = 1; say('a'); say('b')") == ["a", "b"]
    assert shared_probe.run("import torch; say(hasattr(torch, 'mark'))") == ["False"]


def test_large_plans_and_answers_arrive_whole(shared_probe):
    text = "é" * 2_000_000
    assert shared_probe.run(f"say('{text}')") == [text]


def test_the_child_sees_none_of_our_modules_and_no_gpu(shared_probe):
    source = """
import importlib.util, os, sys, torch
say([name for name in ("guard", "protocol", "engine", "entry", "conftest") if importlib.util.find_spec(name)])
say((torch.get_num_threads(), os.environ["CUDA_VISIBLE_DEVICES"], sys.flags.hash_randomization, sys.argv[1:]))
"""
    assert shared_probe.run(source) == ["[]", "(1, '-1', 0, [])"]


@pytest.mark.parametrize(
    ("source", "detail"),
    [
        ("import os; os._exit(3)", "the process exited with status 3"),
        ("import ctypes; ctypes.string_at(0)", "the process was ended by a signal (Segmentation fault"),
        ("raise KeyError('ours')", "KeyError: 'ours'"),
        ("raise ValueError('one\\ntwo')", "ValueError: one"),
    ],
)
def test_a_crash_costs_one_line(shared_probe, source, detail):
    before, stopped = shared_probe.run(f"say('before')\n{source}")
    assert (before, stopped.cause) == ("before", "crash")
    assert stopped.detail.startswith(detail) and "\n" not in stopped.detail
    assert shared_probe.run("say('next')") == ["next"]


def test_the_time_limit_holds_while_the_caller_is_busy(shared_probe):
    ignore_signals = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
    messages = shared_probe.start(ignore_signals + SPIN, Limits(1, 500))
    pid = next(messages).on
    assert eventually(lambda: is_gone(pid))
    assert list(messages) == [Stopped("timeout", "it ran for more than 1 s")]


def test_the_clock_restarts_with_each_working_message(shared_probe):
    source = "import time\nfor turn in range(25): say(turn); time.sleep(0.1)"
    assert shared_probe.run(source, limits=Limits(2, 500)) == list(map(str, range(25)))


def test_only_memory_that_the_child_adds_and_touches_counts(shared_probe):
    source = "import torch; torch.empty(2**28); say('reserved'); torch.ones(2**28); say('filled')"
    assert shared_probe.run(source, limits=Limits(120, 100)) == [
        "reserved",
        Stopped("memory", "it used more than 100 MB"),
    ]


def test_a_thread_that_lingers_does_not_keep_the_child(shared_probe):
    (pid,) = shared_probe.run(SAY_PID + "import threading; threading.Thread(target=threading.Event().wait).start()")
    assert eventually(lambda: is_gone(pid))


def test_cancelling_kills_the_child(shared_probe):
    cancel = threading.Event()
    messages = shared_probe.start(SPIN, cancel=cancel)
    pid = next(messages).on
    cancel.set()
    with pytest.raises(Cancelled):
        next(messages)
    assert eventually(lambda: is_gone(pid))


def test_closing_the_generator_kills_the_child_and_removes_its_files(shared_probe):
    messages = shared_probe.start("import tempfile; say(tempfile.mkdtemp())\n" + SPIN)
    folder, pid = Path(next(messages).on), next(messages).on
    assert folder.exists()
    messages.close()
    assert eventually(lambda: is_gone(pid) and not folder.parent.exists())


def test_no_more_children_work_than_there_are_jobs(shared_probe):
    first, second = shared_probe.start(SPIN), shared_probe.start(SPIN)
    assert next(first) != next(second)
    with ThreadPoolExecutor() as threads:
        third = threads.submit(shared_probe.run, "say('third')")
        with pytest.raises(TimeoutError):
            third.result(timeout=0.5)
        first.close()
        assert third.result() == ["third"]
    second.close()


@needs_fork
def test_many_plans_from_many_threads_leave_no_process_or_descriptor(shared_probe):
    parent = psutil.Process(int(shared_probe.run("import os; say(os.getppid())")[0]))
    ours, parents = psutil.Process().num_fds(), parent.num_fds()

    def ask(number):
        return shared_probe.run(f"state['memo'] = b'{number}'; say({number})")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(40))) == [[str(number)] for number in range(40)]
    assert eventually(lambda: len(parent.children()) == 1)
    assert eventually(lambda: psutil.Process().num_fds() <= ours and parent.num_fds() <= parents)


@needs_fork
def test_later_children_inherit_what_earlier_ones_learned(new_probe, tmp_path):
    (tmp_path / "timm.py").write_text("")
    probe = new_probe()
    first = f"""
import sys; sys.path.append({str(tmp_path)!r})
say((state["warm"], "yaml" in sys.modules))
import colorsys, timm, yaml
state["memo"] = b"learned"
"""
    assert probe.run(first) == ["(False, False)"]
    second = "import sys; say(state['warm']); say(sorted({'colorsys', 'timm', 'yaml'} & sys.modules.keys()))"
    assert probe.run(second) == ["True", "['yaml']"]
    assert eventually(lambda: probe.run("say(state['inherited'])") == ["[b'learned']"])


@needs_fork
def test_a_dead_parent_is_replaced_even_if_its_scratch_folder_is_gone(new_probe):
    probe = new_probe()
    parent, folder = probe.run("import os, tempfile; say(os.getppid()); say(tempfile.gettempdir())")
    for process in [psutil.Process(int(parent)), *psutil.Process(int(parent)).children()]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert eventually(lambda: is_gone(parent))
    shutil.rmtree(Path(folder).parent, ignore_errors=True)
    assert probe.run("say('again')") == ["again"]
    assert eventually(lambda: not psutil.pid_exists(int(parent)))


@pytest.mark.posix("SIGKILL")
@both_ways
def test_a_child_that_is_killed_as_it_gets_its_plan_is_replaced(new_probe, fork, monkeypatch):
    probe, run = new_probe(fork=fork), Child.run

    def killed(child, *args):
        monkeypatch.undo()
        child._kill()
        return run(child, *args)

    monkeypatch.setattr(Child, "run", killed)
    assert probe.run("say('again')") == ["again"]


@needs_fork
def test_a_probe_ends_once_another_is_used_in_its_place(new_probe, tmp_path):
    (other := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    other.chmod(0o755)
    probe, ask = new_probe(idle=0.1), "import os; say(os.getppid())"
    [first] = probe.run(ask, python=str(other))
    time.sleep(0.3)
    assert not is_gone(first)
    probe.pool.warm(sys.executable)
    assert eventually(lambda: is_gone(first))


@both_ways
def test_a_pool_from_start_to_close(new_probe, fork):
    before = descendants()
    probe = new_probe(fork=fork)
    assert descendants() <= before

    noisy = """
import os, sys
print('{"$": "Working", "on": "printed"}\\n' * 100_000, flush=True)
os.write(2, b"noise" * 100_000)
say(repr(sys.stdin.read()))
os._exit(7)
"""
    assert probe.run(noisy) == ["''", Stopped("crash", "the process exited with status 7")]

    messages = probe.start("import tempfile; say(tempfile.gettempdir()); say(state['warm'])\n" + SPIN)
    folder, warm, pid = (next(messages).on for _ in range(3))
    assert warm == "True"
    started = descendants() - before
    assert int(pid) in started
    probe.pool.close()
    with pytest.raises(Cancelled):
        next(messages)
    assert not Path(folder).parent.exists()
    assert eventually(lambda: all(map(is_gone, started)))


@both_ways
def test_nothing_outlives_a_killed_runner(fork):
    source = "import tempfile; say(tempfile.gettempdir())\n" + SPIN
    script = f"""
from conftest import Probe
for message in Probe(fork={fork}).start({source!r}):
    print(message.on, flush=True)
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True) as runner:
        scratch, pid = Path(runner.stdout.readline().strip()).parent, int(runner.stdout.readline())
        started = [process.pid for process in psutil.Process(runner.pid).children(recursive=True)]
        assert pid in started and scratch.exists()
        runner.kill()
    assert eventually(lambda: all(map(is_gone, started)) and not scratch.exists())


@both_ways
def test_an_interpreter_without_torch_is_named(new_probe, fork, tmp_path):
    venv.create(tmp_path, symlinks=os.name == "posix")
    python = str(tmp_path / ("bin/python" if os.name == "posix" else "Scripts/python.exe"))
    probe = new_probe(fork=fork)
    probe.pool.warm(python)
    with pytest.raises(ForewarnError) as raised:
        probe.run("", python=python)
    assert str(raised.value).startswith(f"`{python}` has no torch.")


@both_ways
def test_a_removed_interpreter_is_named(new_probe, fork, tmp_path):
    with pytest.raises(ForewarnError, match=r"There is no Python at `.*removed`"):
        new_probe(fork=fork).run("", python=str(tmp_path / "removed"))


@needs_fork
def test_a_program_that_is_not_python_is_named(new_probe):
    with pytest.raises(ForewarnError, match=r"could not start in `.*false`"):
        new_probe().run("", python=shutil.which("false"))
