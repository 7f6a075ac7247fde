"""Each watches the same run for one kind of fact."""

from __future__ import annotations

import functools

from forewarn_probe.engine import calls, observer
from forewarn_probe.engine.observer import Observer
from forewarn_probe.runtime import patches


def attach(*observers: Observer) -> None:
    """Until the check ends."""
    for each in observers:
        observer.attached.append(each)
        for name in each.ops:
            observer.by_op.setdefault(name, []).append(each)
        if type(each).around_module is not Observer.around_module:
            patches.put_for_this_check(calls, run_module=functools.partial(each.around_module, calls.run_module))
