"""The one error that users are meant to see, and the wording that its messages share."""

from collections.abc import Iterable
from importlib.util import find_spec

_EXTRAS = {"cvae": ("jax", "optax"), "dask": ("dask", "distributed"), "rds": ("rdata",)}


class InputError(ValueError):
    """Input that cannot be used. The message is one sentence: where, why, and the fix."""


def listing(names: Iterable[object], most: int = 4) -> str:
    """Quote the first few names for a message, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _EXTRAS[extra]))


def require_extra(extra: str, user: str) -> None:
    # By the libraries' names: that needs no clone, and a package index knows no unstir.
    if not has_extra(extra):
        libraries = " ".join(_EXTRAS[extra])
        raise InputError(f"{user} needs the extra {extra!r}; run: pip install {libraries}")
