"""Choose each marker's transform, and check that new files are on a model's scale."""

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np

from unstir.cytometry.cohort.event_files import EventFile
from unstir.cytometry.cohort.panel import PanelMarker, typical
from unstir.cytometry.preprocessing.transforms import (
    BRIGHT,
    FLOW_COFACTOR,
    MASS_COFACTOR,
    Transform,
    fit_logicle,
    look_like_intensities,
    look_transformed,
)
from unstir.cytometry.reading.channels import is_mass, role
from unstir.cytometry.reading.fcs import Channel
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing

log = logging.getLogger(__name__)

_KINDS = ("auto", "logicle", "arcsinh", "none")
_MASS_CYTOMETERS = ("cytof", "helios", "dvs")
_EVENTS = 50_000  # that the transforms are chosen from
# Another donor or day moves a few markers by a tenth of their range; another transform moves most.
_SCALE_MARGIN, _SCALE_SHARE, _FEWEST_BEYOND = 0.15, 0.05, 3
_DISPLAY_RANGE = 4096  # linear channels up to this long hold values as they were plotted


def transform_kind(transform: str, cofactor: float | None) -> str:
    """The kind that the user's two settings ask for."""
    if transform not in _KINDS:
        raise InputError(f"There is no transform {transform!r}; choose from {', '.join(_KINDS)}.")
    if cofactor is not None and not (0 < cofactor < math.inf and transform in ("auto", "arcsinh")):
        raise InputError("The cofactor must be a positive number, and goes with arcsinh only.")
    return "arcsinh" if cofactor else transform


def is_from_mass(sample: EventFile) -> bool:
    instrument = sample.file.keywords.get("cyt", "").lower() if sample.file else ""
    return any(name in instrument for name in _MASS_CYTOMETERS) or is_mass(sample.channels)


def check_form(sample: EventFile, *, is_transformed: bool) -> None:
    if sample.is_transformed != is_transformed:
        forms = ["raw intensities", "transformed values"]
        raise InputError(
            f"{sample.path} holds {forms[sample.is_transformed]} where {forms[is_transformed]} "
            "are expected; give all files in the same form."
        )


def choose_transforms(
    columns: Mapping[EventFile, list[int]], kind: str, cofactor: float | None
) -> list[Transform]:
    """For the markers that lie in these columns of the samples."""
    first = typical(list(columns))
    # The start of each file is enough here, and spares a pass over the cohort.
    heads = np.hstack([s.head(used, _EVENTS // len(columns) + 1) for s, used in columns.items()])
    is_table = kind == "auto" and not all(sample.file for sample in columns)
    if is_table and _are_intensities(heads):
        log.warning(
            "Tables are taken as transformed, but the values of %s look like raw "
            "intensities; if they are, add --transform logicle or --cofactor.",
            listing(sample.path for sample in columns),
        )
    if is_table or kind == "none":
        return [Transform()] * len(heads)
    channels = [first.channels[j] for j in columns[first]]
    return [_choose(*marker, first, kind, cofactor) for marker in zip(channels, heads, strict=True)]


def needs_transform(
    sample: EventFile, columns: list[int], panel: Sequence[PanelMarker], tops: Array
) -> bool:
    """For a model whose markers reach `tops`. A sample that cannot be suited to it is refused."""
    bright = [marker.transform(np.full(1, BRIGHT, np.float32))[0] for marker in panel]
    if all(marker.transform.kind == "none" for marker in panel):
        if look_transformed(tops[None]) and _are_intensities(sample.head(columns)):
            raise InputError(
                f"{sample.path} holds raw intensities, but the model was fitted to "
                "transformed values; transform it alike, or fit the model to raw files."
            )
    elif np.mean(tops > bright) > 0.25:
        if not sample.file:
            return not look_transformed(sample.head(columns).T)
        check_form(sample, is_transformed=False)
    return True


def check_scale(events: Array, limits: Array, where: str) -> None:
    """Refuse events that leave a model's range, (2, markers), on most of the markers."""
    events = events[:: len(events) // _EVENTS + 1]
    margin = _SCALE_MARGIN * np.maximum(spans := limits[1] - limits[0], np.median(spans))
    is_beyond = np.isfinite(events) & (
        (events < limits[0] - margin) | (events > limits[1] + margin)
    )
    counts = is_beyond.sum(axis=0)
    if np.mean(counts > max(_SCALE_SHARE * len(events), _FEWEST_BEYOND)) > 0.5:
        j = counts.argmax()
        raise InputError(
            f"{where}: the values are on another scale than the model's, such as "
            f"{np.median(events[is_beyond[:, j], j]):.4g} for a marker that ran from "
            f"{limits[0, j]:.3g} to {limits[1, j]:.3g}; transform them as the model's were, or "
            "give the FCS files."
        )


def _choose(
    channel: Channel, values: Array, sample: EventFile, kind: str, cofactor: float | None
) -> Transform:
    # One bright channel among dim ones can make a raw file pass for transformed.
    is_done = kind == "auto" and sample.is_transformed and not look_like_intensities(values)
    if is_done or _stays_linear(channel, values, sample, kind):
        return Transform()
    mass = is_from_mass(sample)
    if kind == "arcsinh" or (kind == "auto" and mass):
        return Transform("arcsinh", cofactor or (MASS_COFACTOR if mass else FLOW_COFACTOR))
    return fit_logicle(values, channel.top, log_amplified=channel.decades > 0)


def _stays_linear(channel: Channel, values: Array, sample: EventFile, kind: str) -> bool:
    if channel.decades:
        return False
    if role(channel) != "marker":
        return True
    is_display = 0 < channel.range <= _DISPLAY_RANGE and not is_from_mass(sample)
    if not (kind == "auto" and is_display and np.all(values >= 0)):
        return False
    stored = values.astype(float) * channel.gain
    return np.allclose(stored, np.rint(stored), atol=1e-2)


def _are_intensities(columns: Array) -> bool:
    return 2 * sum(map(look_like_intensities, columns)) > len(columns)
