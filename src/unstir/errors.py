"""The one error that users are meant to see."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class InputError(ValueError):
    """Input that cannot be used. The message is one sentence: where, why, and the fix."""


def listing(names: Iterable[object], most: int = 4) -> str:
    """Quote the first few names for a message, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


@contextmanager
def left_out_if_bad(what: str, *, has_others: bool = True) -> Iterator[None]:
    """Turn bad input in one member of a batch, such as "The run A", into a warning."""
    try:
        yield
    except InputError as error:
        if not has_others:
            raise
        log.warning("%s was left out. %s", what, error)
