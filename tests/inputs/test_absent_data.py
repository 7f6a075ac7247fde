"""A run goes on without its data: with the batch in a comment, or else with a guess that makes no error."""

import pytest

from forewarn.fixes import editing

SCRIPT = """
import glob, json
class Photos(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = {rows}
    def __len__(self):
        return len(self.rows)
    def __getitem__(self, index):
        return json.load(open(self.rows[index]))
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 4, 3, padding=1), nn.Linear(4 * 32 * 32, 5)
    def forward(self, x):
        return self.fc(self.conv(x).flatten(1))
loader = torch.utils.data.DataLoader(Photos(), 8)
model, criterion = Net().cuda(), nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters())
for step, (x, y) in enumerate(loader):{comment}
    optimizer.zero_grad()
    loss = criterion(model(x.cuda()), y.cuda())
    loss.backward()
    optimizer.step()
    {last}
torch.save(model.state_dict(), "net.pt")
"""
ABSENT = {"index": "json.load(open('labels.json'))", "items": "['a.json'] * 99", "folder": "glob.glob('photos/*')"}
PINNED = "  # forewarn: batch (torch.rand(8, 3, {0}, {0}), torch.randint(5, (8,)))"


def check(project, rows=ABSENT["index"], comment="", last="pass"):
    project.write("train.py", SCRIPT.format(rows=rows, comment=comment, last=last))
    return project.outcome("train.py", targets=[]).files[0]


@pytest.mark.parametrize("absent", ABSENT)
def test_a_guessed_batch_is_said_and_can_be_pinned(project, absent):
    report = check(project, ABSENT[absent])
    [run], [note] = report.runs, report.diagnostics
    assert (run.status, run.reached) == ("finished", ["forward", "loss", "backward", "step", "save"])
    assert run.guesses[0].startswith("the batch of `enumerate(loader)`, since `")
    assert note.message.endswith(": float32[2, 3, 32, 32], int64[2].")
    pinned = editing.apply(project.texts["train.py"], note.fixes[0].edits)
    after = project.outcome("train.py", {project.folder / "train.py": pinned}, targets=[]).files[0]
    assert (after.diagnostics, after.runs[0].status, after.runs[0].guesses) == ([], "finished", [])


@pytest.mark.parametrize("absent", ABSENT)
def test_a_pinned_batch_makes_errors(project, absent):
    report = check(project, ABSENT[absent], PINNED.format(64))
    assert [each.code for each in report.diagnostics if each.severity == "error"] == ["shape-mismatch"]


def test_a_guess_makes_no_error_and_hides_no_misspelt_name(project):
    report = check(project, last="model(x).view(8, 5)")
    assert {each.code for each in report.diagnostics} == {"not-checked"}
    assert report.runs[0].status == "stopped" and "shape '[8, 5]' is invalid" in report.runs[0].reason
    assert "model-error" in [each.code for each in check(project, last="loss.itme()").diagnostics]


def test_data_that_is_here_comes_before_the_comment(project):
    text = "for x in [torch.ones(2, 3)]:  # forewarn: batch torch.ones(2, 4)\n    nn.Linear(3, 1)(x)"
    assert project.check(text, targets=[]).runs[0].status == "finished"


def test_a_broken_comment_is_said(project):
    report = check(project, comment="  # forewarn: batch torch.rnd(3)")
    assert any("rnd" in each.message for each in report.diagnostics)
