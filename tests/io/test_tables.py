import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from unstir import use_threads
from unstir.errors import InputError
from unstir.factor import tables
from unstir.io.output import write_table
from unstir.io.tables import numeric_columns, read_cells, read_table
from unstir.spatial.reading.from_table import read_counts

CLEAN = pd.DataFrame(
    [[1.5, 0, 1200.25], [2, 30, 4], [0.125, 6, 7], [8, 9, 10]],
    ["NA", "001", "1-Mar", "T cells, CD4+"],
    ["Gène", "b", "c"],
    dtype=float,
)
TEXT = CLEAN.to_csv()
FORMS = {
    "plain": TEXT,
    "tabs": CLEAN.to_csv(sep="\t"),
    "spaces": CLEAN.to_csv(sep=" ", index_label=False),
    "semicolons": CLEAN.to_csv(sep=";"),
    "decimal commas": CLEAN.to_csv(sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(decimal=","),
    "thousands": TEXT.replace("1200.25", '"1,200.25"'),
    "thousands points": CLEAN.to_csv(sep=";", decimal=",").replace("1200", "1.200"),
    "full-width digits": TEXT.replace("30.0", "\uff13\uff10"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "stray spaces": TEXT.replace(",0", " , 0").replace(",b,", ", b ,"),
    "empty rows": "\n" + TEXT.replace("001", ",,,\n\n  \n001") + "\n\n",
    "title": "My counts\nExported,today\n\n" + TEXT,
    "padded title": "My counts,,,\n,,,\n" + TEXT,
    "comment": "# one, two, three, four\n" + TEXT,
    "R header": CLEAN.to_csv(index_label=False),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "total": TEXT + "Total,11.625,45,1221.25\n",
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "windows": TEXT.encode("cp1252"),
}


def read_measurements(path, **options):
    return tables.read_measurements(path, **options).numbers


def read_numbers(path, **options):
    return read_table(path, **options).numbers


def saved(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_clean(frame):
    assert (list(frame.index), list(frame.columns)) == (list(CLEAN.index), list(CLEAN.columns))
    np.testing.assert_array_equal(frame, CLEAN)


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_table(tmp_path, form):
    assert_clean(read_numbers(saved(tmp_path, FORMS[form])))


def test_other_containers(tmp_path):
    CLEAN.to_excel(tmp_path / "t.xlsx")
    CLEAN.to_parquet(tmp_path / "t.parquet")
    saved(tmp_path, gzip.compress(TEXT.encode()), "t.csv.gz")
    for name in ("t.xlsx", "t.parquet", "t.csv.gz"):
        assert_clean(read_numbers(tmp_path / name))


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1,2\n3,4\n5,6\n", ["1", "2"], ["1", "2", "3"]),
        ("a,b\n3,4\nNA,NA\n,\n5,6\n7,8\n", ["a", "b"], ["1", "2", "3", "4"]),
        ("a,b\n3,4\n5,6\n", ["a", "b"], ["1", "2"]),
        (",10,20\n7,3,4\n8,5,6\n", ["10", "20"], ["7", "8"]),
        ("rt,85,86\n7,3,4\n8,5,6\n", ["85", "86"], ["7", "8"]),
        ("a,b,c\nr,1,\ns,2,\nt,3,4\n", ["b", "c"], ["r", "s", "t"]),
    ],
)
def test_header_and_row_names_are_found(tmp_path, text, columns, rows):
    frame = read_numbers(saved(tmp_path, text))
    assert (list(frame.columns), list(frame.index)) == (columns, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (",a,b\n", "no rows"),
        (TEXT.replace("30.0", "3o"), "row '001', column 'b' holds '3o'"),
        (TEXT.replace("30.0,", ""), "starts '001.* 3 cells where the others have 4"),
        (";a;b\nr;1.234;5\ns;6;7\n", "decimals or thousands"),
        (";a;b\nr;5.001;0,5\ns;5.004;7\n", "decimals or thousands"),
        (bytes(range(256)) * 9, "table.csv"),
    ],
)
def test_bad_tables_get_their_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_numbers(saved(tmp_path, content))


