"""AnnData on disk."""

import warnings
from pathlib import Path
from typing import Any

from unstir.io.files import reading


def read_h5ad(path: Path) -> Any:
    import anndata

    with reading(path, "AnnData"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about repeated names and old layouts; both are handled
        return anndata.read_h5ad(path)
