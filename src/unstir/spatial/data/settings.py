"""The options that steer a deconvolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from unstir.errors import InputError, require_extra

PLATFORMS = ("auto", "cvae", "none")
STRONGEST_SMOOTHING = 1e4
MOST_PARTS = 100


@dataclass(frozen=True)
class Settings:
    """The options of `deconvolve` that steer the fit."""

    genes: Sequence[str] | None = None
    platform: str = "auto"
    selection: float | None = None
    smoothing: float | None = None
    max_types: int | None = None
    seed: int = 0
    discover: bool = False
    parts: int | None = None

    def __post_init__(self) -> None:
        if self.platform not in PLATFORMS:
            raise InputError(f"platform must be one of {PLATFORMS}, not {self.platform!r}.")
        if self.platform == "cvae":
            require_extra("cvae", "The CVAE")
        limits = {
            "selection": (0, 1),
            "smoothing": (0, STRONGEST_SMOOTHING),
            "max_types": (1, 300),
            "parts": (2, MOST_PARTS),
            "seed": (0, 2**63),
        }
        for name, (low, high) in limits.items():
            value, is_whole = getattr(self, name), name in ("max_types", "parts", "seed")
            if value is None and name != "seed":
                continue
            if (
                not isinstance(value, Integral if is_whole else Real)
                or not low <= float(value) <= high
            ):
                kind = "be a whole number and " * is_whole
                raise InputError(
                    f"{name} must {kind}lie between {low} and {high:g}, not {value!r}."
                )
