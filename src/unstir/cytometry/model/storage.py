"""A fitted model as versioned JSON."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unstir.cytometry.cleanup.gates import GATED, Gate
from unstir.cytometry.cohort.batches import Batches
from unstir.cytometry.cohort.cleaning import Cleanup
from unstir.cytometry.cohort.panel import MOST_MARKERS, PanelMarker
from unstir.cytometry.cohort.pooling import Recipe
from unstir.cytometry.fit.learning import Learned
from unstir.cytometry.fit.markers import GRID_POINTS, Marker
from unstir.cytometry.fit.pieces import Pieces
from unstir.cytometry.fit.scaling import Scaling
from unstir.cytometry.fit.tree import MergeTree
from unstir.cytometry.model.naming import CellTypes, lineage
from unstir.cytometry.preprocessing.alignment import Reference
from unstir.cytometry.preprocessing.compensation import MODES
from unstir.cytometry.preprocessing.transforms import Transform
from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import Mixture
from unstir.errors import InputError
from unstir.io.files import reading

FORMAT, VERSION = "unstir population model", 2
_MOST_BYTES = 200 * 10**6  # the largest fit takes about 120 MB
_SINCE_VERSION_1: dict[str, Any] = {
    "states": [],
    "cleanup": None,
    "batches": None,
    "parents": {},
    "by_hand": {},
}
_LARGEST = 1e6  # on the model's scale, where a marker spans about 1


class Stored(NamedTuple):
    """The parts of a model. The names of their fields are the file's keys."""

    settings: dict[str, Any]
    recipe: Recipe
    compensation: str | pd.DataFrame
    learned: Learned
    populations: Array
    cell_types: CellTypes


def model_file(path: str | Path) -> Path:
    return Path(path, "model.json") if Path(path).is_dir() else Path(path)


def write_model(path: Path, stored: Stored) -> None:
    content = {"format": FORMAT, "version": VERSION, **stored._asdict()}
    content |= vars(content.pop("recipe")) | vars(content.pop("cell_types"))
    path.write_text(json.dumps(content, default=_plain) + "\n", encoding="utf-8")


