"""What it takes to check a training step of a Llama of 70 billion parameters, under FSDP on 64 ranks."""

import sys
import tempfile
from pathlib import Path

import processes

MOST_MEGABYTES = 2000
_SCRIPT = """
import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

torch.distributed.init_process_group("nccl")
config = LlamaConfig(
    vocab_size=128256, hidden_size=8192, intermediate_size=28672, num_hidden_layers=80, num_attention_heads=64,
    num_key_value_heads=8, use_cache=False,
)
model = LlamaForCausalLM(config)
model.gradient_checkpointing_enable()
for unit in (*model.model.layers, model):
    fully_shard(unit, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    ids = torch.randint(128256, (1, 4096), device="cuda")
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pyproject.toml").write_text("[tool.forewarn]\ntargets = []\ntimeout = 300\n")
        (script := Path(folder, "train.py")).write_text(_SCRIPT)
        cost = processes.cost(
            *processes.FOREWARN, "run", "--ranks", "64", script, says="on 64 ranks ran to its end", pause=0.5
        )
    print(
        f"{cost.megabytes:.0f} MB (the limit is {MOST_MEGABYTES}), {cost.seconds:.0f} s for the first rank and the last"
    )
    return int(cost.megabytes >= MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
