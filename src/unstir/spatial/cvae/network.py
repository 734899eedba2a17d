"""A conditional variational autoencoder of counts from two platforms, 0 and 1, in JAX."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import tracker
from unstir.engine.row_solver.rows import proportions_of

_BATCH = 64  # from each platform
_STEPS_PER_EPOCH = 50
_MOST_EPOCHS = 30
_PATIENCE = 4
_MOST_HIDDEN = 128
_SHAPE = 5.0  # of the negative binomial
_VALIDATION_SHARE = 0.1

_Weights: TypeAlias = dict[str, tuple[jax.Array, jax.Array]]
_OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.adam(
        optax.warmup_cosine_decay_schedule(
            1e-5, 3e-3, _STEPS_PER_EPOCH, _MOST_EPOCHS * _STEPS_PER_EPOCH, 3e-4
        )
    ),
)


class _Scales(NamedTuple):
    """Each platform's own scaling of the genes, (2, n_genes)."""

    overall: Array
    centre: Array
    spread: Array


@dataclass(frozen=True)
class Network:
    """A trained autoencoder. `history` has each epoch's loss per spot."""

    weights: _Weights
    scales: _Scales
    history: pd.DataFrame

    def encode(self, counts: Array, platform: int) -> Array:
        """Each row's latent mean."""
        return np.asarray(_encode(self.weights, self.scales, counts, platform)[0])

    def decode(self, latent: Array, platform: int) -> Array:
        """Each gene's expected share of the counts."""
        return np.asarray(jnp.exp(_decode(self.weights, self.scales, latent, platform)))


def train(pseudo: Array, spots: Array, n_latent: int, rng: np.random.Generator) -> Network:
    """Fit rows of platforms 0 and 1, both in random order; keep the best epoch."""
    sides = pseudo, spots
    scales = _scales_of(sides)
    n_held = [max(1, int(_VALIDATION_SHARE * len(side))) for side in sides]
    held = [jnp.asarray(side[:n]) for side, n in zip(sides, n_held, strict=True)]
    used = [jnp.asarray(side[n:]) for side, n in zip(sides, n_held, strict=True)]
    best = weights = _initial_weights(spots.shape[1], n_latent, rng)
    state, losses = _OPTIMISER.init(weights), []
    held_noise = [rng.standard_normal((n, n_latent), np.float32) for n in n_held]
    epochs, track = range(_MOST_EPOCHS), tracker.get()
    for epoch in track(epochs, len(epochs), "Training the CVAE") if track else epochs:
        rows = [rng.integers(len(side), size=(_STEPS_PER_EPOCH, _BATCH)) for side in used]
        noise = rng.standard_normal((_STEPS_PER_EPOCH, 2, _BATCH, n_latent), np.float32)
        weights, state, loss = _epoch(weights, state, scales, used, rows, noise)
        losses.append((float(loss), float(_loss(weights, scales, held, held_noise))))
        best_epoch = int(np.argmin([validation for _, validation in losses]))
        if best_epoch == epoch:
            best = weights
        elif epoch - best_epoch >= _PATIENCE:
            break
    numbers = pd.RangeIndex(1, len(losses) + 1, name="epoch")
    return Network(best, scales, pd.DataFrame(losses, numbers, ["training", "validation"]))


def _logged(counts: Any, overall: Any) -> jax.Array:
    """In units of the gene's mean, where the logarithm does its work and a gain cancels."""
    return jnp.log1p(counts / (counts.sum(axis=1, keepdims=True) * overall + 0.1))


def _scales_of(sides: tuple[Array, Array]) -> _Scales:
    overall = np.array([proportions_of(side.sum(axis=0) + 0.5) for side in sides], np.float32)
    logged = [np.asarray(jax.jit(_logged)(*pair)) for pair in zip(sides, overall, strict=True)]
    centre, spread = (np.array([f(side, axis=0) for side in logged]) for f in (np.mean, np.std))
    return _Scales(overall, centre, spread + 0.1)


def _initial_weights(n_genes: int, n_latent: int, rng: np.random.Generator) -> _Weights:
    n_hidden = int(np.clip(np.sqrt(n_genes * n_latent), 32, _MOST_HIDDEN))

    def layer(n_in: int, n_out: int, gain: float) -> tuple[jax.Array, jax.Array]:
        matrix = rng.normal(0, gain / np.sqrt(n_in), (n_in, n_out))
        return jnp.asarray(matrix, jnp.float32), jnp.zeros(n_out, jnp.float32)

    return {
        "encoder": layer(n_genes + 1, n_hidden, 0.5),
        "latent": layer(n_hidden, 2 * n_latent, 0.1),
        "decoder": layer(n_latent + 1, n_hidden, 1),
        "genes": layer(n_hidden, n_genes, 0.1),
    }


def _through(inputs: Any, platform: Any, hidden: Any, output: Any) -> Any:
    matrix, bias = hidden
    return (
        jax.nn.elu(inputs @ matrix[1:] + (platform - 0.5) * matrix[0] + bias) @ output[0]
        + output[1]
    )


@jax.jit
def _encode(weights: _Weights, scales: _Scales, counts: Any, platform: Any) -> list[jax.Array]:
    """The latent mean and log variance."""
    logged = _logged(counts, scales.overall[platform])
    inputs = (logged - scales.centre[platform]) / scales.spread[platform]
    return jnp.split(_through(inputs, platform, weights["encoder"], weights["latent"]), 2, axis=1)


@jax.jit
def _decode(weights: _Weights, scales: _Scales, latent: Any, platform: Any) -> jax.Array:
    folds = _through(latent, platform, weights["decoder"], weights["genes"])
    return jax.nn.log_softmax(folds + jnp.log(scales.overall[platform]))


@jax.jit
def _loss(weights: _Weights, scales: _Scales, sides: Any, noise: Any) -> Any:
    """The negative evidence lower bound per spot, above that of a perfect fit."""
    total: Any = 0
    for platform, counts in enumerate(sides):
        mean, log_variance = _encode(weights, scales, counts, platform)
        log_variance = jnp.minimum(log_variance, 4)
        latent = mean + jnp.exp(log_variance / 2) * noise[platform]
        depth = counts.sum(axis=1, keepdims=True)
        log_rate = _decode(weights, scales, latent, platform) + jnp.log(depth)
        misfit = (counts + _SHAPE) * jnp.log((jnp.exp(log_rate) + _SHAPE) / (counts + _SHAPE))
        misfit += counts * (jnp.log(jnp.maximum(counts, 1)) - log_rate)
        divergence = (mean**2 + jnp.exp(log_variance) - log_variance - 1) / 2
        total += (misfit.sum() + divergence.sum()) / len(counts) / 2
    return total


@jax.jit
def _epoch(
    weights: _Weights, state: Any, scales: _Scales, sides: Any, rows: Any, noise: Any
) -> tuple[_Weights, Any, jax.Array]:
    def step(carried: Any, batch: Any) -> tuple[Any, jax.Array]:
        (weights, state), (rows, noise) = carried, batch
        counts = [side[chosen] for side, chosen in zip(sides, rows, strict=True)]
        loss, gradient = jax.value_and_grad(_loss)(weights, scales, counts, noise)
        updates, state = _OPTIMISER.update(gradient, state)
        return (optax.apply_updates(weights, updates), state), loss

    (weights, state), losses = jax.lax.scan(step, (weights, state), (rows, noise))
    return weights, state, losses.mean()
