"""Keeps secrets and the probe's placeholders out of the text that is shown, and so out of CI logs."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable

PLACEHOLDER = "_forewarn_missing_"
"""How the text of a value that could not be computed begins."""

_SECRET_NAME = re.compile(
    r"(?i)(^|_)(\w*(token|secret|password|passwd|passphrase|apikey|credential)s?|pass|key|auth|dsn|pat|webhook)(_|$)|_pwd$"
)
# As in `MAX_TOKENS=4096` and `TOKENIZERS_PARALLELISM=false`.
_SETTING = re.compile(r"(?is).{0,3}|\d{0,5}|true|false|none|null")
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]*:)([^\s/]+)(?=@)")
_NAMED = re.compile(
    r"(?i)((?:password|passwd|secret|(?:api|access|secret)[_-]?key|(?:api|auth|access|hf|hub|[?&])[_-]?token)"
    r"""(?:['"]?\s?[:=]\s?['"]|=))([^\s'"&,)]+)"""
)
_at_the_start = dict(os.environ)


def masked(text: str, mask: Callable[[str], str] = lambda secret: "***") -> str:
    """Hide passwords in URLs and settings, and the values of the environment variables that are named as secrets."""
    variables = (*_at_the_start.items(), *os.environ.items())
    secrets = {value for name, value in variables if _is_secret(name) and not _SETTING.fullmatch(value)}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, mask(secret)).replace(repr(secret)[1:-1], mask(secret))
    for pattern in (_URL_PASSWORD, _NAMED):
        text = pattern.sub(lambda found: found[1] + mask(found[2]), text)
    return re.sub(rf"{PLACEHOLDER}(\d+_)?", "…", text)


@functools.cache
def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))
