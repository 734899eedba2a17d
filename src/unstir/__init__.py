"""Find out what your measurements are made of."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Public names load on first use, so that `unstir --help` imports no numerical library.
_WORKFLOWS = [
    "compare",
    "cytometry",
    "factor",
    "gcms",
    "spatial",
]
_HOMES = {
    "BestRankNMF": "unstir.models.nmf.estimator",
    "InputError": "unstir.errors",
    "WeightedGaussianMixture": "unstir.models.mixture",
    "SparseGLM": "unstir.models.glm.estimator",
    "use_scheduler": "unstir.engine.parallel.scheduler",
    "use_threads": "unstir.engine.parallel.blocks",
}
__all__ = [*_WORKFLOWS, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _WORKFLOWS:
        return import_module(f"unstir.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'unstir' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
