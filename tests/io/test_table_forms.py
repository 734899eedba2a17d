"""Tables as people and programs leave them give the clean table's values, or name the cause."""

import numpy as np
import pandas as pd
import pytest

from unstir.cytometry.reading.event_tables import read_events
from unstir.errors import InputError
from unstir.factor import tables
from unstir.gcms.reading.run_tables import read_scan_table
from unstir.io.tables import read_cells, read_table
from unstir.spatial.reading.from_table import read_counts
from unstir.spatial.reading.share_tables import split_columns
from unstir.spatial.reading.side_tables import join, labels_in

RNG = np.random.default_rng(0)
NAMES = pd.Index([f"s{i}" for i in range(60)], name="sample")
TABLE = pd.DataFrame(RNG.gamma(2, 3, (60, 6)).round(2), NAMES, [f"CD{j}" for j in range(3, 9)])
WHOLE = pd.DataFrame(RNG.integers(1, 3000, TABLE.shape), NAMES, TABLE.columns)
GERMAN = {"sep": ";", "decimal": ","}


def read_measurements(path, **options):
    return tables.read_measurements(path, **options).numbers


def read_numbers(path, **options):
    return read_table(path, **options).numbers


READERS = [read_measurements, read_events, read_counts]


@pytest.fixture
def save(tmp_path):
    def saved(table, kind="csv", **options):
        path = tmp_path / f"table.{kind}"
        if isinstance(table, str):
            path.write_text(table)
        else:
            getattr(table, "to_excel" if kind == "xlsx" else f"to_{kind}")(path, **options)
        return path

    return saved


def assert_same(found, expected, rows=None):
    assert list(found.columns) == list(expected.columns)
    np.testing.assert_allclose(found, expected)
    assert rows is None or list(found.index) == list(rows)


def grouped(table, mark):
    return table.map(lambda value: f"{value:,}".replace(",", mark))


def with_row(table, name, values):
    return pd.concat([table, values.rename(name).to_frame().T])


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("corner", [None, "", "sample"])
@pytest.mark.parametrize("beside", [[1.5], [1.5, 2.5], ["ok"], ["ok", 3, 4]])
def test_columns_beyond_the_last_heading_are_left_out(save, caplog, kind, corner, beside):
    table = TABLE.assign(**{f"x{j}": cell for j, cell in enumerate(beside)}).rename_axis(corner)
    table.columns = [*TABLE.columns, *[""] * len(beside)]
    path = save(table, kind, index=corner is not None)
    for read in READERS:
        assert_same(read(path), TABLE, None if corner is None else NAMES)
    assert "without a heading" in caplog.text


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(NAMES, TABLE.columns), (NAMES, [*"456789"]), ([*map(str, range(1, 61))], TABLE.columns)],
)
def test_a_short_header_that_a_spreadsheet_padded(save, rows, columns):
    table = TABLE.set_axis(rows).set_axis(columns, axis=1)
    text = table.to_csv(index_label=False).replace("\n", ",\n", 1)
    for read in READERS:
        with pytest.raises(InputError, match=r"one heading too few.*--row-names.*--header"):
            read(save(text))
    assert_same(read_numbers(save(text), row_names=True), table, rows)
    as_it_stands = read_numbers(save(text), header=True, row_names=True)
    assert_same(as_it_stands, table.iloc[:, :-1].set_axis(table.columns[1:], axis=1), rows)


@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize("n_empty", [1, 2])
def test_a_first_row_may_end_in_empty_cells(save, has_names, n_empty):
    table = TABLE.copy()
    table.iloc[0, -n_empty:] = np.nan
    np.testing.assert_array_equal(
        read_measurements(save(table, header=False, index=has_names)), table
    )


