import json
import logging

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.compare import compare, plots
from unstir.compare.measures import measures_of
from unstir.results import BySample

GROUPS = {"by": "group", "baseline": "a"}


def sheet_of(n, levels="ab", **columns):
    groups = np.repeat(list(levels), n)
    names = [f"s{i}" for i in range(len(groups))]
    return pd.DataFrame(
        {"file": names, "group": groups, "donor": np.tile(range(n), len(levels)), **columns}
    )


def amounts_of(sheet, n_parts=12, spread=0.1, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(3, 1, n_parts) * rng.lognormal(0, spread, (len(sheet), n_parts))
    return pd.DataFrame(values, sheet["file"], [f"P{k}" for k in range(n_parts)])


def scale(table, rows, part, factor):
    table.loc[np.asarray(rows), part] *= factor


def test_groups_against_a_baseline():
    sheet = sheet_of(5, "cab")
    table = amounts_of(sheet)
    scale(table, sheet["group"] == "b", "P1", 2)
    scale(table, sheet["group"] == "c", "P2", 0.25)
    found = compare(table, sheet[::-1], **GROUPS).findings.set_index(["part", "contrast"])
    assert set(found.index) == {("P1", "b vs a"), ("P2", "c vs a")}
    np.testing.assert_allclose(found["effect"].sort_index(), [1, -2], atol=0.25)


def test_a_trend_is_per_unit():
    sheet = sheet_of(6, dose=np.arange(12) / 2)
    table = amounts_of(sheet)
    table["P0"] *= 2 ** (0.3 * sheet["dose"].to_numpy())
    result = compare(table, sheet, by="dose")
    (row,) = result.findings.itertuples()
    assert (row.part, row.lower < 0.3 < row.upper) == ("P0", True)
    assert "P0 rises by" in result.summary[1]


def test_pairs_and_batches_uncover_a_change():
    sheet = sheet_of(6, batch=[1, 1, 2, 2, 3, 3] * 2)
    table = amounts_of(sheet, spread=0.05)
    scale(table, sheet["group"] == "b", "P0", 1.4)
    for column, option in (("donor", "paired"), ("batch", "adjust")):
        hidden = table * np.array([1, 9, 0.2, 4, 0.5, 2])[sheet[column]][:, None]
        assert compare(hidden, sheet, **GROUPS).findings.empty
        assert list(compare(hidden, sheet, **GROUPS, **{option: column}).findings["part"]) == ["P0"]


def test_the_part_that_drives_the_shares_is_told_from_those_that_follow():
    sheet = sheet_of(6)
    cells = amounts_of(sheet, 6, 0.08) * 30
    cells["P0"] *= cells.mean().sum() / cells["P0"].mean()  # the largest by far
    scale(cells, sheet["group"] == "b", "P0", 3)
    result = compare(cells.round(), sheet, **GROUPS)
    roles = result.differences.set_index("part")["role"]
    assert roles.pop("P0") == "drives"
    assert set(roles) == {"follows"}
    assert "the change in P0 is enough to explain" in result.summary[-1]


def test_small_files_in_one_group_make_no_rare_part_differ():
    rng, sheet = np.random.default_rng(0), sheet_of(10)
    shares = np.append(np.full(10, 1e-4), np.full(5, 0.1998))
    counts = rng.multinomial(np.where(sheet["group"] == "a", 500, 20_000), shares)
    found = compare(pd.DataFrame(counts, sheet["file"]), sheet, **GROUPS).differences
    assert found.loc[found["part"].astype(int) < 10, "p"].min() > 0.02


def test_signals_are_normalised_blanks_filter_and_an_absent_compound_is_found():
    sheet = sheet_of(3)
    table = 1e4 * amounts_of(sheet, 30).mul(np.where(sheet["group"] == "b", 3, 1), axis=0)
    scale(table, sheet["group"] == "a", "P0", 0)
    scale(table, sheet["group"] == "b", "P1", 1.8)
    table.loc["wash"] = table.mean() * (table.columns == "P1")
    sheet = pd.concat([sheet, pd.DataFrame({"file": ["wash"], "role": "Blank"})])
    result = compare(table, sheet, unit="signal", **GROUPS)
    assert list(result.findings["part"]) == ["P0"]
    assert result.chosen["parts_of_the_blanks"] == ["P1"]
    assert "One group lacks it" in result.summary[1]


def test_rows_that_belong_to_samples_are_no_replicates():
    sheet = sheet_of(3)
    samples = amounts_of(sheet, spread=0.5)
    cells = samples.loc[samples.index.repeat(50)] * np.random.default_rng(1).lognormal(
        0, 0.05, (300, 12)
    )
    cells = cells.reset_index(names="mouse").set_axis([f"cell{i}" for i in range(300)])
    result = compare(cells, sheet, sample_column="mouse", **GROUPS)
    assert (len(result.samples.names), len(result.findings)) == (6, 0)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: s.assign(group=list("abcdef")), {}, "no replicates"),
        (lambda s: s.assign(day=[1, 1, 1, 2, 2, 2]), {"adjust": "day"}, "confounded with 'day'"),
        (lambda s: s.assign(donor=[0, 1, 2, 0, 1, 1]), {"paired": "donor"}, "block '2' .* broken"),
        (lambda s: s[1:], {}, "no row for 's0'"),
        (lambda s: pd.concat([s, s[:1].assign(file="s9")]), {}, "lists 's9'"),
        (lambda s: s, {"baseline": None}, "name the one to compare with"),
        (lambda s: s, {"baseline": "A"}, "choose the baseline from 'a', 'b'"),
        (lambda s: s.assign(group=["a", "a", "a", "Drug", "drug", "drug"]), {}, "letter case"),
        (lambda s: s.assign(group=["a", "a", "", "b", "b", "b"]), {}, "empty for 's2'"),
        (lambda s: s.assign(age=[31, 45, "?", 52, 38, 60]), {"adjust": ["age"]}, "but also '\\?'"),
        (lambda s: s, {"paired": "group"}, "named twice"),
        (lambda s: None, {}, "give one with --samples"),
    ],
)
def test_a_design_without_an_answer_stops(change, options, message):
    sheet = sheet_of(3)
    with pytest.raises(InputError, match=message):
        compare(amounts_of(sheet), change(sheet), **GROUPS | options)


