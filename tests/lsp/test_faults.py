"""Whatever goes wrong, the next save gets a right answer and no process is left behind. The tests share one server."""

import itertools
import os
import site
import subprocess
import sys
import venv
from contextlib import suppress

import psutil
import pytest
import pytest_asyncio
from lsprotocol import types

from lsp.client import running, span, until
from lsp.test_server import is_alive

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.skipif(sys.platform != "linux", reason="forks")]

MODEL = """\
import ctypes, multiprocessing, os, signal, subprocess, sys, threading, time
import torch
from torch import nn

def work():
    {trouble}

# forewarn: Net()(torch.randn(2, 3))
class Net(nn.Module):
    def forward(self, x):
        work()
        return x.view({size})
"""
# The test finds the child by this name, and lets it go on by making the file.
WAIT = "ctypes.CDLL(None).prctl(15, b'waiting')\n    while not os.path.exists('{go}'): time.sleep(0.01)"
SIZES = itertools.count(100)


def waiting_below(process):
    found = []
    for each in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [each] if each.name() == "waiting" and is_alive(each) else []
    return found


class Desk:
    def __init__(self, editor, folder):
        self.editor = editor
        self.file = folder / "model.py"
        self.wait = WAIT.format(go=folder / "go")
        self.server = psutil.Process(editor.process.pid)
        self.size = None
        editor.open(self.file, "")

    def save(self, trouble="pass"):
        self.size = next(SIZES)
        self.editor.edit(self.file, span(0, 0, 0, 10**6), MODEL.format(trouble=trouble, size=self.size))
        self.editor.save(self.file)

    async def says(self, words):
        await until(lambda: any(words in each.message for each in self.editor.diagnostics.get(self.file.as_uri(), ())))

    async def is_right(self):
        await self.says(str(self.size))
        await self.editor.shows(self.file, "shape-mismatch")

    async def recovers(self):
        self.save()
        await self.is_right()
        # The janitor, a parent, and the children that are ready for the next save.
        await until(lambda: len(self.family()) <= 4 and not self.waiting())

    def family(self):
        return list(filter(is_alive, self.server.children(recursive=True)))

    def waiting(self):
        return waiting_below(self.server)

    async def in_mid_check(self, before=""):
        self.save(before + self.wait)
        await until(self.waiting)
        return self.waiting()[0]

    def go_on(self):
        self.file.with_name("go").touch()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared():
    async with running() as editor:
        yield editor


@pytest_asyncio.fixture(loop_scope="module")
async def desk(shared, tmp_path):
    (tmp_path / ".git").mkdir()
    shared.configure(targets=[], timeout=600)
    yield Desk(shared, tmp_path)
    shared.reset()


async def ended(*processes):
    await until(lambda: not any(map(is_alive, processes)))


async def test_the_child_is_killed(desk):
    (await desk.in_mid_check()).kill()
    await desk.says("ended by a signal")
    await desk.recovers()


async def test_the_warm_parent_is_killed(desk):
    child = await desk.in_mid_check()
    parent = child.parent()
    orphans = parent.children()
    parent.kill()
    desk.go_on()
    await desk.is_right()
    await desk.recovers()
    await ended(*orphans)


@pytest.mark.parametrize(
    "trouble",
    [
        "print('x' * 10**7); os.write(1, b'x' * 10**7); os.write(2, b'x' * 10**7)",
        "assert sys.stdin.read() == '' and os.read(0, 1) == b''",
        "[threading.Thread(target=time.sleep, args=[999]).start() for _ in range(8)]",
        "multiprocessing.get_context('spawn').Process(target=time.sleep, args=[999]).start()",
        "subprocess.Popen(['sleep', '999'])",
    ],
    ids=["prints", "reads", "threads", "a worker", "a program"],
)
async def test_noisy_code_is_checked_as_any_other(desk, trouble):
    desk.save(trouble)
    await desk.is_right()
    await desk.recovers()


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("subprocess.Popen(['python', 'other.py'])", "a check never does"),
        ("os.fork()", "a check never does"),
        ("work()", "RecursionError"),
        ("sys.setrecursionlimit(10**9); list(map(lambda _: work(), [0]))", "crashed the interpreter"),
    ],
    ids=["subprocess", "fork", "recursion", "native recursion"],
)
async def test_wild_code_costs_one_line(desk, trouble, words):
    desk.save(trouble)
    await desk.says(words)
    assert len(desk.editor.diagnostics[desk.file.as_uri()]) == 1
    await desk.recovers()