def test_text_stays_as_written(tmp_path):
    path = saved(tmp_path, 'id;type;x\n001;NA;1,5\n002;"T cells, CD4+";2\n;;\n')
    table = read_cells(path)
    assert table.to_numpy().tolist() == [["001", "NA", "1,5"], ["002", "T cells, CD4+", "2"]]
    assert numeric_columns(table[["x"]], path).tolist() == [[1.5], [2]]


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    frame = pd.DataFrame([[-1.0, np.nan], [2, 3]], ["=1+1", "-5"], ["@cmd", "+x"])
    write_table(frame, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == '"","\'@cmd","\'+x"\n"\'=1+1",-1,\n"-5",2,3\n'
    pd.testing.assert_frame_equal(read_numbers(tmp_path / "t.csv"), frame, check_index_type=False)


@pytest.mark.parametrize("heading", ["dose", None])
def test_written_tables_read_back_whatever_their_names(tmp_path, heading):
    rows = pd.Index([f"{i / 2}" for i in range(9)], name=heading)
    frame = pd.DataFrame(np.arange(54).reshape(9, 6) ** 2.0, rows, [*"456789"])
    for table in (frame, frame.rename(index="w{}".format)):
        write_table(table, tmp_path / "t.csv")
        pd.testing.assert_frame_equal(read_numbers(tmp_path / "t.csv"), table)


@pytest.mark.parametrize("size", [50, 64])
def test_pieces_give_the_whole(tmp_path, monkeypatch, size):
    monkeypatch.setattr("unstir.io.tables.delimited._BLOCK_BYTES", size)
    monkeypatch.setattr("unstir.io.tables.delimited._BYTES_PER_COLUMN", 0)
    for text in FORMS.values():
        assert_clean(read_numbers(saved(tmp_path, text)))
    frame = CLEAN.set_axis(["two\nlines", 'a "b"\nc\nd', '5" disc', "e"])
    path = saved(tmp_path, frame.to_csv())
    pd.testing.assert_frame_equal(read_numbers(path), frame)
    assert read_cells(path).iloc[:, 0].tolist() == list(frame.index)


def test_damaged_tables_parse_or_get_our_error(tmp_path):
    rng = np.random.default_rng(0)
    marks = [
        b",",
        b";",
        b"\t",
        b'"',
        b"\n",
        b"\r",
        b" ",
        b"#",
        b"\0",
        b"\xff",
        b"1",
        b"e",
        b"",
        b"",
    ]
    forms = [form.encode() if isinstance(form, str) else form for form in FORMS.values()]
    refused = 0
    for i in range(400):
        content = forms[i % len(forms)]
        for _ in range(rng.integers(1, 8)):
            place, length = rng.integers(len(content) + 1), rng.choice([0, 1, 2, 40])
            content = content[:place] + marks[rng.integers(len(marks))] + content[place + length :]
        for read in (read_cells, read_table):
            try:
                read(saved(tmp_path, content), header=[None, True, False][i % 3])
            except InputError:
                refused += 1
    assert 100 < refused < 700


@pytest.mark.parametrize("name", ["t.csv", "semicolons.csv", "t.parquet"])
def test_columns_of_text_can_be_set_apart(tmp_path, name):
    frame, path = CLEAN.assign(remark=[None, "checked", None, None]), tmp_path / name
    frame.insert(1, "donor", ["a", "b", "7", "d"])
    if name == "t.parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, **({} if name == "t.csv" else {"sep": ";", "decimal": ","}))
    numbers, text, _ = read_table(path)
    assert_clean(numbers)
    assert text.to_dict("list") == {"donor": [*"ab7d"], "remark": ["", "checked", "", ""]}
    assert list(text.index) == list(CLEAN.index)
    with pytest.raises(InputError, match="holds '3o'"):
        read_table(saved(tmp_path, frame.to_csv().replace("30.0", "3o")))


@pytest.mark.parametrize("threads", [1, 2])
def test_parquet_of_any_number_type_reads_as_pandas_has_it(tmp_path, threads):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 99, (50, 40))).rename(columns=str)
    frame = frame.astype({"1": "float32", "2": "Int64", "20": "uint8"})
    frame.loc[7, "2"] = None
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=16)
    with use_threads(threads):
        numbers = read_numbers(tmp_path / "t.parquet")
        named = read_numbers(tmp_path / "t.parquet", row_names=True)
    np.testing.assert_array_equal(numbers, frame.to_numpy(float, na_value=np.nan))
    assert (list(numbers.columns), numbers.index[-1]) == (list(frame.columns), "50")
    np.testing.assert_array_equal(named, numbers.iloc[:, 1:])
    assert list(named.index) == list(frame["0"].astype(str))


