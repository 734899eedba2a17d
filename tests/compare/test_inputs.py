"""Tables and sheets as people make them."""

import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.compare import compare
from unstir.io.samples import Samples
from unstir.results import BySample, Result

GROUPS = {"by": "group", "baseline": "a"}
NAMES = pd.Index([f"s{i}" for i in range(8)], name="file")
SHEET = pd.DataFrame({"group": list("aaaabbbb")}, NAMES)


class Amounts(Result):
    command = "test"

    def __init__(self, amounts, sheet=None):
        self.amounts, self.chosen = amounts, {}
        self.samples = Samples.of(dict.fromkeys(amounts.abundance.index), sheet)

    def files(self):
        return {}

    def by_sample(self):
        return self.amounts

    def report(self):
        from unstir.report.page import Page

        return Page("test")


def amounts_of(n_parts=12, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(5, 1, n_parts) * rng.lognormal(0, 0.1, (8, n_parts))
    values[4:, 1] *= 3
    return pd.DataFrame(values, NAMES, [f"P{k}" for k in range(n_parts)])


TABLE = amounts_of()


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.differences, other.differences)


def test_parts_follow_only_a_driver_that_is_named():
    for seed in range(40):
        table = amounts_of(5, seed)
        table.iloc[4:] *= np.random.default_rng(seed).lognormal(0, 0.4, 5)
        result = compare(table.round(), SHEET, **GROUPS)
        roles = set(result.differences["role"])
        assert ("enough to explain" in result.summary[-1]) == ("follows" in roles)
        assert "drives" in roles or "follows" not in roles


@pytest.mark.parametrize(
    ("table", "columns", "options", "message"),
    [
        (TABLE, {"d": ["0", "10", "100", "1,000"] * 2}, {"adjust": "d"}, "'1,000', whose decimal"),
        (TABLE, {"d": ["31", "45", "NA", "50"] * 2}, {"adjust": "d"}, "but also 'NA'"),
        (TABLE, {"d": [*"1234567", "NA"]}, {"by": "d", "baseline": None}, "'s7' has no number"),
        (TABLE, {"group": [*"aaaa", "drug.", *["drug"] * 3]}, {}, "spell one group one way"),
        (TABLE, {"role": ["Exclude", *[""] * 7]}, {}, "write 'excluded'"),
        (TABLE.round().mask(np.eye(8, 12) > 0), {}, {}, "'P0' in 's0' is missing"),
        (TABLE[["P0", "P1"]] / 100, {}, {"unit": "share"}, "a column for the rest"),
        (TABLE.rename(columns={"P2": "P1"}), {}, {}, "several columns called 'P1'"),
        (TABLE, {"mouse": list("wxyz") * 2}, {"sample_column": "mouse"}, "use --paired"),
        (TABLE, {}, {"sample_column": "mouse"}, "Neither the rows nor the sheet"),
    ],
)
def test_what_would_change_the_answer_in_silence_stops(table, columns, options, message):
    with pytest.raises(InputError, match=message):
        compare(table, SHEET.assign(**columns), **GROUPS | options)


def test_a_sheets_numbers_are_read_by_its_dialect(tmp_path):
    SHEET.assign(dose=["0", "1,250", "2,500", "5"] * 2).to_csv(tmp_path / "s.csv", sep=";")
    doses = compare(TABLE, tmp_path / "s.csv", by="dose").design.by
    assert list(doses[:4]) == [0, 1.25, 2.5, 5]


def test_forms_of_one_table_and_sheet_agree(tmp_path):
    clean, path = compare(TABLE, SHEET, **GROUPS), tmp_path / "table.csv"
    assert_same(compare(TABLE, SHEET["group"], **GROUPS), clean)
    unused = pd.DataFrame({"role": "excluded"}, ["s1.5", "lost"])
    assert_same(compare(TABLE, pd.concat([SHEET, unused]), **GROUPS), clean)
    TABLE.reset_index().set_axis(range(1, 9)).to_csv(path)  # as R writes it
    assert_same(compare(path, SHEET, **GROUPS), clean)
    twice = pd.concat([TABLE * 0.9, TABLE * 1.1])
    twice.to_csv(path)
    assert_same(compare(path, SHEET, sample_column="file", **GROUPS), clean)
    twice.assign(mouse=[*range(8)] * 2).to_csv(path, index=False)
    numbered = SHEET.reset_index(drop=True).rename_axis("mouse")
    assert_same(compare(path, numbered, sample_column="mouse", **GROUPS), clean)


