import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from unstir.gcms import Library, search_library
from unstir.gcms.identification.matching import best_matches
from unstir.gcms.simulation import random_spectra

SPECTRA = random_spectra(40)


def library_of(spectra, names=None, ri=np.nan, inchikey=""):
    names = spectra.index if names is None else names
    entries = pd.DataFrame(
        {"name": names, "ri": ri, "formula": "", "cas": "", "inchikey": inchikey}
    )
    dense = spectra.reindex(columns=range(5001), fill_value=0).to_numpy()
    return Library(entries, sparse.csr_array(dense))


def matches(spectra, library, indices=None, least_score=None):
    return best_matches(search_library(spectra, library, indices), spectra.index, least_score)


def blurred(spectra, spread):
    return spectra * np.random.default_rng(0).lognormal(0, spread, spectra.shape)


def test_a_name_goes_to_the_compound_that_matches_it_best():
    spectra = pd.concat([blurred(SPECTRA[:1], 0.2), SPECTRA[:1], SPECTRA[1:2]], ignore_index=True)
    found = matches(spectra, library_of(SPECTRA[:1], ["x"]))
    assert found["match"].tolist() == ["like x", "x", "no match"]


def test_isomers_get_no_name_until_an_index_tells_them_apart():
    library = library_of(SPECTRA.iloc[[0, 0]], ["m-xylene", "o-xylene"], [860, 960])
    assert matches(SPECTRA[:1], library)["match"].item() == "like m-xylene"
    assert matches(SPECTRA[:1], library, np.array([955.0]))["match"].item() == "o-xylene"


@pytest.mark.parametrize(
    ("names", "key"),
    [(["DL-Alanine", "L-(+)-alanine"], ""), (["GABA", "gabalon"], "BTCSSZJGUNDROE-UHFFFAOYSA-N")],
)
def test_synonyms_are_no_rivals(names, key):
    library = library_of(SPECTRA.iloc[[0, 0]], names, inchikey=key)
    assert matches(SPECTRA[:1], library)["match"].item() == names[0]


def test_a_fair_match_is_believed_more_where_the_library_suits_the_samples():
    fair, library = blurred(SPECTRA[:1], 0.9), library_of(SPECTRA)
    suited, unsuited = (
        matches(pd.concat([fair, blurred(SPECTRA[1:], spread)]), library).iloc[0]
        for spread in (0.1, 2.5)
    )
    assert suited["score"] == unsuited["score"]
    assert suited["match"] == "compound 1"
    assert unsuited["probability"] < suited["probability"] - 0.05


def test_a_least_score_decides_in_place_of_the_probability():
    spectra, library = blurred(SPECTRA[:1], 0.2), library_of(SPECTRA)
    assert matches(spectra, library)["match"].item() == "compound 1"
    assert matches(spectra, library, least_score=0.9999)["match"].item() == "no match"
    poor = blurred(SPECTRA[:1], 3) + SPECTRA.mean() * 3
    assert matches(poor, library)["match"].item() == "no match"
    assert matches(poor, library, least_score=0.1)["match"].item() in SPECTRA.index


def test_another_instruments_bias_by_mass_costs_little():
    library = library_of(SPECTRA)
    found = matches(SPECTRA * SPECTRA.columns.to_numpy() ** -1.5, library)
    assert found["match"].tolist() == SPECTRA.index.tolist()


def test_a_likeness_by_chance_is_no_match():
    family = blurred(SPECTRA.iloc[[0] * 80], 1.2).reset_index(drop=True)
    found = matches(family[:40], library_of(family[40:], [f"entry {k}" for k in range(40)]))
    assert (found["score"] > 0.75).mean() > 0.8
    assert (found["match"] == "no match").mean() > 0.8
