"""Two ranks would wait for different collectives, or pass tensors of different sizes to one.

## Example

```python
# forewarn: run --ranks 2
torch.distributed.init_process_group("gloo")
total = torch.ones(1)
if torch.distributed.get_rank() == 0:
    torch.distributed.all_reduce(total)  # rank 1 never comes here
```

The first rank is run, the last, and up to three that the code names, as in `rank == 1`. Their collectives are
compared, group by group, with those inside DDP, FSDP, Lightning and accelerate. They are compared in order until a
loop is cut, and again after the last loop. Between these, a loop is reported that has one in each turn and is longer
on some rank, and so is a kind of collective that the other rank never calls.
"""

from forewarn.rules.common.spot import Finding, Spot
from forewarn_probe.protocol import Fault, UnmatchedCollective

CODE = "rank-mismatch"


def check(fault: Fault, spot: Spot) -> Finding | None:
    if not isinstance(found := fault.mismatch, UnmatchedCollective):
        return None
    other = f"calls {found.other_call}" if found.other_call else "never joins it"
    if found.turns:
        other = f"has left the loop after {found.turns[1]:,} of these {found.turns[0]:,} turns"
    message = f"rank {found.rank} waits here in {found.call}, but rank {found.other_rank} {other}"
    return spot.finding(
        CODE, message, hint="Every rank must call the same collectives, in one order, with equal sizes."
    )