def test_a_table_that_is_its_own_sheet_has_no_part_called_dose():
    table = TABLE.assign(dose=range(8))
    assert_same(compare(table, table, by="dose"), compare(TABLE, table, by="dose"))


def test_one_column_of_whole_numbers_is_an_amount():
    (effect,) = compare(TABLE[["P1"]].round(), SHEET, **GROUPS).findings["effect"]
    assert 2**effect == pytest.approx(3, 0.2)


@pytest.mark.parametrize("unit", ["count", "signal"])
def test_an_empty_sample_is_left_out(unit):
    table = TABLE.round().mul(NAMES != "s0", axis=0)
    result = compare(table, SHEET, unit=unit, **GROUPS)
    assert_same(result, compare(table[1:], SHEET[1:], unit=unit, **GROUPS))
    assert "s0 was left out" in result.warnings[0]
    assert "a (n = 3)" in result.methods
    assert "unusable: s0." in result.methods


def test_the_weakest_compound_can_differ():
    table = amounts_of(60)
    table["P1"] /= 1000
    (row,) = compare(table, SHEET, unit="signal", **GROUPS).findings.itertuples()
    assert (row.part, 2**row.effect) == ("P1", pytest.approx(3, 0.2))


def test_a_new_sheet_takes_an_exclusion_back():
    earlier = Amounts(BySample(TABLE, "amount"), SHEET.assign(role=["excluded", *[""] * 7]))
    assert len(compare(earlier, **GROUPS).samples.names) == 7
    assert len(compare(earlier, SHEET, **GROUPS).samples.names) == 8


def test_a_question_without_an_answer_is_named():
    keys = pd.MultiIndex.from_product(TABLE.axes)
    amounts = BySample(TABLE.round(), "count", features=pd.DataFrame({"CD3": np.nan}, keys))
    assert "None of the markers" in compare(Amounts(amounts), SHEET, **GROUPS).warnings[0]


def test_names_that_a_table_respells_come_back_from_a_folder(tmp_path):
    typed = ["Müller", "=x", "NA", "007", "#2", "a;b", "1.5", "1"]
    files = [unicodedata.normalize("NFD", typed[0]), *typed[1:5], "a;b ", *typed[6:]]
    shares = TABLE.div(TABLE.sum(axis=1), axis=0).set_axis(files)
    result = Amounts(BySample(shares, "share", pd.Series(100, files)))
    result.write(tmp_path / "out")
    sheet = SHEET.set_axis(typed)
    assert_same(compare(tmp_path / "out", sheet, **GROUPS), compare(result, sheet, **GROUPS))


@pytest.mark.parametrize("kind", ["marker", "gene"])
def test_runs_of_one_animal_are_merged_by_the_sheet(kind):
    counts, keys = TABLE.round(), pd.MultiIndex.from_product(TABLE.axes)
    levels = pd.DataFrame(np.random.default_rng(0).lognormal(0, 0.1, (len(keys), 3)), keys)
    exposures = 0 * levels + 400 if kind == "gene" else None
    whole = BySample(4 * counts, "count", None, levels, kind, exposures)

    def split(table, first, second):
        runs = {"{}_1": table * first, "{}_2": table * second}
        return pd.concat([run.rename(index=name.format, level=0) for name, run in runs.items()])

    runs = replace(
        whole,
        abundance=split(counts, 1, 3),
        features=split(levels, 1.3, 0.9),
        exposures=None if exposures is None else split(exposures, 0.25, 0.75),
    )
    sheet = split(SHEET.assign(mouse=NAMES), 1, 1)
    assert_same(
        compare(Amounts(runs), sheet, sample_column="mouse", **GROUPS),
        compare(Amounts(whole), SHEET, **GROUPS),
    )
