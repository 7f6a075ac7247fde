"""What a loop piles up in an object is short after a cut. An error that comes of that is no fault of the code."""

import textwrap

import pytest

from expectations import PRELUDE

PARTS = """
class Buffer:
    def __init__(self):
        self.rows = []
    def push(self, row):
        self.rows.append(row)
    def sample(self):
        return torch.stack(self.rows[-3:])

class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(4, 2), nn.BatchNorm1d(2)
        self.rows, self.buffer, self.table, self.count = [], Buffer(), torch.zeros(8, 4), 0
    def forward(self, x):
        return self.norm(self.fc(x))
    def act(self, x):
        return self.fc(x)
    def put(self, row):
        self.rows.append(row)
    def save_row(self, row):
        self.rows.append(row)
    def keep(self, row):
        self.table[self.count] = row
        self.count += 1
    def learn(self):
        self.replay().sum().backward()
    def replay(self):
        return self(torch.tensor([row.tolist() for row in self.rows]))
    def learn_from_table(self):
        return self(self.table[: self.count])
    def learn_from_buffer(self):
        return self(self.buffer.sample())
    def learn_from(self, buffer):
        return self(buffer.sample())

policy, buffer = Policy(), Buffer()
"""
# How each turn stores its row, and what then reads them all.
USES = [
    ("policy.put(row)", "policy.learn()"),
    ("policy.save_row(row)", "policy.learn()"),
    ("policy.rows.append(row)", "policy.learn()"),
    ("policy.rows.append(row)", "policy(torch.stack(policy.rows))"),
    ("policy.keep(row)", "policy.learn_from_table()"),
    ("policy.buffer.push(row)", "policy.learn_from_buffer()"),
    ("policy.buffer.push(row)", "policy(policy.buffer.sample())"),
    ("buffer.push(row)", "policy(buffer.sample())"),
    ("buffer.push(row)", "policy.learn_from(buffer)"),
]
LOOP = """
for turn in range(4):
    row = {source}
    policy.act(torch.rand(4))
    {store}
{read}
"""


def errors(project, text):
    project.write("model.py", text)
    return [each.code for each in project.outcome(targets=[]).files[0].diagnostics if each.severity == "error"]


@pytest.mark.parametrize("source", ["torch.rand(4)", "__import__('absent_simulator').observe()"])
@pytest.mark.parametrize("store, read", USES)
def test_a_short_pile_is_no_error(project, source, store, read):
    exec(PRELUDE + PARTS + LOOP.format(source="torch.rand(4)", store=store, read=read), {})
    assert errors(project, PARTS + LOOP.format(source=source, store=store, read=read)) == []


@pytest.mark.parametrize(
    "script",
    [
        "policy.put(torch.rand(5))\npolicy.put(torch.rand(5))\npolicy.learn()",
        LOOP.format(source="torch.rand(4)", store="policy.put(row)", read="policy.act(torch.rand(5))"),
        LOOP.format(source="torch.rand(4)", store="policy.put(row)", read="policy(torch.rand(3, 5))"),
    ],
)
def test_a_fault_that_no_pile_explains_is_reported(project, script):
    assert errors(project, PARTS + textwrap.dedent(script)) == ["shape-mismatch"]
