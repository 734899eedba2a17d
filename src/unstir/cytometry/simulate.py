"""Blood cells with known types, as a flow cytometer would record them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cytometry.reading.fcs import Channel, write_fcs
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing

MARKERS = "CD3 CD4 CD8 CD45RA CCR7 CD19 CD27 CD56 CD16 CD14 HLA-DR CD11c CD123".split()  # noqa: SIM905
RARE_TYPE = "plasmacytoid DC"
_TYPES = {  # the share of the events, and the markers that they carry
    "naive CD4 T": (0.20, "CD3 CD4 CD45RA CCR7 CD27"),
    "central memory CD4 T": (0.12, "CD3 CD4 CCR7 CD27"),
    "effector memory CD4 T": (0.07, "CD3 CD4"),
    "naive CD8 T": (0.11, "CD3 CD8 CD45RA CCR7 CD27"),
    "effector CD8 T": (0.08, "CD3 CD8 CD45RA"),
    "naive B": (0.08, "CD19 CD45RA CCR7 HLA-DR"),
    "memory B": (0.03, "CD19 CD45RA CCR7 CD27 HLA-DR"),
    "NK": (0.10, "CD56 CD16 CD45RA"),
    "classical monocyte": (0.17, "CD14 HLA-DR CD11c"),
    "non-classical monocyte": (0.03, "CD16 HLA-DR CD11c CD45RA"),
    "conventional DC": (0.01, "HLA-DR CD11c"),
    RARE_TYPE: (0.0, "CD123 HLA-DR CD45RA"),
}
_CARRIED = np.array([[m in carried.split() for m in MARKERS] for _, carried in _TYPES.values()])
_BRIGHTNESS = np.geomspace(4000, 30000, len(MARKERS))[np.arange(len(MARKERS)) * 5 % len(MARKERS)]
_SPILLOVER = (
    np.eye(len(MARKERS)) + 0.15 * np.eye(len(MARKERS), k=1) + 0.03 * np.eye(len(MARKERS), k=-1)
)
_TOP = 262144
_FATES = {"kept": 0.65, "debris": 0.2, "doublet": 0.05, "dead": 0.1}


@dataclass(frozen=True)
class SimulatedSample:
    """`intensities` are compensated; `events` are their arcsinh; `types` are the truth."""

    intensities: pd.DataFrame
    types: pd.Categorical

    @property
    def events(self) -> pd.DataFrame:
        return np.arcsinh(self.intensities / 150)

    def write_fcs(self, path: str | Path) -> None:
        """Write the raw form: with spillover and its keyword, and with time and scatter."""
        n = len(self.types)
        size = 60000 + 12000 * np.random.default_rng(n).standard_normal((n, 2), np.float32)
        _write(path, self.intensities.to_numpy(), {"FSC-A": size[:, 0], "SSC-A": size[:, 1]})

    def write_ungated(self, path: str | Path, seed: int = 0) -> Array:
        """As `write_fcs`, with some cells turned into debris, doublets or dead ones, and a dye.

        Returns the true status of each event.
        """
        n, rng = len(self.types), np.random.default_rng(seed)
        status = rng.choice(list(_FATES), n, p=list(_FATES.values()))
        is_large = np.array(["mono" in name or "DC" in name for name in self.types.categories])
        size = np.where(is_large[self.types.codes], 110_000, 60_000) * rng.lognormal(0, 0.12, n)
        light, other = self.intensities.to_numpy().copy(), rng.permutation(n)
        is_debris, is_doublet, is_dead = (status == name for name in list(_FATES)[1:])
        size[is_debris] = 5000 + rng.exponential(7000, is_debris.sum())
        light[is_debris] = rng.normal(40, 90, light[is_debris].shape)
        height = size / (1 + size / 10**6) * rng.lognormal(0, 0.03, n)
        size[is_doublet] += np.maximum(size[other], 50_000)[is_doublet]
        light[is_doublet] += light[other][is_doublet]
        light[is_dead] += rng.lognormal(6.5, 0.5, (is_dead.sum(), 1))  # they bind every antibody
        others = {
            "FSC-A": size,
            "FSC-H": height,
            "SSC-A": size**1.5 / 600 * rng.lognormal(0, 0.2, n),
            "Live/Dead": np.where(is_dead, 20_000, 150) * rng.lognormal(0, 0.5, n),
        }
        _write(path, light, others)
        return status


def _write(path: str | Path, light: Array, others: dict[str, Array]) -> None:
    detectors = [f"FL{j + 1}-A" for j in range(len(MARKERS))]
    values = np.column_stack([*others.values(), light @ _SPILLOVER.astype(np.float32)])
    values = np.c_[np.arange(len(light), dtype=np.float32), np.minimum(values, _TOP - 1)]
    channels = [Channel(name, "", _TOP) for name in ("Time", *others)]
    channels += [Channel(*pair, _TOP) for pair in zip(detectors, MARKERS, strict=True)]
    spillover = ",".join(map(str, [len(MARKERS), *detectors, *_SPILLOVER.ravel()]))
    write_fcs(path, values, channels, {"spillover": spillover})


def simulate_sample(
    n_events: int = 20_000,
    *,
    rare_share: float = 0.005,
    abundances: Mapping[str, float] | None = None,
    levels: Mapping[tuple[str, str], float] | None = None,
    variation: float = 0.3,
    seed: int = 0,
) -> SimulatedSample:
    """Twelve cell types on 13 markers, with heavy tails. Their shares vary with the seed.

    Parameters
    ----------
    n_events
        The number of cells.
    rare_share
        That of the plasmacytoid dendritic cells.
    abundances
        Factors on some types' usual numbers: {"NK": 2}.
    levels
        Factors on a marker's intensity in one type: {("memory B", "HLA-DR"): 1.5}.
    variation
        The SD of the logarithm of a type's number, from donor to donor.
    seed
        Stands for the donor.

    Returns
    -------
    SimulatedSample
        Its `events` and `intensities`, their true `types`, and `write_fcs(path)`.
    """
    rng, gains = np.random.default_rng(seed), np.ones(_CARRIED.shape)
    shares = np.array([share for share, _ in _TYPES.values()])
    shares *= rng.lognormal(0, variation, len(_TYPES))
    for (name, marker), factor in (levels or {}).items():
        gains[_place(name, list(_TYPES)), _place(marker, MARKERS)] = factor
    shares *= (1 - rare_share) / shares.sum()
    shares[-1] = rare_share
    for name, factor in (abundances or {}).items():
        shares[_place(name, list(_TYPES))] *= factor
        shares /= shares.sum()
    types = rng.choice(len(_TYPES), n_events, p=shares)
    values = np.empty((n_events, len(MARKERS)), np.float32)
    size = 0.2 * rng.standard_normal(n_events)
    for j, brightness in enumerate(_BRIGHTNESS):
        level: Array = np.where(_CARRIED[types, j], brightness, 40) * gains[types, j]
        light = level * np.exp(size + 0.35 * rng.standard_t(8, n_events))
        values[:, j] = light + rng.normal(0, 90, n_events)
    table = pd.DataFrame(values, columns=MARKERS, copy=False)
    return SimulatedSample(table, pd.Categorical.from_codes(types, list(_TYPES)))


def simulated_cell_types() -> pd.DataFrame:
    """The definitions of the simulated types.

    Returns
    -------
    DataFrame
        "hi" or "lo" for each type and marker, as `cell_types` takes them.
    """
    index = pd.Index(list(_TYPES), name="cell type")
    return pd.DataFrame(np.where(_CARRIED, "hi", "lo"), index, MARKERS)


def _place(name: str, names: list[str]) -> int:
    if name not in names:
        raise InputError(f"The simulation has no {name!r}; it has {listing(names, len(names))}.")
    return names.index(name)
