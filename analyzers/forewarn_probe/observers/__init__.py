"""Each watches the same run for one kind of fact."""

import functools
from contextlib import AbstractContextManager

from forewarn_probe.engine import calls, observer
from forewarn_probe.engine.observer import Observer
from forewarn_probe.run import patches

_run_module = calls.run_module


def attach(*observers: Observer) -> None:
    """Until the check ends."""
    for each in observers:
        observer.attached.append(each)
        for name in each.ops:
            observer.by_op.setdefault(name, []).append(each)
        if type(each).around_module is not Observer.around_module:
            patches.put_for_this_check(calls, run_module=functools.partial(each.around_module, calls.run_module))


def only(watcher: Observer) -> AbstractContextManager[None]:
    """For calls that are no part of the user's run. It is told of ops alone."""
    by_op = {name: [watcher] for name in watcher.ops}
    return patches.swapped([(observer, "attached", []), (observer, "by_op", by_op), (calls, "run_module", _run_module)])