@pytest.mark.parametrize("title", ["Date,today,,", "Scans,260,,", "# my, note,,", "Run,1,day,\n"])
@pytest.mark.parametrize("header", [False, ["400", "402", "404"]])
def test_a_padded_title_is_neither_header_nor_row(save, title, header):
    table = TABLE.iloc[:, :3]
    path = save(f"{title}\n{table.to_csv(header=header)}")
    if header or title.startswith(("#", "Run")):
        np.testing.assert_array_equal(read_measurements(path), table)
    else:
        with pytest.raises(InputError, match="--skip-rows"):
            read_measurements(path)
    np.testing.assert_array_equal(read_measurements(path, skip_rows=1), table)


@pytest.mark.parametrize("gap", [slice(22, 32), slice(10, 50), slice(0, 45)])
@pytest.mark.parametrize("missing", ["", "NA", "#NV", "<NA>"])
def test_a_first_column_with_gaps_is_still_data(save, gap, missing):
    table = TABLE.copy()
    table.iloc[gap, 0] = np.nan
    for read in READERS:
        assert_same(read(save(table, index=False, na_rep=missing)), table)
    bare = save(table, index=False, header=False, na_rep=missing)
    np.testing.assert_array_equal(read_measurements(bare, header=False), table)


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("corner", [None, "", "sample"])
def test_a_table_need_not_start_in_the_first_column(save, kind, corner):
    table, index = TABLE.rename_axis(corner), corner is not None
    if kind == "csv":
        lines = table.to_csv(index=index).splitlines(keepends=True)
        path = save("My title" + "," * (7 + index) + "\n" + "".join(f",,{line}" for line in lines))
    else:
        path = save(table, kind, index=index, startrow=1, startcol=1)
    for read in READERS:
        assert_same(read(path), TABLE, NAMES if index else map(str, range(1, 61)))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_the_header_and_comments_of_savetxt(tmp_path, delimiter):
    path = tmp_path / "table.txt"
    np.savetxt(path, TABLE, delimiter=delimiter, header="Run 1\n" + delimiter.join(TABLE))
    assert_same(read_numbers(path), TABLE)
    np.savetxt(path, TABLE, delimiter=delimiter, header="my data of today")
    assert_same(read_numbers(path), TABLE.set_axis([*"123456"], axis=1))


@pytest.mark.parametrize(("sep", "mark"), [(";", "."), ("\t", ","), (",", ",")])
def test_thousands_marks_need_proof_or_the_option(save, sep, mark):
    path, decimal = save(grouped(WHOLE, mark), sep=sep), ".,".replace(mark, "")
    with pytest.raises(InputError, match=r"decimals or thousands.*--decimal"):
        read_numbers(path)
    assert_same(read_numbers(path, decimal=decimal), WHOLE)
    assert_same(read_numbers(path, decimal=mark), WHOLE.where(WHOLE < 1000, WHOLE / 1000))
    proven = WHOLE.copy()
    proven.iloc[55, 3] = 1_234_567
    assert_same(read_numbers(save(grouped(proven, mark), sep=sep)), proven)


@pytest.mark.parametrize("form", [{"sep": "\t"}, {"sep": ","}, GERMAN])
@pytest.mark.parametrize("whole", [0, 124])
def test_three_decimals_among_whole_numbers_are_never_rescaled(save, form, whole):
    table = (100 * TABLE + 1.001).round(3).clip(upper=999.12).mask(WHOLE < 900, whole)
    cells = table.map("{:.3f}".format).replace(r"\.000", "", regex=True)
    cells = cells.replace(r"\.", form.get("decimal", "."), regex=True)
    assert_same(read_measurements(save(cells, sep=form["sep"])), table, NAMES)


