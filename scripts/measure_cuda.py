"""On a machine with a GPU, print what real CUDA does with each snippet: `python scripts/measure_cuda.py > FILE`.

`tests/machine/cuda_answers.json` is such a file.
"""

import json
import os
import runpy
from pathlib import Path

import torch
import torch.distributed as dist

TESTS = runpy.run_path(str(Path(__file__).parents[1] / "tests/machine/cuda_snippets.py"))


def answer(snippet: str) -> str | None:
    """Return the error that it raises."""
    variables = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    exec(TESTS["SET_UP"], variables)
    try:
        exec(snippet, variables)
        torch.cuda.synchronize()
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error) else ''}"[:200]
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
    return None


if __name__ == "__main__":
    os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # NCCL and gloo print.
    answers = {each: answer(each) for each in TESTS["SNIPPETS"]}
    json.dump({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "answers": answers}, report, indent=1)
    report.close()
