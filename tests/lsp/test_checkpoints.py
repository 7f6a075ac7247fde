"""A save compares the model with what the checkpoint holds now."""

from pathlib import Path

import torch

from lsp.client import running

SCRIPT = "import torch\nnet = torch.nn.Linear(4, 2)\nnet.load_state_dict(torch.load('net.pt'))\n"


async def test_a_checkpoint_that_changes_on_disk_is_read_again(tmp_path: Path) -> None:
    script, weights = tmp_path / "serve.py", tmp_path / "net.pt"
    torch.save(torch.nn.Linear(4, 3).state_dict(), weights)
    async with running() as editor:
        editor.open(script, SCRIPT)
        await editor.shows(script, "checkpoint-mismatch")
        torch.save(torch.nn.Linear(4, 2).state_dict(), weights)
        editor.save(script)
        await editor.shows(script)
