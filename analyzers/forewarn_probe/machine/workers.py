"""The user's threads and processes. Each is a thread inside the engine, and its error is reported.

A daemon begins at once, and another worker when the program first waits or calls a model. One that is joined before
that runs on the main thread, where its loops are cut like any others. The rest run beside it, outside the recorder.
"""

from __future__ import annotations

import concurrent.futures
import functools
import multiprocessing.connection
import multiprocessing.context
import multiprocessing.dummy
import multiprocessing.pool
import multiprocessing.process
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from forewarn_probe.engine import calls, moves, refusals, stages
from forewarn_probe.engine.hollow import Hollow, marks, mode
from forewarn_probe.engine.lineage import note_failure
from forewarn_probe.engine.observer import Observer, RunModule
from forewarn_probe.machine.gpu import edges, placement
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import context, doubts, patches, places

# These start threads only because their caller asks them to.
_GO_BETWEENS = ("threading", "concurrent.", "multiprocessing.", "forewarn_probe.")
_WAITING = ("_recv", "_send", "_worker", "wait", "wait_for")
_POLL_SECONDS = 0.05
_SWITCH_SECONDS = 0.0001
_start, _join, _is_alive = threading.Thread.start, threading.Thread.join, threading.Thread.is_alive


@dataclass
class _Workers:
    pending: dict[threading.Thread, None] = field(default_factory=dict)
    started: list[threading.Thread] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)
    shared: list[Tensor] = field(default_factory=list)
    has_processes: bool = False
    is_joining: bool = False


_state = context.own(_Workers())


class _Beside(edges.Unrecorded):
    """The function mode of another thread, whose ops would disturb the record. It only tells which op has failed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        try:
            return super().__torch_function__(func, types, args, kwargs)
        except Exception as error:
            note_failure(error, func, args, kwargs or {})
            raise


class Starter(Observer):
    def around_module(self, run: RunModule, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _state.pending and not _state.is_joining:
            start_pending()
        return run(module, args, kwargs)


def install() -> None:
    patches.put(threading.Thread, start=_defer, join=_wait_for, is_alive=_ask_if_alive)
    patches.wrap(threading.Condition, "wait", _blocking)
    for name in ("recv", "recv_bytes", "poll"):
        patches.wrap(multiprocessing.connection.Connection, name, _blocking)
    # A process closes its own copy of a pipe's other end, and here there is only one.
    patches.wrap(multiprocessing.connection.Connection, "close", lambda real, end: _state.has_processes or real(end))
    patches.put(multiprocessing.process.BaseProcess, start=_start_process)
    patches.put(multiprocessing.context.BaseContext, Pool=_pool, Manager=_Manager)
    patches.put(multiprocessing, Pool=_pool.__get__(multiprocessing.context._default_context), Manager=_Manager)
    patches.put(sys.modules["torch.multiprocessing"], Pool=multiprocessing.Pool, Manager=_Manager)
    patches.put(concurrent.futures, ProcessPoolExecutor=_Executor)
    for kind in (Tensor, nn.Parameter):
        ForkingPickler.register(kind, _share)


def start_pending() -> bool:
    """Let the workers that have waited begin. Return whether the program has any."""
    while _state.pending:
        sys.setswitchinterval(_SWITCH_SECONDS)  # Torch hands the interpreter on in each op, to a worker that may spin.
        with suppress(KeyError):
            _start(_state.pending.popitem()[0])
    return bool(_state.started)


def finish() -> list[BaseException]:
    """Wait for the workers as Python does at its exit. Return the errors that they have raised."""
    for thread in [each for each in _state.started if not each.daemon and each.name.startswith(("Thread", "Process"))]:
        _wait_for(thread, is_the_end=True)
    errors, _state.errors = _state.errors, []
    return errors


def _defer(thread: threading.Thread) -> None:
    callers = (each for each, _ in traceback.walk_stack(sys._getframe(1)))
    caller = next((each for each in callers if not str(each.f_globals.get("__name__")).startswith(_GO_BETWEENS)), None)
    if caller is None or not places.is_user_file(caller.f_code.co_filename) or thread in _state.started:
        return _start(thread)
    run = vars(thread)["forewarn_run"] = thread.run
    vars(thread)["run"] = lambda: _in_the_engine(run)
    _state.started.append(thread)
    _state.pending[thread] = None
    if thread.daemon or threading.current_thread() is not threading.main_thread():
        start_pending()
    return None


def _in_the_engine(run: Callable[[], object]) -> None:
    with _Beside(), Hollow.beside(None if calls.state.real else mode.SMALL):
        _reporting(run)


def _reporting(run: Callable[[], object]) -> None:
    try:
        run()
    except SystemExit:
        return
    except doubts.TimeUp:
        raise
    except (Exception, doubts.Unavailable) as error:
        _state.errors.append(error)


def _wait_for(thread: threading.Thread, timeout: float | None = None, is_the_end: bool = False) -> None:
    if thread in _state.pending and timeout is None and threading.current_thread() is threading.main_thread():
        del _state.pending[thread]
        vars(thread)["forewarn_has_run"] = True
        with patches.swapped([(_state, "is_joining", True)]):
            return _reporting(vars(thread)["forewarn_run"])
    if "forewarn_has_run" in vars(thread):
        return None
    if thread not in _state.started:
        return _join(thread, timeout)
    start_pending()
    before = None
    while _is_alive(thread) and "forewarn_is_ended" not in vars(thread):
        _join(thread, _POLL_SECONDS if timeout is None else timeout)
        frame = sys._current_frames().get(thread.ident or 0)
        place = frame and (id(frame), frame.f_lasti, frame.f_code.co_name in _WAITING)
        # It may wait for the turns of a loop that were skipped.
        if place and place == before and place[2] and (stages.current.is_cut or is_the_end):
            return doubts.note(Doubt("cut", ""))
        if timeout is not None:
            return None
        before = place
    return None


def _ask_if_alive(thread: threading.Thread) -> bool:
    if thread in _state.pending:
        start_pending()
    return _is_alive(thread)


def _blocking(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _state.pending and sys._getframe(3).f_code.co_name != "start":  # `Thread.start` waits for its thread.
        start_pending()
    return real(*args, **kwargs)


class _Process:
    """What `multiprocessing` keeps of a started process. A thread cannot be ended, only forgotten."""

    pid = sentinel = -1

    def __init__(self, thread: threading.Thread) -> None:
        self._thread = thread

    def poll(self, *_: object) -> int | None:
        return None if self._thread.is_alive() and "forewarn_is_ended" not in vars(self._thread) else 0

    def wait(self, timeout: float | None = None) -> int | None:
        self._thread.join(timeout)
        return self.poll()

    def terminate(self) -> None:
        _state.pending.pop(self._thread, None)
        vars(self._thread).update(forewarn_is_ended=True, forewarn_has_run=True)

    kill = close = terminate


def _start_process(process: Any) -> None:
    if next(places.user_frames(), None) is None or not _is_the_users(process):
        raise doubts.Unavailable(Doubt("refused", "start a process"))
    _state.has_processes = True
    method = process._start_method or multiprocessing.get_start_method(allow_none=True) or _default_method()
    run = functools.partial(_without_cuda, process.run) if method == "fork" and moves.lines else process.run
    thread = threading.Thread(target=run, name=process.name, daemon=process.daemon)
    process._popen = _Process(thread)
    thread.start()


def _default_method() -> str:
    return multiprocessing.get_all_start_methods()[0]


class _Forked(TorchFunctionMode):
    """A fork of a process that has used CUDA cannot."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and marks.is_on_gpu(result) and placement.is_on("cuda"):
            refusals.refuse("worker")
        return result