def test_what_a_column_holds_does_not_decide_what_it_is(save):
    rising = TABLE.assign(CD3=np.sort(TABLE["CD3"]))
    gases = TABLE.set_axis(["NO", "NO2", "O3", "CO", "SO2", "PM10"], axis=1)
    doses = WHOLE.set_axis(["control", "0.1", "1", "10", "100", "1000"], axis=1)
    samples = pd.DataFrame(np.tile(WHOLE, 7), columns=[*map(str, range(1001, 1041)), "QC", "blank"])
    dust = WHOLE.assign(Total=WHOLE.sum(axis=1) + RNG.integers(-9, 9, 60))
    named = WHOLE.assign(**{"Total PM2.5": WHOLE.sum(axis=1)})
    for table in (rising, gases, doses, samples, dust, named):
        for read in READERS:
            assert_same(read(save(table, index=False)), table)


def test_a_scale_behind_any_name_is_a_header(save):
    spectra = TABLE.set_axis([*map(str, range(400, 412, 2))], axis=1).rename_axis("wine")
    assert_same(read_measurements(save(spectra)), spectra, NAMES)
    with pytest.raises(InputError, match="--header or --no-header"):
        read_measurements(save("a,1,2,3,4,5\nb,2,4,6,8,10\nc,1,1,1,1,1\n"))


def test_a_first_row_of_numbers_may_need_the_option(save):
    decays = pd.DataFrame(np.outer(TABLE["CD3"], 0.9 ** np.arange(9)), NAMES)
    np.testing.assert_allclose(read_measurements(save(decays, header=False)), decays)
    for table, index in ((decays.rename({"s0": "control"}), True), (decays, False)):
        path = save(table, header=False, index=index)
        with pytest.raises(InputError, match="--header or --no-header"):
            read_measurements(path)
        np.testing.assert_allclose(read_measurements(path, header=False), decays)
        np.testing.assert_allclose(read_measurements(path, header=True), decays[1:])


@pytest.mark.parametrize("first", [np.arange(60), 400 + np.arange(60) / 3])
@pytest.mark.parametrize("read", READERS)
def test_an_evenly_spaced_first_column_needs_the_option(save, first, read):
    table = TABLE.assign(CD3=first.round(3)).reset_index(drop=True)
    path = save(table, index=False)
    with pytest.raises(InputError, match=r"'CD3' is evenly spaced.*--row-names.*--no-row-names"):
        read(path)
    assert_same(read(path, row_names=False), table)
    assert_same(read(path, row_names=True), table.iloc[:, 1:], table["CD3"].astype(str))
    with pytest.raises(InputError, match="--ignore 'CD3'"):
        read(save(table))
    assert_same(read(path, ignore="CD3").select_dtypes("number"), table.iloc[:, 1:])


def test_numbers_that_may_describe_spectra_need_the_option(save):
    spectra = pd.DataFrame(np.tile(TABLE, 6), NAMES, [str(400 + 2 * j) for j in range(36)])
    described = spectra.assign(pH=TABLE["CD3"], kind=1)[["pH", "kind", *spectra]]
    with pytest.raises(InputError, match="--ignore 'pH,kind'"):
        read_measurements(path := save(described))
    for ignore in ("pH,kind", ["pH", "kind"], ["pH, kind"]):
        assert_same(read_measurements(path, ignore=ignore), spectra, NAMES)
    assert_same(read_measurements(path, ignore=""), described, NAMES)


def test_a_column_beside_a_whole_needs_the_option():
    shares = TABLE.div(TABLE.sum(axis=1), axis=0)
    table = shares.assign(best=shares.max(axis=1), x=1, total=1)
    with pytest.raises(InputError, match="--ignore 'best'"):
        split_columns(table, "The table")
    assert_same(split_columns(table, "The table", "best")[0], shares)
    assert list(split_columns(table, "The table", "")[0]) == [*shares, "best"]
    assert list(split_columns(shares.set_axis([*"UVWXYZ"], axis=1), "")[0]) == [*"UVWXYZ"]


def test_values_below_a_limit_do_not_make_a_column_text(save):
    with pytest.raises(InputError, match="column 'CD5' holds '<LOD'"):
        read_events(save(TABLE.assign(CD5=TABLE["CD5"].mask(TABLE["CD5"] < 8, "<LOD"))))


