"""Search one laboratory's spectra in another's library, and count the names given.

    python benchmarks/gcms_names.py SOURCE.msp LIBRARY.msp [--lowest-mass 85]

Both need InChIKeys. A name is right if its key's first block, the skeleton, is the spectrum's.
"""

import argparse

import numpy as np
import pandas as pd

from unstir.gcms import read_library, search_library
from unstir.gcms.identification.matching import best_matches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("library")
    parser.add_argument("--lowest-mass", type=int, default=85)
    arguments = parser.parse_args()
    source, library = read_library(arguments.source), read_library(arguments.library)
    truth, skeletons = (x.entries["inchikey"].str[:14] for x in (source, library))
    truth = truth[truth != ""].drop_duplicates()
    masses = np.arange(arguments.lowest_mass, 501)
    spectra = pd.DataFrame(source.spectra[truth.index][:, masses].toarray(), truth.index, masses)
    hits = search_library(spectra, library)
    found, best = best_matches(hits, truth.index), best_matches(hits, truth.index, 0)["entry"]
    is_present, is_right = truth.isin(skeletons), best.map(skeletons) == truth
    print(f"{is_present.sum()} compounds are in the library, and {(~is_present).sum()} are not")
    for rule, is_named in {
        "by probability": found["match"].isin(library.entries["name"]),
        "by a score of 0.75 alone": found["score"] >= 0.75,
    }.items():
        print(
            f"{rule}: {(is_named & is_right)[is_present].mean():.0%} of the present are named "
            f"rightly, {is_named[~is_present].mean():.0%} of the absent are named, and "
            f"{is_right[is_named].mean():.0%} of the names are right"
        )


if __name__ == "__main__":
    main()
