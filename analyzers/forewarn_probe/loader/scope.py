"""Names whose values are computed on demand."""

from __future__ import annotations

import bisect
import builtins
from collections import Counter
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from forewarn_probe import doubts
from forewarn_probe.doubts import Unavailable
from forewarn_probe.protocol import Doubt

if TYPE_CHECKING:
    from forewarn_probe.loader.step import Step

UNBOUND: Any = object()

overridden_builtins: dict[str, Any] = {}
"""What the user's code gets in place of a builtin."""


class Cell:
    """What a name holds after one step."""

    def __init__(self, step: Step, name: str, earlier: Cell | None, changed: bool) -> None:
        self.step = step
        self.name = name
        self.earlier = earlier
        self.changed = changed
        """Whether the step only alters the object that the name already held."""
        self.value = UNBOUND
        self.failure: Doubt | None = None
        self.doubts: doubts.Ledger | None = None

    def get(self) -> Any:
        # Oldest first, or a hundred `add_argument` lines would recurse a hundred deep.
        waiting = []
        link: Cell | None = self
        while link is not None and link.doubts is None:
            waiting.append(link)
            link = link.earlier if link.changed else None
        for cell in reversed(waiting):
            cell._settle()
        doubts.inherit(self.doubts or ())
        if self.failure:
            raise Unavailable(self.failure)
        return self.value

    def _settle(self) -> None:
        if self.doubts is not None:
            return
        with doubts.ledger() as self.doubts:
            try:
                self.value = self.earlier.get() if self.changed and self.earlier else UNBOUND
                self.value = self.step.alter(self.name, self.value) if self.changed else self.step.give(self.name)
                if self.value is UNBOUND and self.earlier and not self.changed:
                    self.value = self.earlier.get()
            except Unavailable as error:
                self.failure = error.doubt
        if self.doubts:
            doubts.doubted_names.add(self.name)
        elif self.value is not UNBOUND:
            self.step.scope.publish(self.name, self.value)

    def origin(self) -> Cell:
        """The cell of the step that bound the name."""
        cell = self
        while cell.changed and cell.earlier:
            cell = cell.earlier
        return cell

    def peek(self) -> Any:
        """The object, if it has been computed already."""
        origin = self.origin()
        return origin.value if origin.doubts is not None else origin.step.peek(self.name)


class Timeline:
    """The cells that one block of statements makes, in order."""

    def __init__(self, before: View | None) -> None:
        self.before = before
        self.ticks = 0
        self.history: dict[str, tuple[list[int], list[Cell]]] = {}

    def add(self, cell: Cell) -> None:
        ticks, cells = self.history.setdefault(cell.name, ([], []))
        ticks.append(self.ticks)
        cells.append(cell)
        self.ticks += 1

    def now(self) -> View:
        return View(self, self.ticks)


class View(NamedTuple):
    """The names as they stand between two statements."""

    timeline: Timeline
    tick: int

    def cell(self, name: str) -> Cell | None:
        ticks, cells = self.timeline.history.get(name, ((), ()))
        if at := bisect.bisect_left(ticks, self.tick):
            return cells[at - 1]
        return self.timeline.before.cell(name) if self.timeline.before else None

    def get(self, name: str) -> Any:
        cell = self.cell(name)
        value = cell.get() if cell else UNBOUND
        star = self.cell("*") if value is UNBOUND else None
        while star and value is UNBOUND:
            value, star = star.step.give(name), star.earlier
        return value

    def peek(self, name: str) -> Any:
        return cell.peek() if (cell := self.cell(name)) else UNBOUND

    def names(self) -> list[str]:
        outer = self.timeline.before.names() if self.timeline.before else []
        return [name for name in dict.fromkeys([*outer, *self.timeline.history]) if name != "*"]


class Namespace(MutableMapping[str, Any]):
    """The locals of one running statement: it reads the view before it, and what it binds is kept."""

    def __init__(self, scope: Scope, view: View) -> None:
        self.scope = scope
        self.view = view
        self.bound: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        value = self.bound.get(name, UNBOUND)
        if value is UNBOUND:
            value = self.scope.globals.get(name, UNBOUND)
        if value is UNBOUND:
            value = self.view.get(name)
        if value is UNBOUND:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        self.bound[name] = value

    def __delitem__(self, name: str) -> None:
        self.bound.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        """Only what can be had: code that lists its variables must not set off the whole file."""
        names = [name for name in self.view.names() if (cell := self.view.cell(name)) and cell.origin().step.is_cheap()]
        for name in dict.fromkeys([*names, *self.bound]):
            try:
                with doubts.ledger():
                    self[name]
            except (Unavailable, KeyError):
                continue
            yield name

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Builtins(dict[str, Any]):
    """Python looks here for a name that is not among a function's globals, which is where cells come in."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(vars(builtins), globals=scope.visible, **overridden_builtins)
        self.scope = scope

    def __missing__(self, name: str) -> Any:
        value = self.scope.look_up(name)
        if value is not UNBOUND:
            return value
        if name in self.scope.module.given:
            return self.scope.module.given[name]
        if name in self.scope.module.set_elsewhere or name in self.scope.module.lacking:
            raise Unavailable(Doubt("unset", name))
        return vars(builtins)[name]


class Scope:
    """A module's top level, or one call of a function that is run in slices."""

    def __init__(self, path: str, variables: dict[str, Any], module: Scope | None = None) -> None:
        self.path = path
        self.module = module or self
        self.globals = variables
        self.builtins = variables["__builtins__"] = _Builtins(self)
        self.timeline = Timeline(module.visible().view if module else None)
        self.bindings: Counter[str] = Counter()
        self.shared: set[str] = set()
        """The names that this function declares global."""
        self.set_elsewhere: set[str] = set()
        """The names that some function of this module declares global."""
        self.given: dict[str, Any] = {}
        """The builtins that only this module has."""
        self.lacking: set[str] = set()
        """The names that a notebook's kernel may have, even where no statement binds them."""
        self.is_script = False
        """Whether its main block counts."""
        self.flags: int = module.flags if module else 0
        self._running: list[Namespace] = []
        self._guests: list[Namespace] = []

    def note_binding(self, name: str) -> None:
        self.bindings[name] += 1
        self.builtins.pop(name, None)

    def publish(self, name: str, value: Any) -> None:
        """Store a name that never changes, for tools that read a function's globals."""
        if self.bindings[name] == 1 and name not in self.set_elsewhere and self.module is self:
            self.globals.setdefault(name, value)

    def visible(self) -> Namespace:
        return self._running[-1] if self._running else Namespace(self, self.timeline.now())

    def look_up(self, name: str) -> Any:
        guest = next((guest for guest in reversed(self._guests) if name in guest.scope.shared), None)
        value = (self.visible() if guest is None else guest).get(name, UNBOUND)
        if value is UNBOUND and self._running:
            value = self.timeline.now().get(name)
        return self.module.globals.get(name, UNBOUND) if value is UNBOUND else value

    @contextmanager
    def running(self, namespace: Namespace) -> Iterator[None]:
        self._running.append(namespace)
        self.module._guests.append(namespace)
        try:
            yield
        finally:
            self._running.pop()
            self.module._guests.pop()
