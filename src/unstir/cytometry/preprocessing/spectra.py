"""Spectral cytometers: know their raw files, and unmix those by the spectra of their dyes."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from unstir.cytometry.reading.channels import reasons_to_leave_out, role, spelling
from unstir.cytometry.reading.fcs import Channel, FcsFile
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing

log = logging.getLogger(__name__)

AUTOFLUORESCENCE = "autofluorescence"
# A laser and a number: V7-A (Cytek), V7 (530)-A or V530-A (BD, Agilent), 405CH7-A (Sony).
# Without the pulse, V7 is just R's name for a column.
_DETECTOR = re.compile(r"(D?UV?|V|B|YG?|I?R|\d{3}[-_ ]?CH) ?\d{1,3}( ?\(\d+\))?([-_. ][AHW])", re.I)
_FEWEST_ON_A_LASER = 12  # filter arrays end at 10 detectors; Cytek's blue laser has 14
_FEWEST_UNNAMED, _NEIGHBOURS_AGREE = 20, 0.9  # a dye lights several neighbouring detectors alike
_WORST_CONDITION = 1000  # a real panel of 29 dyes has 21
# With all its controls, 0.1% of a real sample's events left this much; without one, 1 to 42%.
_UNEXPLAINED, _ODD_SHARE = 0.1, 0.02


def raw_detectors(file: FcsFile, events: Array) -> list[int]:
    """The columns that sample a spectrum rather than measure a dye; none in other files."""
    markers = [j for j, channel in enumerate(file.channels) if role(channel) == "marker"]
    kinds = {j: spelling(file.keywords.get(f"p{j + 1}type", "")) for j in markers}
    if "unmixedfluorescence" in kinds.values():
        return [j for j in markers if kinds[j] == "rawfluorescence"]
    lasers = defaultdict(set)
    found = {j: _DETECTOR.fullmatch(file.channels[j].name) for j in markers}
    for name in filter(None, found.values()):
        lasers[name[1].upper()].add(name[0].removesuffix(name[3]))
    if max(map(len, lasers.values()), default=0) >= _FEWEST_ON_A_LASER:
        return [j for j in markers if found[j]]
    return markers if _neighbours_agree(file.channels, events) else []


def _neighbours_agree(channels: Sequence[Channel], events: Array) -> bool:
    """Among many channels without an antibody, whatever they are called."""
    usual = [j for j, reason in enumerate(reasons_to_leave_out(channels)) if not reason]
    bare = [j for j in usual if not re.search(r"CD\d", channels[j].name + channels[j].label, re.I)]
    if len(bare) < max(_FEWEST_UNNAMED, len(usual)) or len(events) < len(bare):
        return False
    with np.errstate(all="ignore"):
        agreement = np.nan_to_num(np.corrcoef(np.nan_to_num(events[:, bare]).T))
    near, far = (np.median(np.diag(agreement, lag)) for lag in (1, len(bare) // 3))
    return bool(near > _NEIGHBOURS_AGREE > far)  # beads light all channels alike


def detector_columns(names: Sequence[str], file: FcsFile) -> list[int]:
    places = {spelling(channel.name): j for j, channel in enumerate(file.channels)}
    if absent := [name for name in names if spelling(str(name)) not in places]:
        raise InputError(f"{file.path} lacks the controls' detectors {listing(absent)}.")
    return [places[spelling(str(name))] for name in names]


class SpectralUnmixing:
    """Least squares for spectra (dyes, detectors), fitted to one file's channels.

    Attributes
    ----------
    columns, dyes
        The detectors that are read, and a new channel for each spectrum.
    """

    def __init__(self, table: pd.DataFrame, file: FcsFile) -> None:
        self.columns = detector_columns(list(table.columns), file)
        spectra = table.to_numpy(float)
        is_sound = np.isfinite(spectra).all() and spectra.max(axis=1).min() > 0
        if is_sound:  # so that a dye's value is its light in its own best detector
            spectra = spectra / spectra.max(axis=1, keepdims=True)
        if not is_sound or np.linalg.cond(spectra) > _WORST_CONDITION:
            raise InputError(f"The spectra for {file.path} are too alike to be unmixed.")
        top = max(file.channels[j].top for j in self.columns)
        self.dyes = [Channel(str(name), str(name), top) for name in table.index]
        self._spectra, self._path = spectra, file.path
        self._inverse = np.linalg.pinv(spectra).astype(np.float32)

    def __call__(self, linear: Array) -> Array:
        """The dyes (n, dyes) in all of a file's channels (n, channels)."""
        return np.asarray(linear[:, self.columns] @ self._inverse)

    def check(self, linear: Array) -> None:
        """Light that no control explains is handed to the wrong dyes."""
        linear = linear[np.isfinite(linear[:, self.columns]).all(axis=1)]
        light = linear[:, self.columns].astype(float)
        if not len(light):
            return
        rest, total = light - self(linear) @ self._spectra, np.linalg.norm(light, axis=1)
        lengths = np.linalg.norm(rest, axis=1)
        # Dim events are mostly noise, which the typical rest stands for.
        is_odd = lengths > np.maximum(_UNEXPLAINED * total, 5 * np.quantile(lengths, 0.1))
        if is_odd.mean() > _ODD_SHARE:
            log.warning(
                "%s: the controls do not explain the light of %.0f%% of the events; a dye may "
                "lack its control, or the detectors' gains have changed.",
                self._path,
                100 * is_odd.mean(),
            )
