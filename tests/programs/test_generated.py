"""Small training programs are put together at random, with or without a fault, and real torch judges each verdict."""

import textwrap

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

LOOPS = [
    "for epoch in range(2):\n    for x, y in loader:\n        done += 1\n{2}",
    "for done, (x, y) in enumerate(loader, 1):\n{1}",
    "while done < 150:\n    for x, y in loader:\n        done += 1\n{2}\n        if done >= 150:\n            break",
    "for done in range(1, 140):\n    x, y = data[8 * done % 800 :][0][:8], data[8 * done % 800 :][1][:8]\n{1}",
]
# Each is a sound statement and a twin of it, which may or may not fail.
EACH_TURN = [
    ("losses.append(step(x, y).item())", "losses.append(step(x, y).items())"),
    ("losses.append(step(x.view(len(x), -1), y).item())", "losses.append(step(x.view(8, -1), y).item())"),
    (
        "losses.append(step(x, y.view(-1)).item())",
        "losses.append(step(x.squeeze(), y[-1:] if done > 90 else y).item())",
    ),
]
NOW_AND_THEN = [
    ("model.eval(); model(x); model.train()", "model.eval(); model(x.t()); model.train()"),
    ("torch.save(model.state_dict(), f'{done}.pt')", "torch.save(model.statedict(), f'{done}.pt')"),
    ("print(sum(losses[-10:]) / 10)", "print(sum(loses[-10:]) / 10)"),
]
TESTS = ["done % {} == 0", "done == {}", "done > {} and done % 7 == 0", "(done + 1) % {} == 0"]
ENDS = [
    ("assert len(losses) == done", "assert len(losses) == done + 1"),
    (
        "torch.save(model.state_dict(), 'a.pt'); model.load_state_dict(torch.load('a.pt'))",
        "torch.save([model.state_dict()], 'a.pt'); model.load_state_dict(torch.load('a.pt'))",
    ),
    (
        "(torch.cat([model(x) for x, _ in loader]).argmax(1) == data.tensors[1]).sum()",
        "(torch.cat([model(x) for x, _ in loader]).argmax(0) == data.tensors[1]).sum()",
    ),
]


@settings(max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    loop=st.sampled_from(LOOPS),
    parts=st.tuples(*map(st.sampled_from, (EACH_TURN, NOW_AND_THEN, ENDS))),
    test=st.builds(str.format, st.sampled_from(TESTS), st.integers(20, 300)),
    broken=st.sampled_from([None, 0, 1, 2]),
    rows=st.integers(810, 900),
    in_a_function=st.booleans(),
)
def test_the_verdict_is_that_of_a_real_run(script, loop, parts, test, broken, rows, in_a_function):
    each_turn, now_and_then, end = (twins[at == broken] for at, twins in enumerate(parts))
    turn = f"{each_turn}\nif {test}:\n    {now_and_then}"
    body = "done, losses = 0, []\n" + loop.format(*(textwrap.indent(turn, "    " * n) for n in range(3))) + f"\n{end}\n"
    if in_a_function:
        body = f"def main():\n{textwrap.indent(body, '    ')}\nif __name__ == '__main__':\n    main()\n"
    report, failing = script.check(body, rows), script.fails_at()
    assert script.errors(report) == failing
    assert report.runs[0].status == ("failed" if failing else "finished")
