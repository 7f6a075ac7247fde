"""What this torch knows of TorchScript's ops. The private API for schemas and upgraders is used only here."""

from __future__ import annotations

from typing import Any

import torch

from forewarn_probe.protocol import Operators, Overload, Upgrader


def describe(ops: list[str]) -> Operators:
    native: Any = torch._C
    return Operators(
        release=torch.__version__.partition("+")[0],
        newest_version=native._get_max_operator_version(),
        overloads={op: list(map(_overload, native._jit_get_schemas_for_operator(op))) for op in ops},
        upgraders={
            name: [Upgrader(entry.upgrader_name, entry.bumped_at_version) for entry in entries]
            for name, entries in native._get_operator_version_map().items()
        },
    )


def _overload(schema: Any) -> Overload:
    return Overload(
        name=f"{schema.name}.{schema.overload_name}".rstrip("."),
        names=[each.name for each in schema.arguments],
        required=[each.name for each in schema.arguments if not each.has_default_value()],
        types=[str(each.type) for each in schema.arguments if not each.kwarg_only],
        result=str(schema.returns[0].type) if len(schema.returns) == 1 else None,
        variadic="...)" in str(schema),
    )
