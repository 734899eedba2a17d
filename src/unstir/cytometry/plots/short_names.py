"""Short labels for long names, which often differ only in their middle."""

import re
from collections.abc import Iterable

from unstir.report.style import plain

_ISOTOPE = re.compile(r"^(\d{2,3}[A-Z][a-z]?|[A-Z][a-z]?\d{2,3})_(?=\w)")


def short_names(names: Iterable[object], longest: int) -> list[str]:
    """Safe in a plot. Names that are too long lose a metal's tag and the words that all share."""
    return [plain(name, longest) for name in telling_parts(names, longest)]


def telling_parts(names: Iterable[object], longest: int) -> list[str]:
    texts = [str(name) for name in names]
    for shorten in (_without_shared_words, _without_isotopes):
        if max(map(len, texts), default=0) > longest:
            shorter = shorten(texts)
            texts = shorter if all(shorter) and len(set(shorter)) == len(texts) else texts
    return texts


def _without_shared_words(names: list[str]) -> list[str]:
    words = [re.findall(r"[^\s_]+[\s_]*", name) for name in names]
    shared = set.intersection(*map(set, words))
    return ["".join(word for word in own if word not in shared).strip("_ ") for own in words]


def _without_isotopes(names: list[str]) -> list[str]:
    return [_ISOTOPE.sub("", name) for name in names]
