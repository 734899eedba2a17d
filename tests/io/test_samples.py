import logging

import pandas as pd
import pytest

from unstir.errors import InputError
from unstir.io.samples import Samples


@pytest.fixture
def made(tmp_path):
    """Files, and folders for names that end in a slash."""

    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).mkdir() if name.endswith("/") else (tmp_path / name).touch()
        return [tmp_path / name for name in names]

    return make


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["ELEY_1.jdx.gz", "a.1.fcs", "b.D/", "c.D/DATA.MS"], ["ELEY_1", "a.1", "b", "c"]),
        (["d1/a.csv", "d2/a.csv", "d2/b.csv"], ["d1/a", "d2/a", "b"]),
        (["x/d/a.csv", "y/d/a.csv", "e/a.csv"], ["x/d/a", "y/d/a", "e/a"]),
        (["a.csv", "a.fcs", "b.fcs"], ["a.csv", "a.fcs", "b"]),
        (["tube.001", "tube.002"], ["tube.001", "tube.002"]),
        (["s.1/outs/", "s2/outs/filtered_feature_bc_matrix.h5", "t.zarr/"], ["s.1", "s2", "t"]),
        (["s/square_008um/", "s/square_016um/"], ["s/square_008um", "s/square_016um"]),
    ],
)
def test_names(made, files, names):
    assert Samples.of(made(*files)).names == names


def test_objects_are_numbered_unless_named():
    assert Samples.of([object(), object()]).names == ["sample1", "sample2"]
    assert Samples.of({"left": object()}).names == ["left"]


def test_a_slip_in_the_list_stops_the_run(made, tmp_path):
    (file,) = made("a.csv")
    with pytest.raises(InputError, match="given twice"):
        Samples.of([file, tmp_path / ".." / tmp_path.name / "a.csv"])
    with pytest.raises(InputError, match="does not exist"):
        Samples.of([file, tmp_path / "b.csv"])


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "d2/a", "d1/a"],
        ["007.fcs", "d2/a.fcs", "d1/a.fcs"],
        ["C:\\old\\007.FCS", "C:\\old\\d2\\a.fcs", "/elsewhere/D1/A.fcs"],
    ],
)
def test_a_sheet_names_files_with_or_without_folder_and_suffix(made, tmp_path, cells):
    files, sheet = made("d1/a.fcs", "d2/a.fcs", "007.fcs"), tmp_path / "sheet.csv"
    frame = pd.DataFrame({"file": cells, "Dose": [3, 2, 1]})
    frame.to_csv(sheet, index=False, sep=";")
    for given in (sheet, frame, frame.set_index("file")):
        doses = Samples.of(files, given).column("dose")
        assert doses.to_dict() == {"d1/a": "1", "d2/a": "2", "007": "3"}


def test_a_sheet_may_list_a_namesake_that_was_not_given(made, caplog):
    sheet = pd.DataFrame({"file": ["d2/a.fcs", "d1/a.fcs"], "day": ["two", "one"]})
    assert Samples.of(made("d1/a.fcs"), sheet).column("day").to_dict() == {"a": "one"}
    assert "also lists 'd2/a.fcs'" in caplog.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["d1/a", "d2/a"], "no row for 'b'"),
        (["a.fcs", "d2/a", "b"], "could be any of 'd1/a', 'd2/a'"),
        (["d1/a", "d2/a", "b", "b.fcs"], "several rows for 'b'"),
    ],
)
def test_a_sheet_that_does_not_fit(made, cells, message):
    with pytest.raises(InputError, match=message):
        Samples.of(made("d1/a.fcs", "d2/a.fcs", "b.fcs"), pd.DataFrame({"file": cells}))


def test_a_column_must_be_there_and_filled(made):
    samples = Samples.of(made("a", "b"), pd.DataFrame({"file": ["a", "b"], "dose": [1, None]}))
    with pytest.raises(InputError, match="no column 'group'; it has 'dose'"):
        samples.column("group")
    with pytest.raises(InputError, match="empty for 'b'"):
        samples.column("dose")
    assert samples.optional_column("dose").tolist() == ["1", ""]


def test_a_sample_that_fails_is_left_out_unless_all_do(made, caplog):
    def work(name, path):
        if name != "b":
            raise InputError(f"{path.name} is damaged.")
        return 1

    sheet = pd.DataFrame({"file": ["a", "b"], "group": ["x", "y"]})
    with caplog.at_level(logging.WARNING):
        kept, outcomes = Samples.of(made("a.csv", "b.csv"), sheet).keep(work)
    assert (outcomes, kept.left_out) == ({"b": 1}, {"a": "a.csv is damaged."})
    assert "The sample a was left out" in caplog.text
    again = Samples.from_record(kept.to_record())
    assert (again.sources, again.left_out) == (kept.sources, kept.left_out)
    assert again.with_sheet(sheet)[1] == []
    assert again.column("group").to_dict() == {"b": "y"}
    with pytest.raises(InputError, match=r"^None of the samples can be used\. c\.csv is"):
        Samples.of(made("c.csv", "d.csv")).keep(work)
