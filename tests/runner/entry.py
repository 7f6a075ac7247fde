"""A probe that executes the plan's source, with `say` to answer, in place of checking it."""

from pathlib import Path

state = {"warm": False, "inherited": [], "memo": b""}


def load():
    from forewarn_probe.process.child import Work
    from forewarn_probe.protocol import Working

    def run(plan, emit):
        exec(plan.sources[plan.path], {"say": lambda text: emit(Working(str(text))), "state": state})

    return Work(run, lambda: state.update(warm=True), lambda: state["memo"], state["inherited"].append)


path = Path(__file__).parents[2] / "analyzers/forewarn_probe/main.py"
main = {"__name__": "main", "__file__": str(path)}
exec(path.read_text(), main)
main["serve"](load)