def _without_cuda(run: Callable[[], object]) -> None:
    with _Forked():
        run()


def _is_the_users(process: Any) -> bool:
    """A library's process may count on having memory of its own, or be a server."""
    return places.is_user_file(sys._getframe(2).f_code.co_filename)


def check_sendable(function: object) -> None:
    """Raise as pickle does for a lambda or a local function, which no other process can import."""
    if isinstance(function, FunctionType) and "<" in function.__qualname__:
        ForkingPickler.dumps(function)


def _sending(method: Callable[..., Any]) -> Callable[..., Any]:
    def send(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        check_sendable(args[0] if args else kwargs.get("func"))
        return method(pool, *args, **kwargs)

    return send


class _Pool(multiprocessing.pool.ThreadPool):
    apply_async, imap, imap_unordered, map, map_async, starmap = (
        _sending(getattr(multiprocessing.pool.ThreadPool, name))
        for name in ("apply_async", "imap", "imap_unordered", "map", "map_async", "starmap")
    )


class _Manager(nullcontext):  # type: ignore[type-arg]
    """Threads share their objects as they are."""

    def __init__(self, *_: object) -> None:
        super().__init__(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(multiprocessing.dummy, name)


def _pool(_context: Any, processes: Any = None, initializer: Any = None, initargs: Any = (), *_: Any, **__: Any) -> Any:
    pool = _Pool(processes, initializer, initargs)
    start_pending()
    return pool


class _Executor(concurrent.futures.ThreadPoolExecutor):
    submit = _sending(concurrent.futures.ThreadPoolExecutor.submit)

    def __init__(
        self, max_workers: Any = None, mp_context: Any = None, initializer: Any = None, initargs: Any = (), **_: Any
    ) -> None:
        super().__init__(max_workers, initializer=initializer, initargs=initargs)


def _share(tensor: Tensor) -> tuple[Any, ...]:
    _state.shared.append(tensor)
    return _shared, (len(_state.shared) - 1,)


def _shared(number: int) -> Tensor:
    return _state.shared[number]
