"""The ways in which a check ends without a result."""


class ForewarnError(Exception):
    """The check could not start: a missing path, bad configuration, or no torch. The message is one line."""


class Cancelled(Exception):
    """The caller no longer wants the result."""
