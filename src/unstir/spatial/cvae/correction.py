"""Platform correction by a conditional variational autoencoder, after SDePER.

The reference is decoded into the slide's domain, so the slide keeps its raw counts.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError
from unstir.spatial.cvae.diagnostics import CvaeDiagnostics
from unstir.spatial.cvae.landmarks import MOST_LANDMARKS, REFERENCE, SLIDE, Landmarks
from unstir.spatial.cvae.pseudo_spots import PseudoSpots, pseudo_spots
from unstir.spatial.data.counts import shuffled
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.fit.learning import learn_model
from unstir.spatial.fit.model import SlideModel
from unstir.spatial.fit.panel import Panel
from unstir.spatial.fit.platform import Gains

if TYPE_CHECKING:
    from unstir.spatial.cvae.network import Network

_PSEUDO_SPOTS = 8000
_SAMPLED_CELLS = 6000
_LEAST_SPOTS = 20
_MOST_LATENT = 96
_MOST_HIDDEN = 128
_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Translation:
    """A trained network, with pseudo-spots placed in its latent space."""

    network: "Network"
    landmarks: Landmarks

    def gains(self) -> Array:
        """(n_types, n_genes): pseudo-spots rich in a type, decoded for the slide over as they were.

        The decoder blurs types on both sides alike, and in the ratio that cancels.
        """
        latent, weights = self.landmarks.latent, self.landmarks.shares.T**2 + 1e-6
        seen, own = (weights @ self.network.decode(latent, on) for on in (SLIDE, REFERENCE))
        return np.asarray(seen / own)

    def guess(self, counts: Array) -> Array:
        """Each spot's shares, from its nearest pseudo-spots in the latent space."""
        return self.landmarks.guess(self.network.encode(counts, SLIDE))

    def decoded(self, reference: TypeMeans, gains: Gains) -> TypeMeans:
        """The types' means that, with `gains`, give the decoded profiles. Cell sizes are kept."""
        sizes = (reference.means * gains.factors).sum(axis=1, keepdims=True)
        seen = sizes * proportions_of(reference.means * self.gains())
        return replace(reference, means=seen / gains.factors)

    def guiding(self, model: SlideModel) -> SlideModel:
        """Start each spot's fit from the guess, which its counts then correct."""
        added = len(model.profiles) - self.landmarks.shares.shape[1]  # discovered types
        return replace(model, guess=lambda counts: np.pad(self.guess(counts), [(0, 0), (0, added)]))

    def diagnostics(self, panel: Panel, spots: Array, sample: Array) -> CvaeDiagnostics:
        """`panel` holds the reference as it was given, and `spots` the places of `sample`."""
        types, own = panel.reference.types, panel.reference.profiles
        latent = self.network.encode(sample, SLIDE)
        guess = self.landmarks.guess(latent)
        return CvaeDiagnostics(
            self.network.history,
            self.landmarks.with_spots(latent, guess, types),
            pd.DataFrame(own, types, panel.names),
            pd.DataFrame(proportions_of(own * self.gains()), types, panel.names),
            pd.DataFrame(proportions_of(guess / panel.share_used), spots, types),
        )


def learn_translation(panel: Panel, sample: Array, gains: Gains, seed: int) -> Translation:
    if len(sample) < _LEAST_SPOTS:
        raise InputError(f"The CVAE needs {_LEAST_SPOTS} spots with counts, not {len(sample)}.")
    rng = np.random.default_rng(seed)
    pseudo = _like_the_slide(panel, sample, gains, seed, rng)
    network = _trained((pseudo.counts, sample), len(panel.reference.types), rng)
    latent = network.encode(pseudo.counts[:MOST_LANDMARKS], REFERENCE)
    return Translation(network, Landmarks(latent, pseudo.shares[:MOST_LANDMARKS]))


def _trained(sides: tuple[Array, Array], n_types: int, rng: np.random.Generator) -> "Network":
    """The rows of both sides are in random order."""
    from unstir.spatial.cvae.codings import CountCoding  # JAX is optional, and slow to import
    from unstir.spatial.cvae.network import Design, train

    n_latent = min(3 * n_types, _MOST_LATENT)
    design = Design(
        n_latent,
        hidden=(int(np.clip(np.sqrt(sides[0].shape[1] * n_latent), 32, _MOST_HIDDEN)),),
        batch_norm=False,
        batch=64,
        steps_per_epoch=50,
        epochs=30,
        least_epochs=0,
        patience=4,
        warmup_epochs=1,
        decay_epochs=30,
        rates=(3e-3, 3e-4),
        largest_gradient=1.0,
    )
    parts = (np.split(side, [max(1, int(_VALIDATION_SHARE * len(side)))]) for side in sides)
    held, used = zip(*parts, strict=True)
    return train(used, held, CountCoding.of(sides), design, rng)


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