@pytest.mark.parametrize("option", [{"decimal": ";"}, {"skip_rows": -1}, {"skip_rows": 99}])
def test_options_that_cannot_be(save, option):
    with pytest.raises(InputError, match=r"must be|no rows"):
        read_table(save(TABLE), **option)


def test_times_and_intensities_share_a_decimal_mark(save):
    minutes = 5 + np.arange(60) / 200
    scans = WHOLE.set_axis(range(50, 56), axis=1).set_axis(pd.Index(minutes, name="rt"))
    german = grouped(scans, ".").rename(index=lambda time: f"{time:.3f}".replace(".", ","))
    for table, decimal in ((german, ","), (scans, None)):
        run = read_scan_table(save(table, sep=";"), decimal=decimal)
        np.testing.assert_allclose(run.minutes, minutes)
        np.testing.assert_array_equal(run.intensities, WHOLE)


@pytest.mark.parametrize("sep", [",", "\t", " "])
@pytest.mark.parametrize("digits", [None, "%.3f", "%g"])
@pytest.mark.parametrize("shape", [(3, 400), (400, 3)])
def test_three_decimals_are_read_as_such(save, sep, digits, shape):
    values = np.random.default_rng(0).uniform(1, 9, shape).round(3)
    values[0, :2] = 2
    table = pd.DataFrame(values).add_prefix("x").assign(age=45)
    assert_same(read_numbers(save(table, sep=sep, index=False, float_format=digits)), table)


@pytest.mark.parametrize("sep", [",", ", ", "\t", " "])
def test_thirds_beside_whole_numbers_are_no_thousands(save, sep):
    means = np.random.default_rng(0).poisson(60, (12, 10, 3)).mean(axis=2).round(3)
    table = pd.DataFrame(means).add_prefix("g")
    table.iloc[3, 3] = np.nan
    text = table.to_csv(index=False, float_format="%g", na_rep="NA").replace(",", sep)
    assert_same(read_numbers(save(text)), table)


def test_one_cell_shows_the_point_of_unpadded_decimals(save):
    table = pd.DataFrame([[100, 12.345, 0.012], [1.234, 100, 2.551], [0, 3.127, 100]])
    table = table.add_prefix("c")
    assert_same(read_numbers(save(table, sep="\t", index=False, float_format="%g")), table)


def test_whole_columns_beside_a_few_of_decimals(save):
    table = WHOLE.assign(CD3=TABLE["CD3"])
    assert_same(read_numbers(save(table, sep="\t")), table)
    table = table.astype({"CD4": object})
    table.iloc[55, 1] = 0.25
    assert_same(read_numbers(save(table, sep="\t")), table.astype(float))


@pytest.mark.parametrize("text", ["# A B\n1 5 6\n2 7 8\n", "#id\tA\tB\t\nu\t5\t6\nv\t7\t8\n"])
def test_a_header_may_start_with_a_hash(save, text):
    assert_same(read_numbers(save(text)), pd.DataFrame({"A": [5, 7], "B": [6, 8]}))


def test_a_short_header_may_start_with_a_hash(save):
    table = TABLE.add_prefix("#")
    assert_same(read_numbers(save(table, sep="\t", index_label=False)), table, NAMES)


def test_controls_may_follow_numbered_rows(save):
    names = ["0.1", "0.5", "1", "5", "10", "DMSO", "blank", "blank", "PBS"]
    table = TABLE[:9].set_axis(pd.Index(names, name="dose"))
    with pytest.raises(InputError, match=r"'DMSO' among numbers.*--row-names"):
        read_numbers(save(table))
    assert_same(read_numbers(save(table), row_names=True), table, names)


def test_numbers_that_are_all_padded_with_zeros_are_no_codes(save):
    table = pd.DataFrame({"FSC": [831, 900], "SSC": [1768, 1500], "CD3": [321, 1000]})
    assert_same(read_numbers(save(table.map("{:04}".format), index=False)), table)


