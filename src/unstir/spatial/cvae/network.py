"""A conditional variational autoencoder of rows from two platforms, 0 and 1, in JAX."""

import logging
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import tracker

log = logging.getLogger(__name__)

_Weights: TypeAlias = dict[str, list[dict[str, Any]]]  # the layers of the encoder and the decoder
_Moments: TypeAlias = dict[str, list[Any]]  # of each layer's outputs, for batch normalisation
_Sides: TypeAlias = tuple[Array, Array]

_LARGEST_LOG_VARIANCE = 4  # keeps an early step from overflowing
_MOMENT_BATCHES = 16  # enough rows to fix what batch normalisation applies after training
_ROWS_AT_ONCE = 2048
# On one thread, sums are in one order on every machine size; the layers are too small for more.
_compiled = partial(jax.jit, compiler_options={"xla_cpu_multi_thread_eigen": False})


class Coding(Protocol):
    """How rows enter and leave the network. A NamedTuple of arrays, so that JAX can trace it."""

    def inputs(self, rows: Any, platform: int) -> Any: ...

    def condition(self, platform: int) -> Any:
        """The number by which the network knows the platform."""

    def outputs(self, last_layer: Any, platform: int) -> Any: ...

    def misfit(self, rows: Any, last_layer: Any, platform: int) -> Any:
        """Summed over rows and genes, in the units of the latent's divergence."""


class Design(NamedTuple):
    """The network's shape and its training. A batch has `batch` rows of each platform."""

    n_latent: int
    hidden: tuple[int, ...]  # the decoder's widths; the encoder mirrors them
    batch_norm: bool
    batch: int
    steps_per_epoch: int
    epochs: int
    least_epochs: int
    patience: int  # epochs without a gain, after which training ends
    warmup_epochs: int
    decay_epochs: int  # when the learning rate has fallen from `rates[0]` to `rates[1]`
    rates: tuple[float, float]
    largest_gradient: float


@dataclass(frozen=True)
class Network:
    """A trained autoencoder. `history` has each epoch's loss per row."""

    weights: _Weights
    moments: _Moments
    coding: Coding
    history: pd.DataFrame

    def encode(self, rows: Array, platform: int) -> Array:
        """Each row's latent mean."""
        return self._in_parts(_encode, rows, platform)

    def decode(self, latent: Array, platform: int) -> Array:
        return self._in_parts(_decode, latent, platform)

    def _in_parts(self, apply: Any, rows: Array, platform: int) -> Array:
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        fixed = self.weights, self.moments, self.coding
        return np.concatenate([apply(*fixed, part, platform) for part in parts])


def train(
    used: _Sides, held: _Sides, coding: Coding, design: Design, rng: np.random.Generator
) -> Network:
    """Fit the rows `used`, and keep the epoch that does best on those `held` out."""

    def noise(*shape: int) -> Array:
        return rng.standard_normal((*shape, design.n_latent), np.float32)

    def draw(*shape: int) -> list[Array]:
        return [side[rng.integers(len(side), size=shape)] for side in used]

    weights = _initial_weights(used[0].shape[1], design, rng)
    state, moments = _optimiser(design).init(weights), dict[str, list[Any]]()
    checked = jax.device_put((held, noise(sum(map(len, held)))))
    n_typical = _MOMENT_BATCHES * design.batch * design.batch_norm
    typical = jax.device_put((draw(n_typical), noise(2 * n_typical)))
    best, losses = (weights, moments), []
    epochs, track = range(design.epochs), tracker.get()
    for epoch in track(epochs, len(epochs), "Training the CVAE") if track else epochs:
        steps = design.steps_per_epoch
        batches = draw(steps, design.batch), noise(steps, 2 * design.batch)
        weights, state, loss = _epoch(weights, state, coding, batches, design)
        if design.batch_norm:
            moments = _score(weights, {}, coding, *typical)[1]
        losses.append((float(loss), float(_score(weights, moments, coding, *checked)[0])))
        best_epoch = int(np.argmin(np.nan_to_num(losses, nan=np.inf)[:, 1]))
        if best_epoch == epoch:
            best = weights, moments
        elif epoch - best_epoch >= design.patience and epoch >= design.least_epochs:
            break
    log.info("The CVAE trained for %d epochs.", len(losses))
    numbers = pd.RangeIndex(1, len(losses) + 1, name="epoch")
    return Network(*best, coding, pd.DataFrame(losses, numbers, ["training", "validation"]))