def test_numbered_batches_that_nest_in_the_groups_are_confounded():
    sheet = sheet_of(4, batch=[1, 1, 2, 2, 3, 3, 4, 4])
    with pytest.raises(InputError, match="confounded"):
        compare(amounts_of(sheet), sheet, adjust="batch", **GROUPS)


def test_too_few_samples_are_said_to_be(caplog):
    sheet = sheet_of(2)
    with caplog.at_level(logging.WARNING):
        result = compare(amounts_of(sheet, spread=0.6), sheet, **GROUPS)
    assert "too few samples" in result.warnings[0]
    assert "does not show them to be alike" in result.summary[0]


@pytest.mark.parametrize("unit", ["count", "amount", "signal"])
def test_intervals_cover_and_null_studies_find_little(unit):
    sheet, covered, alarms = sheet_of(3), [], 0
    for seed in range(25):
        table = amounts_of(sheet, 20, 0.3, seed)
        if unit == "count":
            table[:] = np.random.default_rng(seed).poisson(table)
        result = compare(table, sheet, unit=unit, **GROUPS)
        covered += list(result.differences.eval("lower < 0 < upper"))
        alarms += len(result.findings) > 0
    assert 0.92 < np.mean(covered) < 0.98
    assert alarms <= 4


def test_the_command_and_python_write_the_same(tmp_path, run_command):
    sheet = sheet_of(4, ["a", "<b>$x$"], batch=list("uv") * 4)
    table = amounts_of(sheet).rename(columns={"P0": "=P0<i>"})
    scale(table, sheet["group"] != "a", "=P0<i>", 3)
    table.to_csv(tmp_path / "amounts.csv", sep=";", decimal=",")
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    options = "--by", "group", "--baseline", "a", "--adjust", "batch", "-o", tmp_path / "shell"
    assert (
        run_command(
            "compare", tmp_path / "amounts.csv", "--samples", tmp_path / "sheet.csv", *options
        )[0]
        == 0
    )
    result = compare(table, sheet, adjust="batch", **GROUPS)
    result.write(tmp_path / "python")
    shell, python = (pd.read_csv(tmp_path / x / "differences.csv") for x in ("shell", "python"))
    pd.testing.assert_frame_equal(shell, python)
    assert shell["part"][0] == "'=P0<i>"
    page = (tmp_path / "shell/report.html").read_text()
    assert "<i>" not in page
    assert "batch as a factor" in page
    assert json.loads((tmp_path / "shell/run.json").read_text())["chosen"]["unit"] == "amount"
    (points,) = plots.points(result, "=P0<i>").collections[1:]
    np.testing.assert_allclose(points.get_offsets()[:, 1], table["=P0<i>"])


def test_markers_of_a_population_that_most_samples_lack_are_not_tested():
    counts = pd.DataFrame({"common": 500, "rare": [4, 0, 3, 1, 0, 5, 2, 1]})
    rows = pd.MultiIndex.from_product(counts.axes)
    medians = pd.DataFrame({"CD3": np.arange(16.0)}, rows)
    markers = measures_of(BySample(counts, "count", features=medians))[1]
    assert (~np.isnan(markers.values)).sum(axis=1).tolist() == [8, 0]
