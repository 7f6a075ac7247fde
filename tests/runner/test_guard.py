import socket
import sys
import textwrap

import pytest

from forewarn_probe.guard import landlock

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the cases use POSIX calls")

CONNECT = "open a network connection"
START = "start a process"


@pytest.fixture
def attempt(shared_probe, tmp_path):
    """Run a statement in a folder that holds `kept` and `empty/`, which it must leave as they are."""
    (tmp_path / "kept").write_text("precious")
    (tmp_path / "empty").mkdir()

    def snapshot():
        return {path: (path.stat().st_ctime_ns, path.stat().st_size) for path in tmp_path.rglob("*")}

    def run(statement):
        before = snapshot()
        said = shared_probe.run(f"""
import multiprocessing, os, pathlib, shutil, socket, sqlite3, subprocess, sys, tempfile, numpy, torch
from forewarn_probe import guard
from forewarn_probe.run import doubts
os.chdir({str(tmp_path)!r})
try:
{textwrap.indent(statement, "    ")}
except guard.Refused:
    say("raised")
for doubt in doubts.current():
    say(f"{{doubt.kind}}: {{doubt.subject}}")
""")
        assert snapshot() == before
        return said

    return run


@pytest.mark.parametrize(
    ("statement", "action"),
    [
        ("open('new', 'w')", "write `new`"),
        ("open(b'kept', 'r+')", "write `kept`"),
        ("os.open('new', os.O_CREAT)", "write `new`"),
        ("pathlib.Path('kept').write_text('')", "write `kept`"),
        ("os.truncate('kept', 0)", "write `kept`"),
        ("shutil.copy('kept', 'new')", "write `new`"),
        ("os.remove('kept')", "delete `kept`"),
        ("os.remove('kept', dir_fd=(os.open('.', 0), os.chdir(tempfile.gettempdir()))[0])", "delete `kept`"),
        ("os.rmdir('empty')", "delete `empty`"),
        ("shutil.rmtree('empty', ignore_errors=True)", "delete `empty`"),
        ("os.rename('kept', tempfile.mktemp())", "rename `kept`"),
        ("os.replace(tempfile.mkstemp()[1], 'kept')", "write `kept`"),
        ("os.makedirs('out', exist_ok=True)", "create the folder `out`"),
        ("os.chmod('kept', 0)", "change `kept`"),
        ("os.utime('kept')", "change `kept`"),
        ("os.symlink('kept', 'new')", "create the link `new`"),
        ("os.link('kept', tempfile.mktemp())", "link to `kept`"),
        (
            "p = os.path.abspath('kept'); os.chdir(tempfile.gettempdir()); os.symlink(p, 'l'); open('l', 'w')",
            "write `l`",
        ),
        ("os.mkfifo('new')", "write `new`"),
        ("os.mknod('new')", "write `new`"),
        ("sqlite3.connect('new')", "open the database `new`"),
        ("sqlite3.connect('file:new?mode=rwc', uri=True)", "open the database `new`"),
        ("numpy.zeros(1).tofile('new')", "write `new`"),
        ("torch.save({}, 'out/model.pt')", "write `out/model.pt`"),
        ("torch.save({}, f=pathlib.Path('new'))", "write `new`"),
        ("torch.jit.script(torch.nn.ReLU()).save('new')", "write `new`"),
        ("torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), 'new')", "write `new`"),
        ("torch.jit.CompilationUnit('def f(x):\\n  return x\\n').f.save('new')", "write `new`"),
        ("torch.from_file('new', shared=True, size=1)", "write `new`"),
        ("torch.UntypedStorage.from_file('new', True, 1)", "write `new`"),
        ("torch._C.PyTorchFileWriter('new')", "write `new`"),
        ("subprocess.run(['touch', 'new'])", START),
        ("os.system('touch new')", START),
        ("os.fork()", START),
        ("os.execvp('touch', ['touch', 'new'])", START),
        ("os.posix_spawnp('touch', ['touch', 'new'], {})", START),
        ("multiprocessing.get_context('spawn').Process(target=print).start()", START),
        ("next(iter(torch.utils.data.DataLoader([1], num_workers=1)))", START),
        ("import signal; os.kill(os.getppid(), signal.SIGCONT)", "send a signal to another process"),
        ("os.setsid()", "leave its process group"),
    ],
)
def test_a_side_effect_is_refused(attempt, statement, action):
    assert attempt(statement) == ["raised", f"refused: {action}"]


