"""Random operations give the same results through the overlay as in a real folder, and leave the disk as it is."""

import json
import subprocess
import sys

import pytest

DRIVER = """
import errno, json, os, random, shutil, sys
from pathlib import Path
from forewarn_probe.guard import files, overlay, redirects

NAMES = ["a", "b", "old", "old/in", "old/in/deep", "old/1", "kept", "a/b", "a/1", "b/in", "to_old", "to_old/1", "tmp/a"]
OPERATIONS = {
    "write": lambda a, b: Path(a).write_text(b),
    "append": lambda a, b: (file := open(a, "a")).write(b) and file.close(),
    "create": lambda a, b: open(a, "x").close(),
    "read": lambda a, b: Path(a).read_text(),
    "mkdir": lambda a, b: os.mkdir(a),
    "makedirs": lambda a, b: os.makedirs(a, exist_ok=True),
    "remove": lambda a, b: os.remove(a),
    "rmdir": lambda a, b: os.rmdir(a),
    "rmtree": lambda a, b: shutil.rmtree(a),
    "rename": lambda a, b: os.rename(a, b),
    "replace": lambda a, b: os.replace(a, b),
    "symlink": lambda a, b: os.symlink(os.path.relpath(a, os.path.dirname(b) or "."), b),
    "copy": lambda a, b: shutil.copy2(a, b) and None,
    "list": lambda a, b: sorted((each.name, each.is_dir(follow_symlinks=False)) for each in os.scandir(a)),
    "look": lambda a, b: [os.path.isdir(a), os.path.isfile(a), os.path.islink(a), os.path.exists(a)],
    "readlink": lambda a, b: os.readlink(a),
    "truncate": lambda a, b: os.truncate(a, 1),
}

def lay_out(top):
    os.makedirs(top / "x/y/z/old/in"); os.chdir(top / "x/y/z")
    for name in ("kept", "old/1", "old/in/deep"):
        Path(name).write_text(name)
    os.symlink("old", "to_old"); os.mkdir("tmp")

def contents(path):
    if os.path.islink(path):
        return ["link", os.readlink(path)]
    if os.path.isdir(path):
        return {name: contents(os.path.join(path, name)) for name in sorted(os.listdir(path))}
    return Path(path).read_text()

def play(seed, top):
    chance, results = random.Random(seed), []
    for _ in range(40):
        name, a, b = chance.choice(list(OPERATIONS)), chance.choice(NAMES), chance.choice(NAMES)
        try:
            results.append([name, a, b, OPERATIONS[name](a, b)])
        except OSError as error:
            # Where two things are wrong with a call, systems differ in which they name.
            results.append([name, a, b, "fails" if name in ("rename", "replace", "rmtree") else type(error).__name__])
    return [*results, contents(str(top))]

base = Path(sys.argv[1]).resolve()
os.mkdir(base / "scratch"); files.confine_to(str(base / "scratch"))
import tempfile; tempfile.tempdir = str(base / "scratch")
redirects.install()
for seed in range(int(sys.argv[2])):
    lay_out(top := base / f"real{seed}")
    real = play(seed, top)
    lay_out(top := base / f"overlaid{seed}")
    before, overlay.current = contents(str(top)), overlay.Overlay()
    seen, overlay.current = play(seed, top), None
    print(json.dumps([[*real, before], [*seen, contents(str(top))]]))
"""
SEEDS = 150


@pytest.mark.posix("links")
def test_the_overlay_behaves_as_a_disk(tmp_path):
    done = subprocess.run([sys.executable, "-c", DRIVER, tmp_path, str(SEEDS)], capture_output=True, text=True)
    games = list(map(json.loads, done.stdout.splitlines()))
    assert len(games) == SEEDS, done.stderr
    for real, seen in games:
        assert seen == real
