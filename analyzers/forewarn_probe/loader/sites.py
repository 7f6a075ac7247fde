"""Runs one call site, as if from the folder where it lies."""

from __future__ import annotations

import ast
import re

from forewarn_probe import doubts, search_path
from forewarn_probe.loader import configs, modules, programs, relevance
from forewarn_probe.loader.functions import SlicedCall
from forewarn_probe.loader.scope import Scope
from forewarn_probe.loader.step import Context, Step
from forewarn_probe.protocol import Site


def run(site: Site, root: str) -> None:
    programs.enter(site.path)
    with search_path.visiting(site.path, root):
        if site.line is None and site.config:
            return _build(site.path, site.config)
        try:
            block = modules.open_file(site.path)
        except (SyntaxError, OSError, ValueError):
            return None
        if site.line is None:
            block.explore()
            return None
        for node in (node for step in block.steps for node in ast.walk(step.node)):
            if isinstance(node, ast.FunctionDef) and node.lineno == site.line and not _is_known_to_fail(node):
                _call(relevance.Source(node, block.scope), site.config)
    return None


def _is_known_to_fail(test: ast.FunctionDef) -> bool:
    return any(re.search(r"xfail|expectedFailure|skip\b", ast.unparse(each)) for each in test.decorator_list)


def _call(function: relevance.Source, config: str | None) -> None:
    if config and (parameters := function.node.args.args):
        SlicedCall(function, values={parameters[0].arg: configs.load(config)}).explore()
    elif function.node not in SlicedCall.entered:
        SlicedCall(function).explore()


def _build(path: str, config: str) -> None:
    scope = Scope(path, {})
    step = Step(ast.parse("pass").body[0], scope, scope.timeline.now(), Context())
    with doubts.ledger():
        step.attempt(lambda: configs.build(config))
