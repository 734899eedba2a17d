"""A fitted model as versioned JSON."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unstir.cytometry.learning import Learned
from unstir.cytometry.markers import Marker
from unstir.cytometry.naming import Definitions
from unstir.cytometry.panel import PanelMarker
from unstir.cytometry.scaling import Scaling
from unstir.cytometry.transforms import Transform
from unstir.cytometry.tree import MergeTree
from unstir.engine.arrays import Array
from unstir.engine.mixture import Mixture
from unstir.errors import InputError
from unstir.io.files import read_bytes, reading

FORMAT, VERSION = "unstir population model", 1


class Stored(NamedTuple):
    """The parts of a model. Field names, here and below, are the file's keys."""

    settings: dict[str, Any]
    panel: list[PanelMarker]
    compensation: str | pd.DataFrame
    learned: Learned
    populations: Array
    definitions: Definitions


def write_model(path: Path, stored: Stored) -> None:
    content = {"format": FORMAT, "version": VERSION, **stored._asdict()}
    path.write_text(json.dumps(content, default=_plain) + "\n", encoding="utf-8")


def read_model(path: Path) -> Stored:
    with reading(path, "a population model"):
        content = json.loads(read_bytes(path))
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise InputError(f"{path} is not a model; give the model.json of 'unstir cluster'.")
        if content["version"] > VERSION:
            raise InputError(f"{path} comes from a later release of unstir; upgrade to read it.")
        panel = [
            PanelMarker(**{**marker, "transform": Transform(**marker["transform"])})
            for marker in content["panel"]
        ]
        learned, populations = _learned(content["learned"]), np.array(content["populations"], int)
        _check(panel, learned, populations)
        definitions = [(str(name), dict(tests)) for name, tests in content["definitions"]]
        given = content["compensation"]
        compensation = given if isinstance(given, str) else pd.DataFrame(**given)
        if isinstance(compensation, pd.DataFrame) and not compensation.size:
            raise ValueError("its spillover matrix is empty")
        return Stored(content["settings"], panel, compensation, learned, populations, definitions)


def _check(panel: list[PanelMarker], learned: Learned, populations: Array) -> None:
    """Refuse a damaged file now, rather than fail or mislabel later."""
    k, d, scaling, mixture = len(populations), len(panel), learned.scaling, learned.mixture
    by_shape = [
        ((d,), [scaling.centre, scaling.unit]),
        ((2, d), [scaling.limits, scaling.fences]),
        ((k,), [populations, learned.shares, mixture.weights]),
        ((k, d), [learned.means, learned.variances, mixture.means]),
        ((k, d, d), [mixture.covariances]),
        ((k - 1, 2), [learned.tree.pairs]),
        *(((len(m.grid),), [m.grid, m.shares]) for m in learned.markers),
        *(((len(m.cutoffs),), [m.cutoffs]) for m in learned.markers),
    ]
    is_sound = (
        all(
            part.shape == shape and np.isfinite(part).all()
            for shape, parts in by_shape
            for part in parts
        )
        and len(learned.markers) == d
        and all(m.shares.min() >= 0 and m.n_components in range(9) for m in learned.markers)
        and np.bincount(populations).all()
        and scaling.unit.min() > 0
        and isinstance(mixture.dof, int | float)
        and mixture.dof > 0
        and min(learned.shares.min(), mixture.weights.min(), learned.variances.min()) >= 0
        and float(learned.unusual_below) < np.inf
        and all(isinstance(text, str) for m in panel for text in (m.name, m.channel, m.label))
        and all(np.diff(m.transform(np.array([1.0, 1e3]))) > 0 for m in panel)
    )
    if not is_sound:
        raise ValueError("its parts do not fit together")
    np.linalg.cholesky(mixture.covariances)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("split")
    return value.tolist() if hasattr(value, "tolist") else asdict(value)


def _learned(content: dict[str, Any]) -> Learned:
    tree = _with_arrays(content.pop("tree"))
    return Learned(
        scaling=Scaling(**_with_arrays(content.pop("scaling"))),
        markers=[Marker(**_with_arrays(marker)) for marker in content.pop("markers")],
        mixture=Mixture(**_with_arrays(content.pop("mixture"))),
        tree=MergeTree(**{**tree, "pairs": tree["pairs"].astype(int).reshape(-1, 2)}),
        **_with_arrays(content),
    )


def _with_arrays(content: dict[str, Any]) -> dict[str, Any]:
    return {k: np.array(v, float) if isinstance(v, list) else v for k, v in content.items()}
