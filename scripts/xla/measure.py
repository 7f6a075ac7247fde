"""Writes the table. Runs torch's own op samples on the CPU, and replays on XLA each op that the dispatcher sees."""

import json
import multiprocessing
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import device
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from forewarn_probe.engine.hollow.operators import operator_of
from forewarn_probe.targets.xla import arguments

TABLE = Path(arguments.__file__).with_name("table.json")
SAMPLES_AN_OP = 24
REPLAYS_AN_OP = 40


class Replay(TorchDispatchMode):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self.pipe = pipe
        self.tries: Counter[object] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor)]
        # Empty tensors and single numbers take short cuts.
        usual = all(each.numel() and each.layout == torch.strided for each in tensors)
        usual = usual and (not tensors or any(each.dim() for each in tensors))
        key = func, tensors[0].dtype if tensors else None
        if usual and self.tries[key] < REPLAYS_AN_OP:
            self.tries[key] += 1
            self.replay(func, args, kwargs)
        return func(*args, **kwargs)

    def replay(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        op = operator_of(func)
        given = op.bind(args, kwargs)
        if arguments.masks(op, given):
            return
        if "device" in op.slots and not (args and isinstance(args[0], torch.Tensor)):
            kwargs = {**kwargs, "device": device.DEVICE}
        try:
            moved, named = tree_map(to_device, (args, kwargs))
            device.forget()
            with outside_dispatch():
                func(*moved, **named)
        except Exception:
            return
        fallen = device.fallbacks()
        verdict = "falls_back" if fallen - {device.READ} else "reads" if fallen else "lowered"
        if reason := arguments.refused(op, given):
            if verdict != "falls_back":
                print(f"{op.id} is lowered, though {reason}", flush=True)
        else:
            self.pipe.send((op.id, verdict))


def outside_dispatch() -> Any:
    """A mode's handler runs below autograd and functionalization, and XLA needs both."""
    return torch._C._ForceDispatchKeyGuard(*KEYS)


KEYS = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


def to_device(value: Any) -> Any:
    if isinstance(value, torch.device):
        return device.DEVICE
    with outside_dispatch():
        return value.detach().clone().to(device.DEVICE) if isinstance(value, torch.Tensor) else value


def run_samples(start: int, pipe: Connection) -> None:
    replay = Replay(pipe)
    for index, info in list(enumerate(op_db))[start:]:
        supported = info.supported_dtypes("cpu")
        dtypes = [each for each in (torch.float32, torch.int64) if each in supported] or sorted(supported, key=str)[:1]
        pipe.send(index)
        for dtype in dtypes:
            with suppress(Exception):
                for sample in islice(info.sample_inputs("cpu", dtype), SAMPLES_AN_OP):
                    for variant in filter(None, (info.op, info.inplace_variant)):
                        with suppress(Exception), replay:
                            variant(sample.input, *sample.args, **sample.kwargs)
    with replay:
        run_unsampled()


def run_unsampled() -> None:
    """Ops that models use, for which torch has no sample."""
    x, aten = torch.rand(2, 4, 4), torch.ops.aten
    for window in ("bartlett", "blackman", "hamming", "hann", "kaiser"):
        getattr(torch, f"{window}_window")(8)
        getattr(torch, f"{window}_window")(8, periodic=False)
    torch.fft.fftfreq(8)
    torch.fft.rfftfreq(8)
    torch.range(0, 4)
    torch.rand_like(x)
    torch.conv_tbc(x, x, x[0, 0])
    torch.native_channel_shuffle(x, 2)
    aten._is_all_true(x > 0)
    aten._is_any_true(x > 0)
    aten._unsafe_index(x, [torch.tensor([1, 0])])
    aten.unsafe_split_with_sizes(x, [1, 1])
    x.is_same_size(x)


def replayed() -> dict[str, Counter[str]]:
    """A few samples end the process, so a child runs them, and the next child goes on from there."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    reached = -1
    while reached + 1 < len(op_db):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=run_samples, args=(reached + 1, theirs))
        child.start()
        theirs.close()
        with suppress(EOFError):
            while True:
                if isinstance(news := ours.recv(), int):
                    reached = news
                else:
                    seen[news[0]][news[1]] += 1
        child.join()
        if child.exitcode:
            print(f"A sample of {op_db[reached].name} ended the process")
    return seen


def by_kernels() -> Iterator[tuple[str, str]]:
    """For ops with no sample: those with a kernel of XLA's own, and those that nothing could run but the fallback."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    composites = ("CompositeImplicitAutograd", "CompositeExplicitAutograd")
    for name in torch._C._dispatch_get_all_op_names():
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if not name.startswith("aten::") or "backward" in name:
            continue
        op = operator_of(getattr(getattr(torch.ops.aten, packet), overload or "default"))
        if has(name, "XLA"):
            yield name, "lowered"
        elif has(name, "CPU") and not (op.writes or op.views or any(has(name, key) for key in composites)):
            yield name, "falls_back"


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    samples = replayed()
    verdicts = dict(by_kernels())
    for name, seen in samples.items():
        verdicts[name] = next(iter(seen)) if len(seen) == 1 else "varies"
        if len(seen) > 1:
            print(f"{name} needs a rule for its arguments: {dict(seen)}")
    ops = {name.removeprefix("aten::"): verdicts[name] for name in sorted(verdicts)}
    TABLE.write_text(json.dumps({"version": device.VERSION, "ops": ops}, indent=0) + "\n")
    print(f"{len(ops)} ops, {len(samples)} of them replayed: {dict(Counter(ops.values()))}")


if __name__ == "__main__":
    main()
