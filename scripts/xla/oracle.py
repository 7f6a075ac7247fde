"""Asks real torch-xla, which needs a torch of its own, Linux on x86-64, and `micromamba` to set it up.

python scripts/xla/oracle.py measure    writes the table that the `xla` target ships
python scripts/xla/oracle.py compare    records its answers to the snippets, and tests Forewarn against them
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HOME = ROOT / ".tools" / "xla"
PYTHON = HOME / "bin" / "python"


def set_up() -> None:
    if not PYTHON.exists():
        packages = ["python=3.12", "pytorch-cpu=2.9.*", "numpy", "pip"]
        create = ["micromamba", "create", "-y", "-p", str(HOME), "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, *packages], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "torch-xla==2.9.0", "expecttest"], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["measure", "compare"])
    job = parser.parse_args().job
    set_up()
    paths = {"PYTHONPATH": f"{ROOT / 'analyzers'}:{ROOT / 'tests'}", "LD_LIBRARY_PATH": str(HOME / "lib")}
    subprocess.run([PYTHON, HERE / f"{job}.py"], env={**os.environ, **paths}, check=True)
    if job == "measure":
        return 0
    return subprocess.run([sys.executable, "-m", "pytest", "tests/targets/test_xla_oracle.py"], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