def test_the_levels_of_a_parquet_index_are_joined(tmp_path):
    rows = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    CLEAN.set_axis(rows).to_parquet(tmp_path / "t.parquet")
    assert list(read_numbers(tmp_path / "t.parquet").index) == ["a / 1", "a / 2", "b / 1", "b / 2"]


@pytest.mark.parametrize("read", [read_counts, read_measurements])
def test_totals_are_left_out_beside_a_column_of_text(tmp_path, read):
    values = np.random.default_rng(0).poisson(3, (5, 30))
    frame = pd.DataFrame(values, [*"abcde"], np.arange(400, 460, 2))
    frame.loc["Total"] = frame.sum()
    table = read(saved(tmp_path, frame.assign(kind=[*"xyxyx", ""]).to_csv()))
    assert list(table.index) == [*"abcde"]
    np.testing.assert_array_equal(table.select_dtypes("number"), values)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1,5", "1,234", 1.234),
        ("1.5", "1.234", 1.234),
        ("1,5", "1.234,5", 1234.5),
        ("1.5", "1,234", "may mark"),
        ("15", "2,5", 2.5),
        ("15", "1e3", 1000),
        ("15", "1.234", "may mark"),
        ("15", "1,234", 1.234),
        ("1,5", "1.234", "may mark"),
    ],
)
def test_a_late_cell_is_read_under_the_mark_of_the_whole_table(tmp_path, early, late, expected):
    path = saved(tmp_path, "name;a;b\n" + f"x.1;{early};7\n" * 300 + f"last;{late};7\n")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"row 'last', column 'a'.*{expected}"):
            read_numbers(path)
    else:
        assert list(read_numbers(path)["a"].iloc[-2:]) == [float(early.replace(",", ".")), expected]


def test_parquet_rows_as_pandas_and_arrow_leave_them(tmp_path):
    def rows(frame, columns=None):
        frame.to_parquet(path := tmp_path / "t.parquet")
        pyarrow.parquet.write_table(pyarrow.parquet.read_table(path, columns=columns), path)
        return list(read_numbers(path).index)

    assert rows(CLEAN, ["b", "c"]) == ["1", "2", "3", "4"]
    assert rows(CLEAN.reset_index().iloc[[0, 1, 3]]) == ["NA", "001", "T cells, CD4+"]
    assert rows(CLEAN.set_axis([7, 9, 10, 3])) == ["7", "9", "10", "3"]
    assert rows(CLEAN.set_axis(pd.period_range("2020-01", periods=4, freq="M")))[0] == "2020-01"
    (tmp_path / "empty.parquet").mkdir()
    with pytest.raises(InputError, match="no rows"):
        read_numbers(tmp_path / "empty.parquet")


def test_totals_under_a_first_column_of_numbers(tmp_path):
    frame = read_numbers(saved(tmp_path, "t,a\n0.5,1\n1.0,2\n1.5,4\n2.0,1\nTotal,8\n"))
    assert frame.to_dict("list") == {"t": [0.5, 1, 1.5, 2], "a": [1, 2, 4, 1]}
