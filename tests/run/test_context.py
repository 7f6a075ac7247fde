import json
import subprocess
import sys

import pytest

# Each plan is run in a fresh fork, and then all in turn in one process.
DRIVER = """
import json, os, sys
from forewarn_probe import check
from forewarn_probe.protocol import Candidate, Plan, encode

path = sys.argv[1]
check.install()
def run(text):
    said = []
    plan = Plan(path, {path: text}, candidates=[Candidate("Net", 2)], targets=[], layers=True, shape_hints=True)
    check.run(plan, lambda message: said.append(encode(message).decode()))
    os.write(1, json.dumps(said).encode() + b"\\n")

texts = json.load(sys.stdin)
for text in texts:
    if (child := os.fork()) == 0:
        run(text)
        os._exit(0)
    os.waitpid(child, 0)
for text in texts:
    run(text)
"""
PROGRAM = """import os, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear({width}, 1)
    def forward(self, x):
        return self.fc(x) + torch.ones(1{device})
assert "SEEN" not in os.environ
os.environ["SEEN"] = "1"
net = Net().cuda()
for _ in range(500):
    (net(torch.ones(3, 4).cuda()) - torch.ones(3).cuda()).pow(2).mean().backward()
"""


@pytest.mark.posix("fork")
def test_a_child_that_is_reset_says_what_a_fresh_one_says(tmp_path):
    texts = [
        PROGRAM.format(width=width, device=device)
        for width, device in [(4, ""), (5, ""), (4, ", device='cuda'"), (4, "")]
    ]
    (path := tmp_path / "train.py").write_text("")
    done = subprocess.run([sys.executable, "-c", DRIVER, path], input=json.dumps(texts), capture_output=True, text=True)
    said = done.stdout.splitlines()
    assert len(said) == 8, done.stderr
    assert len(set(said[:4])) == 3
    assert said[4:] == said[:4]
