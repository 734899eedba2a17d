"""Each dye's spectrum, from a control that is stained with it alone."""

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from unstir.cytometry.preprocessing.spectra import AUTOFLUORESCENCE, detector_columns, raw_detectors
from unstir.cytometry.reading.channels import reasons_to_leave_out, role
from unstir.cytometry.reading.fcs import FcsFile
from unstir.engine.arrays import Array
from unstir.errors import InputError

_UNSTAINED = re.compile(r"unstain|unlabel|blank|negative|no.?stain|autofl", re.I)
_NOT_THE_DYE = re.compile(  # what acquisition programs add to a control's name
    r"\(?(beads|cells)\)?|reference.group|compensation.controls|(single.)?stained.control"
    r"|^[A-H]\d\d?(?= )",
    re.I,
)
_EVENTS, _UNSTAINED_EVENTS = 50_000, 10_000
# With these, 27 of 29 controls on blood cells agree with the same dye on beads (cosine 0.99).
_CANDIDATES, _CANDIDATE_SHARE, _AGREE = 100, 0.01, 0.98
_FEWEST_EVENTS, _FEWEST_STAINED = 40, 5
_NEIGHBOURS = 10  # unstained events of about the same scatter
_BACKGROUND_AXES = 2  # of the unstained cells' light: lymphocytes' and myeloid cells' differ
_DETECTORS_PER_AXIS = 10  # with fewer, such an axis would hide a dye
_OFF_SCALE = 0.98  # of a detector's range
_FAINTEST = 3.0  # a control's stained events, in times the noise
_SAME_DYE = 0.995  # cosine of two spectra; makers advise against pairs above 0.98


class _Tube(NamedTuple):
    light: Array
    scatter: Array


def spectra_of(controls: Mapping[str, Path]) -> pd.DataFrame:
    """A row for each dye and a column for each detector. The controls' names name the dyes."""
    files = {name: FcsFile(path) for name, path in controls.items()}
    stained = [name for name in files if not _UNSTAINED.search(name)]
    if not 2 <= len(stained) < len(files):
        raise InputError(
            "--controls needs an FCS file for each of at least two dyes, and one with 'unstained' "
            "in its name."
        )
    first = files[stained[0]]
    detectors, scatter = _channels(first)
    tubes = {name: _read(file, detectors, scatter) for name, file in files.items()}
    blanks = {name: tube for name, tube in tubes.items() if name not in stained}
    unstained = _pooled([*blanks.values()])
    best: dict[str, tuple[float, Array, Path]] = {}
    for name, dye in zip(stained, _dye_names(stained), strict=True):
        found = (*_spectrum(tubes[name], unstained), files[name].path)
        best[dye] = max(best.get(dye, found), found, key=lambda one: one[0])  # beads or cells
    _check(best)
    spectra = {dye: spectrum for dye, (_, spectrum, _) in best.items()}
    if len(spectra) > len(detectors):
        raise InputError(f"{len(spectra)} controls are too many for {len(detectors)} detectors.")
    if len(spectra) == len(detectors):
        return _as_spillover(np.array([*spectra.values()]), detectors)
    cells = [tube for name, tube in blanks.items() if "bead" not in name.lower()]
    if cells and 2 * len(spectra) < len(detectors):  # else it would add more noise than it removes
        own = np.median(_pooled(cells).light, axis=0)
        spectra |= {AUTOFLUORESCENCE: own / own.max()} if own.max() > 0 else {}
    return pd.DataFrame(list(spectra.values()), list(spectra), detectors)


def _channels(file: FcsFile) -> tuple[list[str], list[str]]:
    """The names of the detectors, and of the scatter channels that tell kinds of cells apart."""
    raw = raw_detectors(file, file.read_linear(slice(_UNSTAINED_EVENTS)))
    reasons = enumerate(reasons_to_leave_out(file.channels))
    used = [j for j, why in reasons if why in ("", "viability") and (j in raw or not raw)]
    scatter = [c.name for c in file.channels if role(c) == "scatter" and c.name[-1] not in "HW"]
    return [file.channels[j].name for j in used], scatter