def read_model(path: Path) -> Stored:
    with reading(path, "a population model"):
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is not a model, which has at most {_MOST_BYTES // 10**6} MB.")
        text = path.read_bytes()
        content = json.loads(text) if FORMAT.encode() in text else None
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise InputError(f"{path} is not a model; give the model.json of 'unstir cluster'.")
        if content["version"] > VERSION:
            raise InputError(f"{path} comes from a later release of unstir; upgrade to read it.")
        content = _SINCE_VERSION_1 | content if content["version"] == 1 else content
        learned, populations = _learned(content["learned"]), np.array(content["populations"], int)
        given = content["compensation"]
        compensation = given if isinstance(given, str) else pd.DataFrame(**given, dtype=float)
        stored = Stored(
            content["settings"],
            _recipe(content),
            compensation,
            learned,
            populations,
            _cell_types(content),
        )
        # Refuse a damaged file now, rather than fail or mislabel later.
        with np.errstate(all="raise", under="ignore"):
            checks = (
                _has_its_shapes,
                _has_sound_numbers,
                _has_sound_tree,
                _has_sound_reading,
                _has_sound_pieces,
            )
            if not all(check(stored) for check in checks):
                raise ValueError("its parts do not fit together")
        return stored


def _has_its_shapes(stored: Stored) -> bool:
    learned, k, d = stored.learned, len(stored.populations), len(stored.recipe.panel)
    scaling, mixture = learned.scaling, learned.mixture
    n_whole = learned.pieces.origins[-1] + 1 if learned.pieces else k
    by_shape = [
        ((d,), [scaling.centre, scaling.unit]),
        ((2, d), [scaling.limits, scaling.fences]),
        ((k,), [stored.populations, learned.shares]),
        ((k, d), [learned.means, learned.variances]),
        ((n_whole,), [mixture.weights]),
        ((n_whole, d), [mixture.means]),
        ((n_whole, d, d), [mixture.covariances]),
        ((k - 1, 2), [learned.tree.pairs]),
        ((k - 1,), [learned.tree.separations]),
        ((learned.history.size,), [learned.history]),
        *(((GRID_POINTS,), [m.grid, m.shares]) for m in learned.markers),
        *(((len(m.cutoffs),), [m.cutoffs]) for m in learned.markers),
    ]
    return len(learned.markers) == d <= MOST_MARKERS and all(
        part.shape == shape and np.isfinite(part).all()
        for shape, parts in by_shape
        for part in parts
    )


def _has_sound_numbers(stored: Stored) -> bool:
    learned = stored.learned
    scaling, mixture = learned.scaling, learned.mixture
    shares = [learned.shares, mixture.weights, *(marker.shares for marker in learned.markers)]
    scaled = [scaling.apply(scaling.limits), learned.means, learned.variances, mixture.means]
    return bool(
        all(part.min() >= 0 and abs(part.sum() - 1) < 1e-3 for part in shares)
        and all(np.abs(part).max() < _LARGEST for part in [*scaled, mixture.covariances])
        and all(np.diff(m.grid).min() > 0 and np.ptp(m.grid) < _LARGEST for m in learned.markers)
        and all(type(m.n_components) is int and m.n_components in range(9) for m in learned.markers)
        and min(scaling.unit.min(), learned.shares.min()) > 0
        and learned.variances.min() >= 0
        and np.linalg.eigvalsh(mixture.covariances).min() > 1 / _LARGEST
        and np.allclose(mixture.covariances, mixture.covariances.transpose(0, 2, 1), atol=1e-5)
        and all(isinstance(x, int | float) for x in (mixture.dof, learned.unusual_below))
        and 1 <= mixture.dof < _LARGEST
        and abs(learned.unusual_below) < _LARGEST
    )


def _has_sound_tree(stored: Stored) -> bool:
    tree, populations = stored.learned.tree, stored.populations
    counts = range(1, len(populations) + 1)
    return (
        type(tree.automatic_count) is int
        and tree.automatic_count in counts
        and sorted(tree.pairs[:, 1]) == list(counts[:-1])
        and not tree.cut(1).any()
        and np.array_equal(np.unique(populations), np.arange(len(set(populations))))
    )


def _has_sound_pieces(stored: Stored) -> bool:
    if not (pieces := stored.learned.pieces):
        return True
    return (
        pieces.sides.shape == (len(stored.populations), len(pieces.columns))
        and pieces.origins.shape == stored.populations.shape
        and pieces.origins[0] == 0
        and {*np.diff(pieces.origins)} <= {0, 1}
        and set() < {*pieces.columns} <= {*range(len(stored.recipe.panel))}
    )


def _has_sound_reading(stored: Stored) -> bool:
    panel, compensation = stored.recipe.panel + stored.recipe.states, stored.compensation
    if isinstance(compensation, str):
        is_known = compensation in MODES
    else:
        is_known = 0 < len(compensation) <= len(compensation.columns)
    return (
        is_known
        and len({marker.name for marker in panel}) == len(panel)
        and all(isinstance(text, str) for m in panel for text in (m.name, m.channel, m.label))
        and all(np.diff(m.transform(np.array([1.0, 1e3], np.float32))) > 0 for m in panel)
    )


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("split")
    return value.tolist() if hasattr(value, "tolist") else asdict(value)


def _recipe(content: dict[str, Any]) -> Recipe:
    panel, states = (
        [PanelMarker(**{**m, "transform": Transform(**m["transform"])}) for m in content[part]]
        for part in ("panel", "states")
    )
    if cleanup := content["cleanup"]:
        gates = {key: [_gate(**gate) for gate in own] for key, own in cleanup["gates"].items()}
        cleanup = replace(
            Cleanup({}, str(cleanup["viability"])).moved(cleanup["chosen"]), gates=gates
        )
    batches = content["batches"] and _batches(content["batches"], len(panel), len(states))
    return Recipe(panel, states, cleanup or None, batches or None)


def _batches(content: dict[str, Any], n_types: int, n_states: int) -> Batches:
    reference, shifts = (
        Reference(**_with_arrays(content["reference"])),
        _with_arrays(content["shifts"]),
    )
    n, k, d = len(reference.knots), len(reference.means), n_types + n_states
    shapes = [(n, d), (d,), (k, d), (k, n_types), *[(n, d)] * len(shifts)]
    parts = [*vars(reference).values(), *shifts.values()]
    if [p.shape for p in parts] != shapes or not all(np.isfinite(p).all() for p in parts):
        raise ValueError("its batches are damaged")
    return Batches(str(content["column"]), reference, shifts)


def _gate(status: str, columns: list[int], title: str, limit: float, trend: list[float]) -> Gate:
    is_sound = status in GATED and min(columns) >= 0 and len(trend) in (0, 2)
    if not (is_sound and np.isfinite([limit, *trend]).all() and (not trend or len(columns) == 2)):
        raise ValueError("a gate is damaged")
    return Gate(status, [*map(int, columns)], str(title), limit, tuple(trend))


def _cell_types(content: dict[str, Any]) -> CellTypes:
    definitions = [(str(name), dict(tests)) for name, tests in content["definitions"]]
    parents = {name: str(parent) for name, parent in content["parents"].items()}
    if not {n for name in parents for n in lineage(name, parents)} <= dict(definitions).keys():
        raise ValueError("a cell type's parent is missing")
    return CellTypes(definitions, parents, {int(k): str(v) for k, v in content["by_hand"].items()})


def _learned(content: dict[str, Any]) -> Learned:
    pieces = content.pop("pieces", None)
    tree = _with_arrays(content.pop("tree"))
    return Learned(
        scaling=Scaling(**_with_arrays(content.pop("scaling"))),
        markers=[Marker(**_with_arrays(marker)) for marker in content.pop("markers")],
        mixture=Mixture(**_with_arrays(content.pop("mixture"))),
        tree=MergeTree(**{**tree, "pairs": tree["pairs"].astype(int).reshape(-1, 2)}),
        pieces=Pieces(**{k: np.array(v, int) for k, v in pieces.items()}) if pieces else None,
        **_with_arrays(content),
    )


def _with_arrays(content: dict[str, Any]) -> dict[str, Any]:
    return {k: np.array(v, float) if isinstance(v, list) else v for k, v in content.items()}
