"""Fill the dips of a baseline, as when the solvent displaces the background from the source.

Beside a dip, an even baseline would look like two broad peaks.
"""

import numpy as np
from scipy import ndimage

from unstir.engine.arrays import Array

_N_SAMPLED = 50  # scans that show which ions are the background's
_FEWEST_IONS, _MOST_IONS = 3, 15
_SPAN = 151  # scans of a running median; a dip is under half as long
_MOST_SCATTER = 0.05  # of the background around that median; more is a crowd of peaks
_DEEP, _CLEAR = (
    0.3,
    3.0,
)  # a dip loses this share of the background, and ends within so many scatters


def fill_dips(intensities: Array) -> None:
    """In place, give back to each scan the share of the background nearby that it lacks."""
    sampled = np.sort(intensities[:: len(intensities) // _N_SAMPLED + 1], axis=0)
    levels = sampled[len(sampled) // 4]
    ions = np.argsort(-levels)[: min(np.count_nonzero(levels), _MOST_IONS)]
    if len(ions) < _FEWEST_IONS:
        return
    course = np.median(intensities[:, ions] / levels[ions], axis=1)
    usual = ndimage.median_filter(course, min(_SPAN, len(course)), mode="mirror")
    lacking = (usual - course) / (usual + 1e-300)
    if (scatter := np.median(np.abs(lacking))) > _MOST_SCATTER:
        return
    for (scans,) in ndimage.find_objects(ndimage.label(lacking > _CLEAR * scatter)[0]):
        if lacking[scans].max() > _DEEP + _CLEAR * scatter:
            around = slice(max(scans.start - _SPAN // 2, 0), scans.stop + _SPAN // 2)
            intensities[scans] += np.outer(lacking[scans], np.median(intensities[around], axis=0))