async def test_deaf_code_ends_with_what_its_native_code_started(desk):
    deaf = "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); ctypes.CDLL(None).fork(); "
    await desk.in_mid_check(deaf)
    await until(lambda: len(desk.waiting()) == 2)
    both = desk.waiting()
    await desk.recovers()
    await ended(*both)


async def test_a_hundred_saves_at_once(desk):
    for _ in range(99):
        desk.save(desk.wait)
    await desk.recovers()


@pytest.mark.parametrize("renamed", [True, False])
async def test_a_file_goes_while_it_is_checked(desk, renamed):
    child, old = await desk.in_mid_check(), desk.file
    new = old.with_name("renamed.py")
    old.rename(new) if renamed else old.unlink()
    gone = types.FileEvent(old.as_uri(), types.FileChangeType.Deleted)
    desk.editor.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([gone]))
    if renamed:
        desk.editor.close(old)
        desk.file = new
        desk.editor.open(new, "")
    else:
        desk.go_on()
        await desk.is_right()
    await desk.recovers()
    await ended(child)
    assert not desk.editor.messages
    assert not (renamed and desk.editor.diagnostics.get(old.as_uri()))


async def test_files_go_while_the_command_checks_them(tmp_path):
    files = [tmp_path / "a.py", tmp_path / "b.py"]
    for file in files:
        file.write_text(MODEL.format(trouble=WAIT.format(go=tmp_path / "go"), size=7))
    (tmp_path / "pyproject.toml").write_text("[tool.forewarn]\ntargets = []\ntimeout = 600")
    words = [sys.executable, "-m", "forewarn_server", "check", "--jobs", "1", "."]
    with psutil.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as command:
        await until(lambda: waiting_below(command))
        family = command.children(recursive=True)
        files[0].unlink()
        files[1].rename(tmp_path / "c.py")
        (tmp_path / "go").touch()
        output = command.communicate()[0]
    assert command.returncode == 1
    assert "shape-mismatch" in output and "This file was not checked: No such file" in output
    await ended(*family)


async def test_a_buffer_past_a_limit_is_refused(desk):
    for trouble, words in [("1" + " and 1" * 50_000, "more than 1,000 deep"), ("#" * 6_000_000, "larger than 5 MB")]:
        desk.save(trouble)
        await desk.says(words)
    await desk.recovers()


async def test_the_interpreter_is_changed_upgraded_and_removed(desk, tmp_path):
    venv.create(environment := tmp_path / "env", symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text("\n".join(site.getsitepackages()))
    # A warm parent holds what was imported at its start, as it holds torch.
    (packages / "early.pth").write_text("import release")
    (packages / "release.py").write_text("NAME = 'old'")
    tell = "raise ValueError(sys.modules['release'].NAME + ' release')"
    await desk.recovers()
    usual = desk.family()

    desk.editor.configure(targets=[], python=str(environment))
    desk.save(tell)
    await desk.says("old release")
    [first] = set(desk.server.children()) - set(usual)

    (packages / "release.new").write_text("NAME = 'newer'")
    os.replace(packages / "release.new", packages / "release.py")
    desk.save(tell)
    await desk.says("newer release")
    await ended(first)

    (environment / "bin/python").unlink()
    desk.save()
    await until(lambda: desk.editor.messages)
    assert "There is no Python" in desk.editor.messages[0].message
    desk.editor.configure(targets=[])
    await desk.is_right()


async def test_the_server_is_killed(desk):
    """The last test, as it ends the shared server. An editor that is killed may take its servers along."""
    await desk.in_mid_check()
    family = desk.family()
    desk.editor.reset = lambda: None
    desk.server.kill()
    await ended(*family)
