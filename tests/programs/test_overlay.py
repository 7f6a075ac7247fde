"""A script's files behave as on a real disk, and the real one stays as it is."""

import socket
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from forewarn_probe.guard import landlock

PROGRAMS = {
    "folders": """
        os.makedirs("out/a/b"); os.makedirs("out/a", exist_ok=True); Path("out/c").mkdir()
        assert sorted(os.listdir("out")) == ["a", "c"] and Path("out/a/b").is_dir()
        assert sorted(os.listdir(".")) == [".git", "kept", "old", "out", "train.py"]
        os.rmdir("out/c")
        assert [folder for folder, _, _ in os.walk("out")] == ["out", "out/a", "out/a/b"]
    """,
    "a log": """
        import logging
        logging.getLogger("own").addHandler(handler := logging.FileHandler("log.txt"))
        logging.getLogger("own").error("é")
        logging.getLogger("own").removeHandler(handler); handler.close()
        with open("kept", "a") as file:
            file.write("!")
            assert file.name == "kept"
        assert Path("log.txt").stat().st_size > 1 and open("kept").read() == "precious!"
    """,
    "deleting": """
        shutil.rmtree("old"); os.remove("kept")
        assert not os.path.exists("old/1.txt") and not Path("kept").exists() and glob.glob("old/*") == []
        os.mkdir("old")
        assert os.listdir("old") == []
        shutil.rmtree("absent", ignore_errors=True)
    """,
    "moving": """
        os.rename("old", "new"); shutil.copy2("kept", "new/2.txt"); shutil.move("kept", "new")
        assert sorted(map(str, Path("new").glob("*"))) == ["new/1.txt", "new/2.txt", "new/kept"]
        assert not os.path.exists("old") and not os.path.exists("kept")
        shutil.copytree("new", "newer")
        assert open("newer/kept").read() == "precious"
    """,
    "a working folder of its own": """
        home = os.getcwd()
        os.mkdir("out"); os.chdir("out"); Path("x").write_text("1")
        assert os.getcwd() == os.path.join(home, "out") and open("../kept").read() == "precious"
        os.chdir(home)
        assert open("out/x").read() == "1"
    """,
    "checkpoints": """
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}, "last.tmp")
        os.replace("last.tmp", "last.pt"); shutil.copyfile("last.pt", "best.pt"); os.symlink("best.pt", "link.pt")
        saved = torch.load("link.pt")
        model.load_state_dict(saved["model"]); optimizer.load_state_dict(saved["optimizer"])
        assert saved["epoch"] == 3
    """,
    "arrays and databases": """
        import sqlite3
        np.save("a.npy", np.arange(3)); np.savez("b.npz", b=np.ones(2))
        assert np.load("a.npy").sum() + np.load("b.npz")["b"].sum() == 5
        with sqlite3.connect("runs.db") as database:
            database.execute("create table runs (loss)")
        assert os.path.getsize("runs.db")
    """,
    "a folder that is there": "os.mkdir('old')",
    "a folder that is not there": "open('absent/log.txt', 'w')",
    "a file that is gone": "os.remove('kept')\nos.remove('kept')",
}
IMPORTS = "import glob, shutil\nfrom pathlib import Path\nstep()\n"


@pytest.mark.posix("links")
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_script_sees_its_own_changes(script, name):
    script.project.write("kept", "precious")
    script.project.write("old/1.txt", "1")
    report = script.check(IMPORTS + textwrap.dedent(PROGRAMS[name]))
    assert [each.range.start.line for each in report.diagnostics] == script.fails_at()


def test_a_write_outside_the_project_goes_nowhere(script, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    report = script.check(f"open({str(elsewhere / 'log')!r}, 'w').write('x')\nstep()")
    assert report.runs[0].status == "finished"
    assert list(elsewhere.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's kernel refuses sockets")
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_native_code_cannot_reach_a_server(script, kind):
    with socket.socket(socket.AF_INET, kind) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        if kind == socket.SOCK_STREAM:
            server.listen()
        report = script.check(f"""
            import ctypes, struct
            step()
            libc = ctypes.CDLL(None, use_errno=True)
            address = struct.pack("=H", 2) + struct.pack("!H4B8x", {server.getsockname()[1]}, 127, 0, 0, 1)
            line = libc.socket(2, {int(kind)}, 0)
            if line < 0 or libc.connect(line, address, 16) < 0:
                raise RuntimeError(os.strerror(ctypes.get_errno()))
            libc.send(line, b"hello", 5, 0)
        """)
        with pytest.raises(BlockingIOError):
            server.accept() if kind == socket.SOCK_STREAM else server.recv(5)
    assert report.runs[0].reason == "it would open a network connection, which a check never does"


@pytest.mark.skipif(landlock.version() < 2, reason="the kernel has no Landlock")
def test_native_code_cannot_delete_data_in_shared_memory(script):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as staged:
        Path(staged, "rows").write_text("precious")
        report = script.check(f"import pyarrow.fs\nstep()\npyarrow.fs.LocalFileSystem().delete_dir({staged!r})")
        assert Path(staged, "rows").read_text() == "precious"
    assert report.runs[0].status == "stopped"


@pytest.mark.posix("links")
def test_a_link_or_a_move_copies_no_data(script):
    (script.project.folder / "data").mkdir()
    with open(script.project.folder / "data/big", "wb") as file:
        file.truncate(40 << 20)  # Too large to be read, and so to be copied.
    text = "os.symlink('data', 'link'); os.link('link/big', 'hard'); os.rename('data', 'moved')\nstep()\n"
    report = script.check(text + "assert os.path.getsize('moved/big') == os.path.getsize('hard') == 40 << 20")
    assert (report.diagnostics, report.runs[0].status) == ([], "finished")


def test_without_a_barrier_unknown_native_packages_are_absent(project):
    text = "from forewarn_probe.guard import native\nnative.keep_out_the_unknown()\nimport {}\nnn.Linear(1, 1)(torch.ones(1))"
    for package, reason in [
        ("libcst.native", "`libcst` has native code"),
        ("pyarrow", "`pyarrow` has"),
        ("sqlite3", ""),
    ]:
        project.write("train.py", text.format(package))
        [run] = project.outcome("train.py", targets=[]).files[0].runs
        assert run.reason.startswith(reason) if reason else run.status == "finished"
