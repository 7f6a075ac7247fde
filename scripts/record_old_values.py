"""Records what old calls gave, for the tests of their fixes. Run it with torch 1.4 and with torch 1.8:

path/to/old/python scripts/record_old_values.py
"""

import json
import runpy
import warnings
from pathlib import Path

import torch

FOLDER = Path(__file__).parent.parent / "tests" / "deprecations"


def main():
    warnings.simplefilter("ignore")
    old_calls = runpy.run_path(str(FOLDER / "old_calls.py"))
    values = {}
    for code in old_calls["CALLS"]:
        try:
            values[code] = old_calls["result_of"](old_calls["program"](code))
        except (AttributeError, TypeError, ImportError) as error:
            print(f"not in this torch: {code} ({error})")
    version = ".".join(torch.__version__.split(".")[:2])
    lines = ",\n".join(f" {json.dumps(code)}: {json.dumps(value)}" for code, value in values.items())
    (FOLDER / f"torch-{version}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