def test_distinct_labels_of_several_words_stay_whole(save):
    labels = ["B cell", "T cell", "NK cell", "Dendritic cell", "Mast cell"]
    assert list(read_cells(save("\n".join(["celltype", *labels])))["celltype"]) == labels


def test_commas_before_three_digits_throughout_are_unclear(save):
    with pytest.raises(InputError, match="',' may mark decimals or thousands"):
        read_numbers(save(TABLE + 1.001, decimal=",", float_format="%.3f"))


def test_the_odd_cell_out_is_blamed(save):
    with pytest.raises(InputError, match=r"row 'late', column 'CD5' holds '1.5', but the decimal"):
        read_measurements(save(TABLE.to_csv(**GERMAN) + "late;1,5;2,5;1.5;1;1;1\n"))
    dated = save(TABLE.assign(Datum="05.01.2024"), index=False, **GERMAN)
    assert_same(read_events(dated), TABLE)


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("Datum", pd.date_range("2024-01-01", periods=60).strftime("%d.%m.%Y")),
        ("sample", [f"{i // 12 + 1}.{i % 12 + 1}" for i in range(60)]),
        ("wine", [f"{i * 7 % 61:03}" for i in range(60)]),
        ("sample", [f"ctl{i}" if i > 55 else str(i * i) for i in range(60)]),
    ],
)
def test_names_that_resemble_numbers(save, heading, names):
    path = save(TABLE.set_axis(pd.Index(names, name=heading)), **GERMAN)
    assert_same(read_measurements(path), TABLE, names)


def test_a_typing_error_does_not_make_names_of_a_first_column(save):
    table = WHOLE.astype(object)
    table.iloc[3, 0] = "about 7"
    with pytest.raises(InputError, match="row 4, column 'CD3' holds 'about 7'"):
        read_measurements(save(table, index=False))


@pytest.mark.parametrize("rows", [[0], [30], [50], [58], [45, 46], [10, 50]])
@pytest.mark.parametrize("note", ['"', '"ok'])
def test_a_stray_quote_loses_no_rows_unnoticed(save, rows, note):
    lines = TABLE.assign(note="ok").to_csv(index=False).split("\n")
    for row in rows:
        lines[row + 1] = lines[row + 1].removesuffix("ok") + note
    with pytest.raises(InputError, match=f"quote .* not closed .*{lines[rows[0] + 2][:9]}"):
        read_events(save("\n".join(lines)))


@pytest.mark.parametrize("notes", ["a\nb", "a, b\nc, d", "a\n", [""] * 59 + ["clog"]])
def test_notes_are_no_markers(save, notes):
    assert_same(read_events(save(TABLE.assign(note=notes), index=False)), TABLE)


@pytest.mark.parametrize("heading", ["Track ID", "Particle No.", "Event #", "CD2"])
def test_numbers_of_gated_events_are_no_markers_but_a_sorted_marker_is(save, heading):
    table = TABLE.assign(**{heading: np.arange(60) ** 2})
    assert_same(read_events(save(table, index=False)), table if heading == "CD2" else TABLE)


@pytest.mark.parametrize("sep", [",", " "])
def test_quoted_cells_stay_as_written(save, sep):
    table = pd.DataFrame({"a": NAMES[:5], "b": ['T, "naive"', "B  cell", "NK", "NK", "NK"]})
    assert read_cells(save(table, sep=sep, index=False)).equals(table)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["Summe", "Gesamt", "Ergebnis", "All", "Total counts"])