def _optimiser(design: Design) -> Any:
    steps, (peak, last) = design.steps_per_epoch, design.rates
    rate = optax.warmup_cosine_decay_schedule(
        1e-5, peak, design.warmup_epochs * steps, design.decay_epochs * steps, last
    )
    return optax.chain(optax.clip_by_global_norm(design.largest_gradient), optax.adam(rate))


def _initial_weights(n_genes: int, design: Design, rng: np.random.Generator) -> _Weights:
    def layers(widths: list[int], first_gain: float) -> list[dict[str, Any]]:
        gains = [first_gain, *[1.0] * (len(widths) - 3), 0.1]  # so the outputs start near zero
        return [
            {
                "matrix": rng.normal(0, gain / np.sqrt(n_in), (n_in, n_out)).astype(np.float32),
                "bias": np.zeros(n_out, np.float32),
                **({"scale": np.ones(n_out, np.float32)} if design.batch_norm else {}),
            }
            for (n_in, n_out), gain in zip(pairwise(widths), gains, strict=True)
        ]

    return {
        "encoder": layers([n_genes + 1, *design.hidden[::-1], 2 * design.n_latent], 0.5),
        "decoder": layers([design.n_latent + 1, *design.hidden, n_genes], 1),
    }


def _through(
    weights: _Weights, moments: _Moments, part: str, values: Any, condition: Any
) -> tuple[Any, list[Any]]:
    """The last layer of a part, and the moments it was normalised by: the batch's, if not given."""
    applied = []
    for i, layer in enumerate(weights[part]):
        matrix = layer["matrix"]
        values = jax.nn.elu(values) @ matrix if i else values @ matrix[1:] + condition * matrix[0]
        if "scale" in layer:
            mean, variance = moments[part][i] if moments else (values.mean(0), values.var(0))
            applied.append((mean, variance))
            values = layer["scale"] * (values - mean) * jax.lax.rsqrt(variance + 1e-3)
        values += layer["bias"]
    return values, applied


@partial(_compiled, static_argnames="platform")
def _encode(weights: _Weights, moments: _Moments, coding: Coding, rows: Any, platform: int) -> Any:
    inputs, condition = coding.inputs(rows, platform), coding.condition(platform)
    return jnp.split(_through(weights, moments, "encoder", inputs, condition)[0], 2, axis=1)[0]


@partial(_compiled, static_argnames="platform")
def _decode(
    weights: _Weights, moments: _Moments, coding: Coding, latent: Any, platform: int
) -> Any:
    last_layer, _ = _through(weights, moments, "decoder", latent, coding.condition(platform))
    return coding.outputs(last_layer, platform)


def _loss(
    weights: _Weights, moments: _Moments, coding: Coding, sides: Any, noise: Any
) -> tuple[Any, _Moments]:
    """The negative evidence lower bound per row, above that of a perfect fit.

    The platforms count equally, unless one has no rows.
    """
    inputs = jnp.vstack([coding.inputs(rows, on) for on, rows in enumerate(sides)])
    condition = jnp.vstack(
        [jnp.full((len(rows), 1), coding.condition(on)) for on, rows in enumerate(sides)]
    )
    encoded, of_encoder = _through(weights, moments, "encoder", inputs, condition)
    mean, log_variance = jnp.split(encoded, 2, axis=1)
    log_variance = jnp.minimum(log_variance, _LARGEST_LOG_VARIANCE)
    latent = mean + jnp.exp(log_variance / 2) * noise
    decoded, of_decoder = _through(weights, moments, "decoder", latent, condition)
    divergence = (mean**2 + jnp.exp(log_variance) - log_variance - 1) / 2
    parts = (jnp.split(x, [len(sides[0])]) for x in (decoded, divergence))
    losses = [
        (coding.misfit(rows, last_layer, on) + of_latent.sum()) / len(rows)
        for on, (rows, last_layer, of_latent) in enumerate(zip(sides, *parts, strict=True))
        if len(rows)
    ]
    return sum(losses) / len(losses), {"encoder": of_encoder, "decoder": of_decoder}


_score = _compiled(_loss)


@partial(_compiled, static_argnames="design")
def _epoch(
    weights: _Weights, state: Any, coding: Coding, batches: Any, design: Design
) -> tuple[_Weights, Any, jax.Array]:
    def step(carried: Any, batch: Any) -> tuple[Any, jax.Array]:
        weights, state = carried
        (loss, _), gradient = jax.value_and_grad(_loss, has_aux=True)(weights, {}, coding, *batch)
        updates, state = _optimiser(design).update(gradient, state)
        return (optax.apply_updates(weights, updates), state), loss

    (weights, state), losses = jax.lax.scan(step, (weights, state), batches)
    return weights, state, losses.mean()
