"""One rank of a cluster: its launcher's variables, its process groups, and its collectives."""

import torch.distributed as dist

from forewarn_probe.machine.cluster import checkpoints, collectives, groups, launcher, parallelism


def install() -> None:
    launcher.install()
    for part in (collectives, groups, parallelism, checkpoints) if dist.is_available() else ():
        part.install()
