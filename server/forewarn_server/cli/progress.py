"""Show that a long run is alive: a bar on a terminal, an occasional line in a log."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from forewarn.api import Progress


def show_progress(stream: TextIO, log_interval: float = 15) -> AbstractContextManager[Progress]:
    console = Console(file=stream)
    return _bar(console) if stream.isatty() and console.is_interactive else _lines(stream, log_interval)


@contextmanager
def show_stages(stream: TextIO, name: str) -> Iterator[Callable[[str], None]]:
    """For one script: the stages that it has reached so far."""
    console, reached = Console(file=stream), dict[str, None]()
    is_live = stream.isatty() and console.is_interactive
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Bar(*columns, console=console, transient=True, redirect_stdout=False) if is_live else nullcontext() as bar:
        task = bar.add_task(f"Running {name}") if bar else None

        def on_stage(stage: str) -> None:
            is_new, reached[stage] = stage not in reached, None
            if bar and task is not None:
                bar.update(task, description=f"Running {name}: {', '.join(reached)}")
            elif is_new:
                print(f"forewarn: reached {stage}", file=stream, flush=True)

        yield on_stage


@contextmanager
def _bar(console: Console) -> Iterator[Progress]:
    columns = ("Checking", BarColumn(), MofNCompleteColumn(), "files", TimeElapsedColumn())
    with Bar(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def _lines(stream: TextIO, interval: float) -> Iterator[Progress]:
    state = "looking for files"
    finished = threading.Event()

    def update(done: int, total: int) -> None:
        nonlocal state
        state = f"checked {done} of {total} files"

    # On a timer, since one slow file is a long run too.
    def log() -> None:
        while not finished.wait(interval):
            print(f"forewarn: {state}", file=stream, flush=True)

    thread = threading.Thread(target=log, daemon=True)
    thread.start()
    try:
        yield update
    finally:
        finished.set()
        thread.join()