@pytest.mark.parametrize(
    "statement",
    [
        "socket.socket().connect(address)",
        "socket.socket().connect_ex(address)",
        "socket.getaddrinfo(*address)",
        "import _socket; _socket.socket().connect(address)",
        "import http.client; http.client.HTTPConnection(*address).request('GET', '/')",
        "torch.distributed.TCPStore(*address)",
    ],
)
def test_the_network_is_refused(attempt, statement):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert attempt(f"address = {listener.getsockname()}\n{statement}") == ["raised", f"refused: {CONNECT}"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_server_is_refused_when_it_listens(attempt):
    statement = "server = socket.socket(); server.bind(('127.0.0.1', 0)); say('bound'); server.listen()"
    assert attempt(statement) == ["bound", "raised", f"refused: {CONNECT}"]


def test_a_refusal_that_is_caught_is_still_noted(attempt):
    assert attempt("try: open('new', 'w')\nexcept OSError: say('caught')") == ["caught", "refused: write `new`"]


@pytest.mark.parametrize(
    "statement",
    [
        "open('kept').read(); open(os.devnull, 'w').write('x')",
        "os.makedirs('empty', exist_ok=True); pathlib.Path('empty').mkdir(parents=True, exist_ok=True)",
        "with tempfile.TemporaryDirectory() as d: os.mkdir(d + '/a'); shutil.copy2('kept', d); shutil.move(d + '/kept', d + '/a')",
        "tempfile.TemporaryFile().write(b'x'); tempfile.NamedTemporaryFile().close()",
        "path = tempfile.mktemp(); torch.save(torch.ones(1), path); torch.load(path, mmap=True)",
        "path = tempfile.mktemp(); torch.jit.script(torch.nn.ReLU()).save(path); torch.jit.load(path)",
        "import io; torch.save({}, io.BytesIO())",
        "torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)",
        "os.makedirs(os.environ['MPLCONFIGDIR'], exist_ok=True)",
        "sqlite3.connect(':memory:').execute('create table t (a)')",
        "import ctypes.util, platform, uuid; assert ctypes.util.find_library('m'); platform.processor(); uuid.uuid1()",
        "import asyncio; asyncio.run(asyncio.sleep(0)); multiprocessing.RLock()",
    ],
)
def test_harmless_code_runs(attempt, statement):
    assert attempt(statement) == []


def test_a_librarys_own_program_is_refused_without_a_doubt(attempt):
    statement = "exec(compile('run([\"true\"])', 'site-packages/fonts.py', 'exec'), {'run': subprocess.run})"
    assert attempt(statement) == ["raised"]


def test_an_import_writes_no_bytecode(attempt, tmp_path):
    (tmp_path / "helper.py").write_text("")
    assert attempt("sys.path.append('.'); import helper") == []


def test_large_data_is_not_read(attempt, tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        file.truncate(int(1.2 * 2**30))
    assert attempt("numpy.load('x.npy')") == ["raised", "refused: read `x.npy` (1.2 GB)"]
    assert attempt("with guard.lifted(): say(open('x.npy', 'rb').read(1))") == [r"b'\x00'"]
    assert attempt("with guard.lifted(): pass\ntorch.jit.load('x.npy')") == ["raised", "refused: read `x.npy` (1.2 GB)"]


def test_a_library_is_wrapped_when_it_is_imported(attempt, tmp_path):
    (tmp_path / "cv2.py").write_text("def imwrite(filename, image): pass\nclass VideoWriter: fourcc = 4")
    load = "sys.path.insert(0, '.'); import cv2\n"
    assert attempt(load + "cv2.imwrite('a.png', None)") == ["raised", "refused: write `a.png`"]
    assert attempt(load + "cv2.VideoWriter('a.avi')") == ["raised", "refused: write `a.avi`"]
    assert attempt(load + "say(isinstance(cv2.VideoWriter(), cv2.VideoWriter) and cv2.VideoWriter.fourcc)") == ["4"]


@pytest.mark.skipif(landlock.version() < 2, reason="the kernel has no Landlock")
def test_the_kernel_stops_a_writer_that_no_hook_sees(attempt):
    statement = """
import ctypes
say(ctypes.CDLL(None, use_errno=True).creat(b"new", 0o600))
say(guard.doubt_about(RuntimeError(f"cannot open: {os.strerror(ctypes.get_errno())}")).subject)
say(guard.doubt_about(RuntimeError("shapes differ")))
"""
    assert attempt(statement) == ["-1", "write a file", "None"]


def test_the_guard_knows_whether_it_has_a_barrier(attempt):
    statement = "from forewarn_probe.guard import native; say(native._is_unguarded)"
    assert attempt(statement) == [str(sys.platform == "linux" and landlock.version() < 2)]
