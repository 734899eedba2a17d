"""Damaged FCS and model files either work or are refused with our own error."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from unstir import InputError
from unstir.cytometry import Cohort, FcsFile, PopulationModel, label_cohort, simulate_sample

STORED = Path(__file__).parent / "model_version_1.json"
ODD_WORDS = [
    *"0 -1 1 3 24 64 0.5 nan inf -inf 1e30 1e-30 1e400 99999999999999 * I D A é".split(),  # noqa: SIM905
    *["", " ", "4,0", "400,1", "-4,nan", "4,3,2,1", "2,1,2,1,1,1,1", "1,FL1,0", "2,1,2,0,nan,1,9"],
]
ODD_VALUES = [None, "x", -1, 0, 1e30, 1e-30, 10**9, 0.5, True, np.nan, [], {}, [1], [[1]]]


def fcs_bytes(keywords, data):
    text = ("/" + "".join(f"{key}/{value}/" for key, value in keywords.items())).encode()
    offsets = (58, 57 + len(text), 58 + len(text), 57 + len(text) + len(data), 0, 0)
    return ("FCS2.0    " + "".join(f"{offset:8}" for offset in offsets)).encode() + text + data


def small_file(is_integer):
    keywords = {"$BYTEORD": "1,2,3,4", "$DATATYPE": "FI"[is_integer], "$MODE": "L"}
    keywords |= {"$PAR": 2, "$TOT": 60, "SPILL": "2,FL1,FL2,1,0.1,0.2,1", "$COMP": "0"}
    for i in (1, 2):
        about = {"N": f"FL{i}", "S": f"CD{i}", "B": 32, "R": 1024, "G": 1, "E": f"{4 * i - 4},0"}
        keywords |= {f"$P{i}{letter}": value for letter, value in about.items()}
    values = np.random.default_rng(0).integers(1, 40, (60, 2)) * 25
    return keywords, values.astype("<u4" if is_integer else "<f4").tobytes()


def damaged_fcs(rng):
    keywords, data = small_file(rng.integers(2))
    for key in rng.choice(list(keywords), rng.integers(3), replace=False):
        keywords[key] = rng.choice(ODD_WORDS)
        if rng.random() < 0.15:
            del keywords[key]
    content = bytearray(fcs_bytes(keywords, data))
    if rng.random() < 0.4:
        for place in rng.integers(rng.choice([58, 250, len(content)]), size=rng.choice([1, 3, 60])):
            content[place] = rng.choice([rng.integers(256), 255, 127, ord("9"), ord("/")])
    return content[: rng.integers(len(content))] if rng.random() < 0.1 else content


def test_a_damaged_fcs_file_is_read_or_refused(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for trial in range(600):
        (tmp_path / "a.fcs").write_bytes(damaged_fcs(rng))
        try:
            cohort = Cohort(tmp_path / "a.fcs", compensation=rng.choice(["auto", "file"]))
            assert cohort.events().shape == (cohort.n_events, len(cohort.markers))
            if trial % 10 == 0:
                model = PopulationModel().fit(cohort)
                label_cohort(model, cohort, place_fcs=lambda name: tmp_path / "copy.fcs")
                assert FcsFile(tmp_path / "copy.fcs").n_events == cohort.n_events
        except InputError as error:
            assert re.search(r"a\.fcs|No event", str(error))  # noqa: PT017
            refused += 1
    assert 150 < refused < 450


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"$TOT": 10**12}, "cut short"),
        ({"$PAR": 10**9}, "1 to 2,000 channels"),
        ({"$P1B": 8 * 10**9}, "packed bits"),
        ({"SPILL": "1000000,FL1"}, "malformed"),
        ({"NOTE": "x" * 17_000_000}, "limit of 16 MB"),
    ],
)
def test_a_header_that_claims_too_much_is_refused_in_little_memory(claims, message, tmp_path):
    keywords, data = small_file(False)
    (tmp_path / "a.fcs").write_bytes(fcs_bytes(keywords | claims, data))
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        Cohort(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_further_keywords_are_read_and_a_wrong_analysis_segment_is_not(tmp_path):
    keywords, data = small_file(False)
    keywords |= {
        "$BEGINANALYSIS": 1,
        "$ENDANALYSIS": 10**12,
        "$BEGINSTEXT": 2000,
        "$ENDSTEXT": 2011,
    }
    (tmp_path / "a.fcs").write_bytes(fcs_bytes(keywords, data).ljust(2000) + b"/$CYT/Aria2/")
    assert FcsFile(tmp_path / "a.fcs").keywords["cyt"] == "Aria2"


def test_a_channel_may_have_a_type_of_its_own(tmp_path):
    keywords = small_file(False)[0] | {"$TOT": 1, "$P1DATATYPE": "I"}
    data = np.uint32(700).tobytes() + np.float32(2.5).tobytes()
    (tmp_path / "a.fcs").write_bytes(fcs_bytes(keywords, data))
    assert FcsFile(tmp_path / "a.fcs").read().tolist() == [[700, 2.5]]


def damage(content, rng):
    """Remove or replace one value of some JSON, at any depth."""
    key = rng.choice(list(content)) if isinstance(content, dict) else rng.integers(len(content))
    if isinstance(content[key], dict | list) and content[key] and rng.random() < 0.8:
        damage(content[key], rng)
    elif rng.random() < 0.2:
        del content[key]
    else:
        content[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]


def test_a_damaged_model_works_or_is_refused(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    simulate_sample(50).write_fcs(tmp_path / "new.fcs")
    for _ in range(400):
        content = json.loads(STORED.read_text())
        damage(content["learned"] if rng.random() < 0.6 else content, rng)
        (tmp_path / "m.json").write_text(json.dumps(content))
        try:
            model = PopulationModel.load(tmp_path / "m.json")
            labels = model.assign(model.open(tmp_path / "new.fcs"))
            assert labels["probability"].dropna().between(0, 1).all()
            assert model.recut().n_populations_ >= model.recut(1).n_populations_ == 1
            assert np.isfinite(model.recut(2).sds_).all(axis=None)
            assert len(model.cutoffs_) == len(model.marker_mixtures_.groupby("marker")) == 2
        except InputError:
            refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "later release"),
        ({"format": 0}, "not a model"),
        ({"panel": []}, "fit together"),
        ({"compensation": "other.csv"}, "fit together"),
    ],
)
def test_other_files_are_no_models(change, message, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(STORED.read_text()) | change))
    with pytest.raises(InputError, match=message):
        PopulationModel.load(tmp_path / "m.json")


def test_a_huge_file_is_no_model(tmp_path):
    with (tmp_path / "m.json").open("wb") as stream:
        stream.truncate(10**9)
    with pytest.raises(InputError, match="at most 200 MB"):
        PopulationModel.load(tmp_path / "m.json")
