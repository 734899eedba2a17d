"""Run rctd-py's three modes for spatial_accuracy.py, in an environment of its own.

    python benchmarks/spatial_rctd.py SLIDE.h5ad REFERENCE.h5ad OUT.npz

Its limits on counts and cells are lifted, so that it answers for shallow spots and rare types.
"""

import sys

import anndata
import numpy as np
import rctd


def main() -> None:
    slide, cells = map(anndata.read_h5ad, sys.argv[1:3])
    reference = rctd.Reference(cells, cell_min=1, min_UMI=1)
    config = rctd.RCTDConfig(UMI_min=1, counts_MIN=1, UMI_min_sigma=1, compile=False)
    doublet = rctd.run_rctd(slide, reference, "doublet", config)
    multi = rctd.run_rctd(slide, reference, "multi", config)
    types = np.arange(len(doublet.cell_type_names))
    is_doublet = doublet.spot_class[:, None] != rctd.SPOT_CLASS_NAMES.index("singlet")
    found = {
        "weights": doublet.weights / np.maximum(doublet.weights.sum(1, keepdims=True), 1e-12),
        "doublet": (doublet.first_type[:, None] == types)
        | (is_doublet & (doublet.second_type[:, None] == types)),
        "multi": (multi.cell_type_indices[..., None] == types).any(axis=1),
    }
    tables = np.zeros((3, slide.n_obs, len(types)))
    tables[:, doublet.pixel_mask] = list(found.values())
    order = np.argsort(doublet.cell_type_names)
    np.savez(sys.argv[3], **dict(zip(found, tables[..., order], strict=True)))


if __name__ == "__main__":
    main()
