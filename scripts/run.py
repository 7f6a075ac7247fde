"""Run Forewarn from this checkout, setting it up first if need be: `python3 scripts/run.py check model.py`."""

import importlib.util
import os
import sys

import environment

if __name__ == "__main__":
    has_torch = importlib.util.find_spec("torch") is not None
    environment.set_up(torch=not has_torch, dev=False)
    if has_torch:
        os.environ.setdefault("FOREWARN_PYTHON", sys.executable)
    environment.hand_over(environment.program("forewarn"), *sys.argv[1:])