def test_a_row_of_totals_under_any_name(save, kind, name):
    assert_same(read_measurements(save(with_row(TABLE, name, TABLE.sum()), kind)), TABLE, NAMES)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_totals_in_other_places(save, kind):
    summed, wide = with_row(TABLE, "Total", TABLE.sum()), TABLE.assign(Total=TABLE.sum(axis=1))
    for table in (
        wide,
        wide.iloc[:, [6, *range(6)]],
        wide.assign(Mean=TABLE.mean(axis=1)),
        summed.iloc[[60, *range(60)]],
        with_row(wide, "All", wide.sum()),
        with_row(summed, "Mean", TABLE.mean()),
        with_row(with_row(TABLE, "Mean", TABLE.mean()), "Sum", TABLE.sum()),
    ):
        for read in READERS:
            assert_same(read(save(table, kind)), TABLE, NAMES)
    timed = wide.set_axis(pd.Index(np.arange(60) / 2, name="time")).reset_index()
    assert_same(read_measurements(save(timed, kind, index=False)), TABLE)


def test_totals_of_values_that_were_then_rounded(save):
    small = TABLE / 30
    path = save(with_row(small, "Total", small.sum()), float_format="%.2f")
    np.testing.assert_allclose(read_measurements(path), small, atol=0.0051)


@pytest.mark.parametrize("below", ["", ",,,,,\n\n"])
def test_totals_in_a_table_without_names(save, caplog, below):
    total = ",".join(["Summe", *map(str, TABLE.sum().iloc[1:])])
    assert_same(read_measurements(save(f"{TABLE.to_csv(index=False)}{total}\n{below}")), TABLE)
    assert caplog.text.count("row of totals") == 1


@pytest.mark.parametrize(
    ("table", "has_names"),
    [
        (TABLE.rename(index={"s59": "Total"}, columns={"CD8": "total protein"}), True),
        (with_row(TABLE * 0, "Total", TABLE.sum() * 0), True),
        (with_row(TABLE[:1], "All", TABLE.iloc[0]), True),
        (with_row(TABLE[:3], "All", 1.01 * TABLE[:3].sum()), True),
        (with_row(TABLE, "mixture", TABLE.sum()), True),
        (with_row(TABLE[:4], "mixture", TABLE[:4].sum()), False),
        (TABLE[:14] * 0 + np.outer(2.0 ** np.arange(14), TABLE.iloc[0]), False),
    ],
)
def test_rows_that_only_resemble_totals_stay(save, table, has_names):
    assert_same(read_numbers(save(table, index=has_names)), table)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_names_behind_row_numbers(save, kind):
    assert_same(read_measurements(save(TABLE.reset_index(), kind)), TABLE, NAMES)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_description_may_come_before_the_spectra(save, kind):
    spectra = pd.DataFrame(np.tile(TABLE, 6), NAMES, [str(400 + 2 * j) for j in range(36)])
    described = spectra.assign(origin="Rioja")[["origin", *spectra]]
    assert_same(read_measurements(save(described, kind)), spectra, NAMES)


def test_a_bad_cell_is_named_whatever_else_the_table_holds(save):
    spectra = pd.DataFrame(np.ones((5, 40), object), columns=range(400, 480, 2))
    spectra.iloc[3, 5] = "oops"
    with pytest.raises(InputError, match="column '410' holds 'oops'"):
        read_measurements(save(spectra.assign(origin="Rioja").rename(index="s{}".format)))
    with pytest.raises(InputError, match="row 4, column 'x410' holds 'oops'"):
        read_measurements(save(spectra.add_prefix("x"), index=False))


@pytest.mark.parametrize("part", [slice(20, None), slice(None, None, -1), slice(None, None, 2)])
def test_a_range_of_row_numbers_names_the_rows(save, part):
    table = TABLE.reset_index(drop=True)[part]
    assert_same(read_counts(save(table, "parquet")), table, table.index.astype(str))
    labels = pd.DataFrame({"kind": [f"type {i % 7}" for i in range(60)]})
    rows = table.index.sort_values().astype(str)
    in_python = [] if part.step == -1 else [labels[part], labels["kind"][part]]
    for source in (*in_python, save(labels[part], "parquet")):
        found = labels_in(join(source, [rows], "labels"), None)
        assert list(found) == [f"type {int(row) % 7}" for row in rows]