def _read(file: FcsFile, detectors: list[str], scatter: list[str]) -> _Tube:
    columns, sizes = (detector_columns(names, file) for names in (detectors, scatter))
    events = file.read_linear(slice(_EVENTS))
    tops = np.array([file.channels[j].top or np.inf for j in columns])
    is_usable = np.isfinite(events).all(axis=1) & (events[:, columns] < _OFF_SCALE * tops).all(1)
    if is_usable.sum() < _FEWEST_EVENTS:
        raise InputError(f"The control {file.path} has too few events within the detectors' range.")
    return _Tube(events[is_usable][:, columns], np.arcsinh(events[is_usable][:, sizes]))


def _pooled(tubes: list[_Tube]) -> _Tube:
    share = _UNSTAINED_EVENTS // len(tubes) + 1
    return _Tube(*(np.vstack([tube[i][:share] for tube in tubes]) for i in (0, 1)))


def _dye_names(names: list[str]) -> list[str]:
    """Without the words that all have at their start or end, such as the experiment's name."""
    words = [re.findall(r"[^\s_]+", _NOT_THE_DYE.sub(" ", name)) for name in names]
    start = _n_shared(words)
    end = _n_shared([some[start:][::-1] for some in words])
    kept = [" ".join(some[start : len(some) - end]).strip(" -") for some in words]
    return [short or name for short, name in zip(kept, names, strict=True)]


def _n_shared(words: list[list[str]]) -> int:
    return len([*takewhile(lambda same: len({*same}) == 1, zip(*words, strict=False))])


def _spectrum(tube: _Tube, unstained: _Tube) -> tuple[float, Array]:
    """The stained events' contrast, and the light that they have over others of their size."""
    light, shapes = tube.light.astype(float), _directions(unstained.light)
    # Large cells are bright by themselves, and must not pass for stained.
    axes = np.linalg.eigh(shapes.T @ shapes)[1][:, ::-1]
    axes = axes[:, : min(_BACKGROUND_AXES, light.shape[1] // _DETECTORS_PER_AXIS)]
    foreign = np.eye(light.shape[1]) - axes @ axes.T
    order = np.argsort(np.linalg.norm(light @ foreign, axis=1))
    bright = order[-min(max(_CANDIDATES, int(_CANDIDATE_SHARE * len(order))), len(order) // 2) :]
    dim = order[: len(order) // 3]
    negative = np.vstack([light[dim], unstained.light])
    if tube.scatter.shape[1]:
        sizes = KDTree(np.vstack([tube.scatter[dim], unstained.scatter]))
        background = np.median(negative[sizes.query(tube.scatter[bright], _NEIGHBOURS)[1]], axis=1)
    else:
        background = np.median(light[dim], axis=0)
    extra = light[bright] - background
    # The stained events agree in their spectrum; debris and dead cells do not, or look unstained.
    directions = _directions(extra)
    agree = directions @ directions.T > _AGREE
    is_stained = agree[np.argmax(agree @ np.sum((directions @ foreign) ** 2, axis=1))]
    if is_stained.sum() < _FEWEST_STAINED:
        return 0.0, directions[0]
    lengths = np.linalg.norm(extra[is_stained], axis=1)
    if (spectrum := np.median(directions[is_stained], axis=0)).max() <= 0:
        return 0.0, spectrum
    noise = np.linalg.norm(negative - np.median(negative, axis=0), axis=1)
    contrast = np.median(lengths) / (np.quantile(noise, 0.25) + 1e-9)
    return float(contrast), spectrum / spectrum.max()


def _directions(light: Array) -> Array:
    return np.asarray(light / (np.linalg.norm(light, axis=1, keepdims=True) + 1e-9))


def _check(dyes: Mapping[str, tuple[float, Array, Path]]) -> None:
    contrasts, spectra, paths = zip(*dyes.values(), strict=True)
    if min(contrasts) < _FAINTEST:
        raise InputError(
            f"The control {paths[np.argmin(contrasts)]} has no clearly stained events; use a "
            "brighter one, or if it has no dye, put 'unstained' in its name."
        )
    directions = _directions(np.array(spectra))
    cosines = np.triu(directions @ directions.T, 1)
    if cosines.max() > _SAME_DYE:
        i, j = np.unravel_index(cosines.argmax(), cosines.shape)
        raise InputError(f"The controls {paths[i]} and {paths[j]} show the same dye; keep one.")


def _as_spillover(spectra: Array, detectors: list[str]) -> pd.DataFrame:
    """With a detector for each dye, the channels keep their names."""
    rows = spectra[linear_sum_assignment(spectra.T, maximize=True)[1]]
    return pd.DataFrame(rows / np.diag(rows)[:, None], detectors, detectors)
