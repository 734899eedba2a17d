"""Platform correction by a conditional variational autoencoder, after SDePER.

The reference is decoded into the slide's domain, so the slide keeps its raw counts.
"""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError
from unstir.spatial.cvae.diagnostics import CvaeDiagnostics
from unstir.spatial.cvae.pseudo_spots import PseudoSpots, pseudo_spots
from unstir.spatial.data.counts import shuffled
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.fit.learning import learn_model
from unstir.spatial.fit.model import SlideModel
from unstir.spatial.fit.panel import Panel
from unstir.spatial.fit.platform import Gains

if TYPE_CHECKING:
    from unstir.spatial.cvae.network import Network

log = logging.getLogger(__name__)

REFERENCE, SLIDE = 0, 1
_PSEUDO_SPOTS = 8000
_LANDMARKS = 4000  # the pseudo-spots that are decoded, and searched for neighbours
_SAMPLED_CELLS = 6000
_LEAST_SPOTS = 20
_MOST_LATENT = 96
_NEIGHBOURS = 10
_LEAST_GUESS = 0.01


@dataclass(frozen=True)
class Translation:
    """A trained network, with pseudo-spots of known `shares` placed in its `latent` space."""

    network: "Network"
    latent: Array
    shares: Array

    def gains(self) -> Array:
        """(n_types, n_genes): pseudo-spots rich in a type, decoded for the slide over as they were.

        The decoder blurs types on both sides alike, and in the ratio that cancels.
        """
        weights = self.shares.T**2 + 1e-6
        seen, own = (weights @ self.network.decode(self.latent, on) for on in (SLIDE, REFERENCE))
        return np.asarray(seen / own)

    def guess(self, counts: Array) -> Array:
        """Each spot's shares, from its nearest pseudo-spots in the latent space."""
        spots = self.network.encode(counts, SLIDE)
        squares = (self.latent**2).sum(axis=1) - 2 * spots @ self.latent.T  # less a constant
        nearest = np.argpartition(squares, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
        squares = np.take_along_axis(squares, nearest, axis=1)
        weights = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
        shares = proportions_of(np.einsum("sn,snk->sk", weights, self.shares[nearest]))
        return proportions_of(shares * (shares >= _LEAST_GUESS))

    def decoded(self, reference: TypeMeans, gains: Gains) -> TypeMeans:
        """The types' means that, with `gains`, give the decoded profiles. Cell sizes are kept."""
        sizes = (reference.means * gains.factors).sum(axis=1, keepdims=True)
        seen = sizes * proportions_of(reference.means * self.gains())
        return replace(reference, means=seen / gains.factors)

    def guiding(self, model: SlideModel) -> SlideModel:
        """Start each spot's fit from the guess, which its counts then correct."""
        added = len(model.profiles) - self.shares.shape[1]  # discovered types
        return replace(model, guess=lambda counts: np.pad(self.guess(counts), [(0, 0), (0, added)]))

    def diagnostics(self, panel: Panel, spots: Array, sample: Array) -> CvaeDiagnostics:
        """`panel` holds the reference as it was given, and `spots` the places of `sample`."""
        types, own = panel.reference.types, panel.reference.profiles
        guess = self.guess(sample)
        points = np.vstack([self.latent, self.network.encode(sample, SLIDE)])
        points -= points.mean(axis=0)
        axes = np.linalg.svd(points, full_matrices=False)[2][:2]
        latent = pd.DataFrame(points @ axes.T, columns=["PC1", "PC2"]).assign(
            on_slide=np.arange(len(points)) >= len(self.latent),
            main_type=pd.Categorical.from_codes(np.vstack([self.shares, guess]).argmax(1), types),
        )
        return CvaeDiagnostics(
            self.network.history,
            latent,
            pd.DataFrame(own, types, panel.names),
            pd.DataFrame(proportions_of(own * self.gains()), types, panel.names),
            pd.DataFrame(proportions_of(guess / panel.share_used), spots, types),
        )


def learn_translation(panel: Panel, sample: Array, gains: Gains, seed: int) -> Translation:
    from unstir.spatial.cvae.network import train  # JAX is optional, and slow to import

    if len(sample) < _LEAST_SPOTS:
        raise InputError(f"The CVAE needs {_LEAST_SPOTS} spots with counts, not {len(sample)}.")
    rng = np.random.default_rng(seed)
    pseudo = _like_the_slide(panel, sample, gains, seed, rng)
    n_latent = min(3 * len(panel.reference.types), _MOST_LATENT)
    network = train(pseudo.counts, sample, n_latent, rng)
    log.info("The CVAE trained for %d epochs.", len(network.history))
    latent = network.encode(pseudo.counts[:_LANDMARKS], REFERENCE)
    return Translation(network, latent, pseudo.shares[:_LANDMARKS])


def _like_the_slide(
    panel: Panel, sample: Array, gains: Gains, seed: int, rng: np.random.Generator
) -> PseudoSpots:
    """Pseudo-spots with the slide's depths and, as a first fit sees it, its mix of types."""
    if panel.cells is None:
        raise InputError("The CVAE needs single cells; give a reference with --labels.")
    (view, type_of), reference = panel.cells, panel.reference
    order = shuffled(view.rows, seed)
    order = order[type_of[order] >= 0]
    turn = pd.Series(order).groupby(type_of[order]).cumcount().to_numpy()
    chosen = order[np.argsort(turn, kind="stable")[:_SAMPLED_CELLS]]
    first = learn_model(sample, reference, gains, panel.directions)
    frequencies = (
        proportions_of(first.average / reference.means.sum(axis=1)) + first.frequencies
    ) / 2
    depths = rng.choice(sample.sum(axis=1), _PSEUDO_SPOTS)
    return pseudo_spots(view.take(chosen), type_of[chosen], frequencies, depths, rng)
