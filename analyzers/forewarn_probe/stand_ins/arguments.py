"""argparse as if the script were run with no arguments, and without its exit."""

from __future__ import annotations

import argparse
from typing import Any

from forewarn_probe import doubts
from forewarn_probe.protocol import Doubt

_parse_known = argparse.ArgumentParser.parse_known_args


class _Arguments(argparse.Namespace):
    """A required argument has no value, and reading it is where that matters."""

    def __getattr__(self, name: str) -> Any:
        action = _required.get(id(self), {}).get(name)
        if action is None:
            raise AttributeError(f"'Namespace' object has no attribute {name!r}")
        doubt = Doubt("flag", (action.option_strings or [name])[-1])
        if not action.choices:
            raise doubts.Unavailable(doubt)
        doubts.note(doubt)
        return next(iter(action.choices))


_required: dict[int, dict[str, argparse.Action]] = {}
_kept: list[_Arguments] = []


def install() -> None:
    argparse.ArgumentParser.parse_known_args = _parse  # type: ignore[method-assign, assignment]


def _parse(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
    if args:
        return _parse_known(parser, args, namespace)
    actions = list(parser._actions)
    for action in actions:
        # The flags of a subcommand count too, with their defaults.
        if isinstance(action, argparse._SubParsersAction):
            actions += [inner for command in action.choices.values() for inner in command._actions]
    arguments, required = _Arguments(), {}
    for action in actions:
        if action.required or isinstance(action, argparse._SubParsersAction):
            required[action.dest] = action
        elif argparse.SUPPRESS not in (action.dest, action.default) and action.dest not in vars(arguments):
            converted = (
                isinstance(action.default, str)
                and callable(action.type)
                and not isinstance(action.type, argparse.FileType)
            )
            setattr(arguments, action.dest, parser._get_value(action, action.default) if converted else action.default)
    vars(arguments).update({**parser._defaults, **(vars(namespace) if namespace else {})})
    _required[id(arguments)] = required
    _kept.append(arguments)
    return arguments, []