@pytest.mark.parametrize("part", [slice(60, None), slice(None, None, 2)])
def test_a_slice_goes_by_position_only_where_no_number_says_otherwise(part):
    labels = pd.Series([*"abcdefgh"] * 15)[part]
    assert list(labels_in(join(labels, [NAMES], "labels"), None)) == list(labels)
    with pytest.raises(InputError, match="does not fit"):
        join(labels, [pd.RangeIndex(500, 560).astype(str)], "labels")


@pytest.mark.parametrize("part", [slice(None), slice(10, 30), np.arange(40) > 5])
def test_a_column_of_ids_wins_over_the_row_numbers(save, part):
    cells = pd.DataFrame({"cell_id": range(1, 41), "celltype": [*"ABCD"] * 10})[part]
    for source in (cells, save(cells), save(cells, "parquet")):
        joined = join(source, [pd.RangeIndex(15, 19).astype(str)], "labels")
        assert list(labels_in(joined, None)) == [*"CDAB"]


def test_a_named_range_names_the_rows(save):
    rows = pd.RangeIndex(60, name="spot")
    assert_same(read_counts(save(TABLE.set_axis(rows), "parquet")), TABLE, rows.astype(str))


def test_an_index_that_is_also_a_column(save):
    table = TABLE.assign(sample=NAMES)
    assert_same(read_measurements(save(table, "parquet")), TABLE, NAMES)
    labels = table[["sample"]].assign(kind=[*"abc"] * 20)
    for source in (labels[::-1], save(labels[::-1], "parquet")):
        assert list(labels_in(join(source, [NAMES], "labels"), None)) == list(labels["kind"])


def test_what_else_parquet_may_store(save):
    described = TABLE.assign(live=WHOLE["CD3"] > 900, batch=pd.Categorical([1, 2] * 30), donor="7")
    described = described.assign(kind=["-1", "none", "2"] * 20, note=None)
    assert_same(read_events(save(described, "parquet")), TABLE)
    assert_same(read_counts(save(TABLE > 5, "parquet")), TABLE > 5)
    pivoted = TABLE.set_axis(pd.CategoricalIndex(TABLE.columns), axis=1)
    for table in (pivoted, TABLE.astype(str), TABLE.astype({"CD4": str})):
        for read in READERS:
            assert_same(read(save(table, "parquet")), TABLE, NAMES)
    assert_same(read_measurements(save(TABLE.astype(str), "parquet", index=False)), TABLE)


def test_times_as_an_unnamed_index_in_parquet(save):
    minutes = 5 + np.arange(60) / 200
    run = read_scan_table(save(WHOLE.set_axis(minutes).set_axis(range(50, 56), axis=1), "parquet"))
    np.testing.assert_allclose(run.minutes, minutes)
    np.testing.assert_array_equal(run.intensities, WHOLE)


@pytest.mark.parametrize("options", [{}, {"index_label": False}, {"header": False}])
def test_labels_between_spaces(save, options):
    labels = pd.Series(["T_cell", "B_cell", "NK"] * 20, NAMES, name="cell_type")
    path = save(labels[::-1], sep=" ", **options)
    assert list(labels_in(join(path, [NAMES], "labels"), None)) == list(labels)
    path = save(labels[::-1].reset_index().iloc[:, ::-1], sep=" ", index=False)
    assert list(labels_in(join(path, [NAMES], "labels"), None)) == list(labels)
    spaced = labels.replace({"T_cell": "T cell", "B_cell": "B cell", "NK": "NK cell"})
    assert list(labels_in(join(save(spaced, index=False), [NAMES], "labels"), None)) == list(spaced)


def test_a_list_of_other_cells_is_no_list_of_labels(save):
    cells = pd.Index([f"cell{i}" for i in range(400)])
    with pytest.raises(InputError, match="does not fit"):
        join(save(pd.Series("other_" + cells, name="barcode"), index=False), [cells], "labels")
