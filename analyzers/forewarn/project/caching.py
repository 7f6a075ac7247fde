"""A cache that does not fill with old versions of the file that is being edited."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
# The saved text, the one being typed, and a fix on trial.
_VERSIONS = 3


def per_file(files: int) -> Callable[[F], F]:
    """Keep the latest few results for so many files. The first argument is the file's path, or has it as `path`."""

    def decorate(function: F) -> F:
        cache_of = functools.lru_cache(files)(lambda _: functools.lru_cache(_VERSIONS)(function))
        return cast(
            F, functools.wraps(function)(lambda file, *rest: cache_of(getattr(file, "path", file))(file, *rest))
        )

    return decorate
