"""A child's private line to the runner."""

from __future__ import annotations

import os
import select
import sys
import threading
from typing import Any

from forewarn_probe.protocol import Message, decode, encode, masked


class Channel:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming = os.fdopen(incoming, "rb", closefd=False)
        self._outgoing = outgoing
        self._lock = threading.RLock()

    def receive(self) -> Any:
        """The next message, or None if the runner has hung up."""
        try:
            line = self._incoming.readline()
        except OSError:
            return None
        return decode(line) if line.endswith(b"\n") else None

    def has_mail(self, seconds: float) -> bool:
        """Wait for a message. Where a pipe cannot be watched, one is assumed."""
        return sys.platform == "win32" or bool(select.select([self._incoming], [], [], seconds)[0])

    def send(self, message: Message) -> None:
        # The first newline ends what came before: a start-up banner, or the half line of a child that died.
        rest = memoryview(b"\n" + encode(message, masked))
        with self._lock:
            while rest:
                rest = rest[os.write(self._outgoing, rest) :]
