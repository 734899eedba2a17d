"""A Gaussian mixture of neighbourhoods and its number of niches, found with no random start.

Random starts end in different optima, whose scores differ by more than those of neighbouring
numbers do. Here each number starts from every split of the one before, and again from the one
after less each of its niches.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import (
    Mixture,
    MixtureFit,
    Points,
    Shrinkage,
    fit_mixture,
    maximise,
    moments,
    normalise,
)
from unstir.engine.parallel.blocks import map_blocks

MOST_NICHES = 12
_SPOTS_PER_NICHE = 10  # at least, where the number is chosen
_MOST_EVIDENCE = 2000  # spots; with more, any faint difference would pay for a niche
# Blurring each spot keeps niches round, and makes fine differences count for nothing. The width is
# a share of the leading component's, within bounds in square roots of proportions.
_BLUR_SHARE, _BLUR = 0.35, (0.035, 0.08)
_TRIAL_STEPS, _FINALISTS = 5, 2  # of EM for every start; and the starts that then run to the end
_LOOK_AHEAD = 3  # numbers past the best so far
# A spot at a border borrows its neighbours' make-up, so the mixture is too sure of it. Dividing
# the log odds by this keeps the probabilities at or under the share that is right when planted.
_TEMPERATURE = 1.5


def group_spots(
    features: Array, sample: Array, n_niches: int | None, has_wide_borders: bool = False
) -> tuple[Array, pd.DataFrame]:
    """Each spot's probabilities, and the ICL of each number that was tried.

    With wide borders niches get one, rounder shape, or the broadest would take them whole.
    """
    rows = features[sample]
    n, d = rows.shape
    widest = np.inf if has_wide_borders else _BLUR[1]
    blur = float(np.clip(_BLUR_SHARE * rows[:, 0].std(), _BLUR[0], widest)) ** 2
    points = Points(rows, np.ones(n), np.tile(blur * np.eye(d), (n, 1, 1)))
    block, evidence = moments(rows, points.covariances), min(n, _MOST_EVIDENCE)

    def icl(fit: MixtureFit) -> float:
        """The blur all but fixes a niche's shape, so it pays for a weight, a centre and a width."""
        best = fit.mixture.log_joint(fit.mixture.distances(block)).max(axis=0)
        price = len(fit.mixture.weights) * (d + 2) * np.log(evidence)
        return float(price - 2 * evidence * best.mean())

    shrinkage = Shrinkage(np.full(d, 1e-9), 1e3 * n * has_wide_borders)
    sums = points.sums(np.zeros(n, int), 1)
    fits = [_best(points, shrinkage, [maximise(sums, sums[:, 0], shrinkage)])]
    scores, most = [icl(fits[0])], n_niches or min(MOST_NICHES, n // _SPOTS_PER_NICHE + 1)
    while len(fits) <= most and (n_niches or len(fits) <= np.argmin(scores) + _LOOK_AHEAD):
        fits.append(_best(points, shrinkage, _splits(fits[-1].mixture, blur)))
        scores.append(icl(fits[-1]))
    for k in range(len(fits) - 2, n_niches - 2 if n_niches else 0, -1):
        fits[k] = max(
            fits[k], _best(points, shrinkage, _less_one(fits[k + 1].mixture)), key=_likelihood
        )
    numbers = [n_niches] if n_niches else range(1, min(len(fits), most) + 1)
    scores = [icl(fits[number - 1]) for number in numbers]
    mixture = fits[numbers[int(np.argmin(scores))] - 1].mixture

    def probabilities(part: slice) -> Array:
        joint = mixture.log_joint(mixture.distances(moments(features[part]))) / _TEMPERATURE
        normalise(joint)
        return joint.T

    found = np.concatenate(map_blocks(probabilities, len(features), 8192))
    return found, pd.DataFrame({"niches": numbers, "icl": scores})


def _likelihood(fit: MixtureFit) -> float:
    return fit.history[-1]


def _best(points: Points, shrinkage: Shrinkage, starts: Iterable[Mixture]) -> MixtureFit:
    def run(start: Mixture, n_steps: int) -> MixtureFit:
        return fit_mixture(points, start, shrinkage, max_iter=n_steps, tol=1e-4)

    trials = sorted((run(start, _TRIAL_STEPS) for start in starts), key=_likelihood)
    return max((run(trial.mixture, 100) for trial in trials[-_FINALISTS:]), key=_likelihood)


def _splits(mixture: Mixture, blur: float) -> Iterator[Mixture]:
    """Each niche in turn as its two halves, cut across its longest axis."""
    for k, covariance in enumerate(mixture.covariances):
        variances, axes = np.linalg.eigh(covariance)
        step = axes[:, -1] * np.sqrt(2 / np.pi * max(variances[-1] - blur, 1e-8))
        with_copy, halves = np.append(np.arange(len(mixture.weights)), k), [k, -1]
        split = _of(mixture, with_copy)
        split.weights[halves] /= 2
        split.means[halves] += [step, -step]
        split.covariances[halves] -= np.outer(step, step)
        yield split


def _less_one(mixture: Mixture) -> Iterator[Mixture]:
    every = np.arange(len(mixture.weights))
    return (_of(mixture, np.delete(every, k)) for k in every)


def _of(mixture: Mixture, niches: Array) -> Mixture:
    return Mixture(mixture.weights[niches], mixture.means[niches], mixture.covariances[niches])
