"""What a cut loop has written is short too, and reading it back makes no error."""

import pytest

PROGRAMS = {
    "a log": """
        with open("log.txt", "w") as log:
            for turn in range(3000):
                print(step().item(), file=log)
        open("log.txt").readlines()[2999]
    """,
    "a listing": """
        for turn in range(3000):
            step()
            if turn % 300 == 0:
                torch.save(model.state_dict(), f"{turn}.pt")
        sorted(os.listdir())[9]
    """,
    "the file of a turn that was skipped": """
        for turn in range(3001):
            step()
            if turn % 100 == 0:
                torch.save(model.state_dict(), f"{turn}.pt")
                if turn >= 300:
                    os.remove(f"{turn - 300}.pt")
        model.load_state_dict(torch.load("2900.pt"))
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_makes_no_error(script, name):
    assert script.errors(script.check(PROGRAMS[name])) == script.fails_at() == []


def test_early_stopping_gets_its_turn(script):
    report = script.check("""
        best, bad = 0.0, 0
        for epoch in range(2000):
            if step().item() < best:
                bad = 0
            else:
                bad += 1
            if bad >= 700:
                model.load_state_dict(best_state)  # !
                break
    """)
    assert script.errors(report) == script.fails_at() == script.marked()
