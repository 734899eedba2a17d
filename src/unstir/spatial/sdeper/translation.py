"""SDePER's use of the CVAE: spots and cells are both decoded as the reference would see them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks
from unstir.spatial.cvae.codings import RangeCoding
from unstir.spatial.cvae.landmarks import MOST_LANDMARKS, REFERENCE, SLIDE, Landmarks
from unstir.spatial.cvae.network import Design, train
from unstir.spatial.cvae.pseudo_spots import pick_cells
from unstir.spatial.sdeper.filters import Cells
from unstir.spatial.sdeper.options import Options

# These are SDePER's.
_PSEUDO_SPOTS_PER_SHARE = 100
_BALANCED_SIZE = 1.5  # of each type, over that of the largest
_CELLS_IN_FILLER = (2, 3)
_SPOTS_IN_MIX = (2, 6)
_VALIDATION_SHARE = 0.2
_BATCH = 128
_LEAST_EPOCHS, _WARMUP_EPOCHS, _DECAY_EPOCHS, _PATIENCE = 30, 3, 203, 40
_LAST_RATE = 5e-4

# SDePER's epoch passes over all rows, 600 batches or more. On these few, the validation loss ends
# as low as on four times as many.
_MOST_STEPS_PER_EPOCH = 8
_MOST_HELD_ROWS = 512  # of each platform; scoring them costs a tenth of such an epoch
_MOST_CELLS_OF_TYPE = 2000  # bounds memory, as every type is filled up past the largest


class Translated(NamedTuple):
    """The decoded `spots` as counts and `cells` as fractions, and what the network learnt."""

    spots: Array
    cells: Array
    type_of: Array
    latent: Array  # of the spots
    guess: Array
    landmarks: Landmarks
    history: pd.DataFrame


def translate(spots: Array, reference: Cells, options: Options, seed: int) -> Translated:
    """`spots` is depth-normalised. Both sides are on the same genes, and in random order."""
    rng, n_types = np.random.default_rng(seed), len(reference.types)
    turn = pd.Series(reference.type_of).groupby(reference.type_of).cumcount().to_numpy()
    cells = reference.normalised[turn < _MOST_CELLS_OF_TYPE].toarray()
    type_of = reference.type_of[turn < _MOST_CELLS_OF_TYPE]
    n_pseudo = min(_PSEUDO_SPOTS_PER_SHARE * len(spots) * n_types, options.n_pseudo_spot)
    sizes = rng.integers(options.pseudo_spot_min_cell, options.pseudo_spot_max_cell + 1, n_pseudo)
    pseudo = _means(rng.multinomial(sizes, np.full(n_types, 1 / n_types)), type_of, rng)
    balanced, kinds = _balanced(type_of, rng)
    n_mixes = n_pseudo // 2 * options.use_spatial_pseudo
    sizes = rng.integers(*_SPOTS_IN_MIX, (n_mixes, 1), endpoint=True)
    mixes = _means(sizes, np.zeros(len(spots), int), rng)

    held_cells, used_cells = _split([pseudo, balanced], rng)
    held_spots, used_spots = _split([mixes], rng)
    used_spots = sparse.vstack([sparse.eye_array(len(spots), dtype=np.float32), used_spots], "csr")
    used = _logged(used_cells, cells), _logged(used_spots, spots)
    held = _logged(held_cells, cells), _logged(held_spots, spots)
    coding = RangeCoding.of(used, float(options.cvae_input_scaler))
    network = train(used, held, coding, _design(used, n_types, options), rng)

    known = used_cells[rng.permutation(len(used[REFERENCE]))[:MOST_LANDMARKS]]
    landmarks = Landmarks(
        network.encode(_logged(known, cells), REFERENCE), known @ np.eye(n_types)[type_of]
    )
    latent = network.encode(used[SLIDE][: len(spots)], SLIDE)
    guess = map_blocks(lambda rows: landmarks.guess(latent[rows]), len(latent), 512)
    of_cells = network.encode(_logged(balanced, cells), REFERENCE)
    spots, cells = (np.expm1(network.decode(x, REFERENCE)) for x in (latent, of_cells))
    counts = np.rint(spots * options.seq_depth_scaler)
    return Translated(counts, cells, kinds, latent, np.vstack(guess), landmarks, network.history)


def _means(members: Array, type_of: Array, rng: np.random.Generator) -> Matrix:
    """Rows of weights that average random cells, as many of each type as `members` says."""
    picks = pick_cells(members, type_of, rng)
    picks.data /= np.repeat(members.sum(axis=1), np.diff(picks.indptr))
    return picks


def _balanced(type_of: Array, rng: np.random.Generator) -> tuple[Matrix, Array]:
    """Means of a few cells that make all types equally large, then the cells; and their types."""
    n_cells = np.bincount(type_of)
    n_added = int(_BALANCED_SIZE * n_cells.max()) - n_cells
    kinds = rng.permutation(np.repeat(np.arange(len(n_cells)), n_added))
    sizes = rng.integers(*_CELLS_IN_FILLER, (len(kinds), 1), endpoint=True)
    fillers = _means(sizes * np.eye(len(n_cells), dtype=int)[kinds], type_of, rng)
    themselves = sparse.eye_array(len(type_of), dtype=np.float32)
    return sparse.vstack([fillers, themselves], "csr"), np.concatenate([kinds, type_of])


def _split(groups: list[Matrix], rng: np.random.Generator) -> tuple[Matrix, Matrix]:
    """A sample of the first rows of each group, for validation, and all of the rest."""
    cuts = [int(np.ceil(_VALIDATION_SHARE * group.shape[0])) for group in groups]
    held = sparse.vstack([group[:cut] for group, cut in zip(groups, cuts, strict=True)], "csr")
    used = sparse.vstack([group[cut:] for group, cut in zip(groups, cuts, strict=True)], "csr")
    return held[rng.permutation(sum(cuts))[:_MOST_HELD_ROWS]], used


def _logged(weights: Matrix, rows: Array) -> Array:
    logged = np.empty((weights.shape[0], rows.shape[1]), np.float32)
    map_blocks(lambda part: np.log1p(weights[part] @ rows, out=logged[part]), len(logged), 2048)
    return logged


def _design(used: tuple[Array, Array], n_types: int, options: Options) -> Design:
    n_latent, n_genes = 3 * n_types, used[0].shape[1]
    widths = np.geomspace(n_latent, n_genes, options.num_hidden_layer + 2)[1:-1]
    return Design(
        n_latent,
        hidden=tuple(map(int, widths)),
        batch_norm=options.use_batch_norm,
        batch=_BATCH,
        steps_per_epoch=min(-(-max(map(len, used)) // _BATCH), _MOST_STEPS_PER_EPOCH),
        epochs=max(options.cvae_train_epoch, _LEAST_EPOCHS),
        least_epochs=_DECAY_EPOCHS,  # short epochs at a high rate stall by chance
        patience=_PATIENCE,
        warmup_epochs=_WARMUP_EPOCHS,
        decay_epochs=_DECAY_EPOCHS,
        rates=(options.cvae_init_lr, _LAST_RATE),
        largest_gradient=n_genes,  # SDePER's 1, as its loss is this one over the number of genes
    )
