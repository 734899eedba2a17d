"""The one error that users are meant to see."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message is one sentence: where, why, and the fix."""


def listing(names: Iterable[object], most: int = 4) -> str:
    """Quote the first few names for a message, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
