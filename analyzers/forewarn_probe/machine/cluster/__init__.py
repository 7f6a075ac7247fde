"""One rank of a cluster: its launcher's variables, its process groups, and its collectives."""

import torch.distributed as dist

from forewarn_probe.machine.cluster import collectives, groups, launcher, parallelism


def install() -> None:
    launcher.install()
    for part in (collectives, groups, parallelism) if dist.is_available() else ():
        part.install()
