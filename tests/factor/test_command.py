import gzip
import json
import tracemalloc
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, optimize, sparse

from unstir import BestRankNMF, InputError
from unstir.cli import main
from unstir.factor import factorise, read_matrix, simulate
from unstir.factor.reading import labelled, narrowed
from unstir.results import read_by_sample

SHARED = Path(__file__).parents[3] / "shared" / "data" / "factor"
TRUTH = simulate(60, 50, 3)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def table(path):
    return pd.read_csv(path, index_col=0)


def cosines(truth, found):
    similarity = (truth / np.linalg.norm(truth, axis=1, keepdims=True)) @ found.T
    return similarity[optimize.linear_sum_assignment(-similarity)]


def test_demo_recovers_what_it_simulated(tmp_path):
    assert run("demo", "factor", "-o", tmp_path) == 0
    truth, found = (
        table(tmp_path / "simulated/true_components.csv"),
        table(tmp_path / "components.csv"),
    )
    assert list(found.columns) == list(truth.columns)
    assert len(found) == 5
    assert cosines(truth.to_numpy(), found.to_numpy()).min() > 0.995
    assert list(table(tmp_path / "weights.csv").index) == list(
        table(tmp_path / "simulated/matrix.csv").index
    )
    assert table(tmp_path / "summary.csv")["lowest_stability"].min() > 0.99
    assert json.loads((tmp_path / "run.json").read_text())["chosen"]["family"] == "poisson"
    assert (tmp_path / "report.html").read_text().count("<img") == 5


def test_python_writes_what_the_command_writes_with_the_rows_descriptions(tmp_path):
    obs = pd.DataFrame({"donor": ["a", "b", None] * 20}, TRUTH.matrix.index)
    data = anndata.AnnData(TRUTH.matrix.to_numpy(), obs.astype("category"))
    data.write_h5ad(tmp_path / "m.h5ad")
    assert run("factor", tmp_path / "m.h5ad", "-o", tmp_path / "command") == 0
    (result := factorise(data)).write(tmp_path / "python")
    for name in ("components.csv", "weights.csv", "summary.csv", "rows.csv"):
        assert table(tmp_path / "python" / name).equals(table(tmp_path / "command" / name))
    assert table(tmp_path / "python/rows.csv")["donor"].fillna("").tolist()[:3] == ["a", "b", ""]
    samples, amounts = read_by_sample(tmp_path / "command")
    assert (samples.names, amounts.unit) == (["m"], "amount")
    np.testing.assert_allclose(amounts.abundance, result.weights)


def test_options_and_awkward_names(tmp_path):
    matrix = TRUTH.matrix.astype(float).rename(
        index={"sample 1": "=SUM(A1)"}, columns={"400": "<b>$x^$"}
    )
    matrix.iloc[2], matrix.iloc[3, 4] = np.nan, np.nan
    matrix.T.to_csv(tmp_path / "in.csv", sep=";", decimal=",")
    known = TRUTH.components.set_axis(matrix.columns, axis=1).iloc[:1, ::-1].set_axis(["<i>dye"])
    known.to_csv(tmp_path / "known.csv")
    out = tmp_path / "out"
    options = "--transpose", "--fixed", tmp_path / "known.csv", "--penalty-w", "bic", "-o", out
    assert run("factor", tmp_path / "in.csv", *options) == 0
    found, weights = table(out / "components.csv"), table(out / "weights.csv")
    assert list(found.index) == ["<i>dye", "C1", "C2"]
    np.testing.assert_allclose(found.iloc[0], TRUTH.components.iloc[0])
    assert weights.index[0] == "'=SUM(A1)"
    assert list(weights.isna().any(axis=1)) == [i == 2 for i in range(60)]
    report = (out / "report.html").read_text()
    assert "<i>dye" not in report
    assert "51 missing entries" in report


@pytest.mark.parametrize("kind", ["tsv", "parquet", "npy", "mtx", "mtx.gz", "h5ad"])
def test_every_format_gives_the_same_matrix(tmp_path, kind):
    frame, path = TRUTH.matrix, tmp_path / f"m.{kind}"
    thin = sparse.csr_matrix(frame.to_numpy())
    if kind.startswith("mtx"):
        with (gzip.open if kind.endswith("gz") else open)(path, "wb") as stream:
            io.mmwrite(stream, thin)
    elif kind == "h5ad":
        anndata.AnnData(
            thin, pd.DataFrame(index=frame.index), pd.DataFrame(index=frame.columns)
        ).write_h5ad(path)
    else:
        {
            "tsv": lambda: frame.to_csv(path, sep="\t"),
            "parquet": lambda: frame.to_parquet(path),
            "npy": lambda: np.save(path, frame),
        }[kind]()
    matrix = read_matrix(path)
    assert sparse.issparse(matrix.values) == (kind in ("mtx", "mtx.gz", "h5ad"))
    assert (sparse.csr_matrix(matrix.values) != thin).nnz == 0
    assert matrix.rows[1] == ("2" if kind in ("npy", "mtx", "mtx.gz") else "sample 2")
    assert (
        cosines(TRUTH.components.to_numpy(), factorise(matrix).components.to_numpy()).min() > 0.99
    )


def test_matrix_market_takes_names_from_the_files_beside_it(tmp_path):
    io.mmwrite(tmp_path / "a_matrix.mtx", sparse.coo_array(np.ones((2, 3))))
    (tmp_path / "a_features.tsv").write_text("E1\tCd4\tGene\nE2\tCd8\tGene\n")
    (tmp_path / "a_barcodes.tsv").write_text("A\nC\nG\n")
    matrix = read_matrix(tmp_path / "a_matrix.mtx")
    assert (list(matrix.rows), list(matrix.columns)) == (["Cd4", "Cd8"], ["A", "C", "G"])


@pytest.mark.parametrize(
    ("heading", "first", "prefix", "is_names"),
    [
        ("Time (min)", np.arange(60) / 4, "x", True),
        ("Sample ID", np.arange(60) ** 2 % 61, "x", True),
        ("wavelength", np.arange(60) ** 2 % 61, "", True),
        ("x398", np.arange(60) ** 2 % 61, "x", False),
    ],
)
def test_a_numeric_column_of_names_is_not_factorised(tmp_path, heading, first, prefix, is_names):
    TRUTH.matrix.add_prefix(prefix).set_axis(pd.Index(first, name=heading)).to_csv(
        tmp_path / "m.csv"
    )
    assert len(read_matrix(tmp_path / "m.csv").columns) == 51 - is_names
    assert len(read_matrix(tmp_path / "m.csv", row_names=False).columns) == 51


@pytest.mark.parametrize("text", ["n,a,b,c\nx,1,2,3\n", "n,a\nx,1\ny,2\n", "n,a,b\nx,1,1\ny,1,1\n"])
def test_the_smallest_matrices_have_one_component(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    assert run("factor", tmp_path / "m.csv", "-o", tmp_path / "out") == 0
    product = (
        table(tmp_path / "out/weights.csv").to_numpy()
        @ table(tmp_path / "out/components.csv").to_numpy()
    )
    np.testing.assert_allclose(product, table(tmp_path / "m.csv"), rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "text", "options", "cause"),
    [
        ("m.csv", "n,a,b\nx,1,inf\ny,2,3\n", [], "row 'x', column 'b' is infinite"),
        ("m.csv", "n,a,b\nx,0,0\ny,0,0\n", [], "no positive"),
        ("m.csv", "n,a,b\nx,1,-2\ny,-2,1\n", [], "not centred"),
        ("m.csv", "n,a,b\nx,1,2\ny,2,1\n", ["--family", "normal"], "one of gaussian"),
        ("m.csv", "n,a,b\nx,1,2\ny,2,1\n", ["--penalty-h", "big"], "one of aic"),
        ("m.csv", "n,a,b\nx,1,2\ny,2,1\n", ["--layer", "raw"], "no layers"),
        ("m.npy", "nonsense", [], "cannot be read as a NumPy array"),
        ("m.mtx", "nonsense", [], "cannot be read as Matrix Market"),
    ],
)
def test_bad_input_gets_one_sentence_and_no_output(tmp_path, capsys, name, text, options, cause):
    (tmp_path / name).write_text(text)
    assert run("factor", tmp_path / name, *options, "-o", tmp_path / "out") == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["m.npy", "m.npy.gz", "many.mtx", "wide.mtx", "m.h5ad"])
def test_a_header_that_claims_too_much_is_refused_at_once(tmp_path, name):
    path = tmp_path / name
    if ".npy" in name:
        with (gzip.open if name.endswith("gz") else open)(path, "wb") as stream:
            header = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**4)}
            np.lib.format.write_array_header_1_0(stream, header)
    elif name.endswith("mtx"):
        size = "9999 9999 90000000" if name == "many.mtx" else "19000000 19000000 1"
        path.write_text(f"%%MatrixMarket matrix coordinate real general\n{size}\n1 1 1\n")
    else:
        anndata.AnnData(np.ones((2, 2))).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            about = dict(file.pop("X").attrs)
            file.create_dataset("X", (10**5, 10**4), float, chunks=True).attrs.update(about)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"claims|limits"):
            read_matrix(path)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("value", "size"), [(255, 1), (256, 2), (1e5, 8), (0.5, 8), (-1, 8), (np.nan, 8)]
)
def test_sparse_counts_are_narrowed_without_loss(value, size):
    given = np.array([[0, 3], [value, 1.0]])
    values = narrowed(labelled(sparse.csr_array(given))).values
    assert values.dtype.itemsize == size
    np.testing.assert_array_equal(values.toarray(), given)


def test_fixed_components_need_the_columns():
    with pytest.raises(InputError, match="lack the columns '400'"):
        factorise(TRUTH.matrix, fixed=TRUTH.components.iloc[:, 1:])


def test_a_component_too_many_is_unstable():
    summary = factorise(TRUTH.matrix, n_components=5, resamples=5).summary
    assert summary["lowest_stability"].min() < 0.9 < summary["stability"].max()


@pytest.mark.skipif(not SHARED.exists(), reason="the outside data is absent")
@pytest.mark.parametrize("case", ["carbs_raman", "swimmer", "sigs_pancreas"])
def test_real_components_are_recovered(case):
    truth = table(SHARED / case / "components.csv.gz").to_numpy()
    model = BestRankNMF().fit(table(SHARED / case / "matrix.csv.gz"))
    assert model.n_components_ == len(truth)
    assert cosines(truth, model.components_).min() > 0.95


SHIFTS = (1e7 / 532 - 1e7 / np.linspace(540, 640, 50)).round(1)  # unevenly spaced
SPECTRA = TRUTH.matrix.set_axis(SHIFTS, axis=1).astype(float)
TIMES = np.cumsum(np.random.default_rng(0).uniform(1, 9, 60))


@pytest.mark.parametrize(
    ("saved", "form", "answer"),
    [
        (SPECTRA, {"index": False}, {"header": True}),
        (SPECTRA, {"index": False, "sep": ";", "decimal": ","}, {"header": True}),
        (SPECTRA.T.rename_axis("cm-1"), {}, {}),
        (SPECTRA.T, {"header": False}, {"row_names": True}),
        (TRUTH.matrix.add_prefix("ch").set_axis(pd.Index(TIMES, name="Time (min)")), {}, {}),
        (SPECTRA.assign(pH=7.0), {}, {"ignore": "pH"}),
        (SPECTRA.assign(origin="Rioja"), {}, {}),
        (SPECTRA.assign(origin="Rioja"), {"index": False}, {"header": True}),
    ],
)
def test_axes_and_descriptions_are_not_measurements(saved, form, answer, tmp_path, caplog):
    saved.to_csv(path := tmp_path / "a.csv", **form)
    matrix = read_matrix(path, **answer)
    np.testing.assert_array_equal(
        matrix.values.T if len(saved) == 50 else matrix.values, TRUTH.matrix
    )
    assert (matrix.described is not None) == ("origin" in saved or "pH" in saved)
    for option in answer:  # without it, a question or a warning names it
        try:
            read_matrix(path)
        except InputError as error:
            message = str(error)
        else:
            message = caplog.text
        assert f"--{option.replace('_', '-')}" in message


def test_text_in_a_data_frame_describes_its_rows():
    matrix = labelled(SPECTRA.assign(origin="Rioja"))
    assert (matrix.values.shape, list(matrix.described)) == (SPECTRA.shape, ["origin"])
    with pytest.raises(InputError, match="not numeric: 'pH'"):
        labelled(SPECTRA.assign(pH=[*range(59), "?"]))


def test_measurements_that_run_one_way_are_kept(tmp_path):
    rng = np.random.default_rng(0)
    decays = np.exp(-np.outer(np.linspace(1, 2, 40), np.linspace(0, 3, 30)))
    by_first = pd.DataFrame(rng.random((40, 5))).add_prefix("x").sort_values("x0")
    numbered = pd.DataFrame(rng.random((5, 41)), columns=[*range(1, 41), "blank"])
    for saved, header in ((decays, False), (decays.T, False), (by_first, True), (numbered, True)):
        pd.DataFrame(saved).to_csv(tmp_path / "a.csv", index=saved is numbered, header=header)
        np.testing.assert_allclose(read_matrix(tmp_path / "a.csv", header=header).values, saved)


def test_a_measured_spectrum_serves_as_a_fixed_component():
    known = TRUTH.components.iloc[:1].set_axis(np.arange(400.0, 450), axis=1)
    known = known - 0.01 * known.max(axis=None)
    matrix = TRUTH.matrix.set_axis(np.arange(400, 450), axis=1)
    found = factorise(matrix, fixed=known.T.iloc[::-1], n_components=3).components
    expected = known.clip(lower=0).to_numpy()[0]
    np.testing.assert_allclose(found.iloc[0], expected / np.linalg.norm(expected))
    for bad, message in ((-known, "negative"), (known * np.nan, "no finite value")):
        with pytest.raises(InputError, match=message):
            factorise(matrix, fixed=bad)


def test_a_column_without_values_stays_empty(tmp_path):
    SPECTRA.mask(np.tile(np.arange(50) == 5, (60, 1))).to_csv(tmp_path / "a.csv")
    assert run("factor", tmp_path / "a.csv", "-o", tmp_path / "first") == 0
    found = tmp_path / "first/components.csv"
    assert list(table(found).isna().sum()) == [3 * (j == 5) for j in range(50)]
    assert run("factor", tmp_path / "a.csv", "--fixed", found, "-o", tmp_path / "again") == 0


def test_masked_entries_are_missing():
    hidden = np.random.default_rng(0).random(TRUTH.matrix.shape) < 0.1
    masked = np.ma.masked_array(np.where(hidden, 99_999, TRUTH.matrix), hidden)
    expected = BestRankNMF().fit(np.where(hidden, np.nan, TRUTH.matrix)).components_
    np.testing.assert_allclose(BestRankNMF().fit(masked).components_, expected)
    np.testing.assert_allclose(factorise(masked).components, expected)


def test_numbers_in_any_order_may_head_the_columns(tmp_path):
    values, path = np.random.default_rng(0).random((3, 4)), tmp_path / "a.csv"
    saved = pd.DataFrame(values, ["a", "b", "c"], [1043, 877, 912, 5])
    for corner in ("Sample ID", "compound", None):
        saved.rename_axis(corner).to_csv(path)
        np.testing.assert_allclose(read_matrix(path).values, values)
    for header in (True, False):
        saved.rename_axis("wine").to_csv(path, header=header)
        with pytest.raises(InputError, match="--header or --no-header"):
            read_matrix(path)
        np.testing.assert_allclose(read_matrix(path, header=header).values, values)


@pytest.mark.parametrize("rows", [range(60), range(1, 61), [*range(0, 120, 2)]])
@pytest.mark.parametrize("name", ["m.csv", "m.parquet"])
@pytest.mark.parametrize("heading", ["sample", "time"])
def test_names_behind_row_numbers_are_no_data(tmp_path, rows, name, heading):
    frame = TRUTH.matrix.rename(columns=lambda name: f"g{name}").set_axis(rows)
    frame.insert(0, heading, 1000 + np.arange(60) ** 2)
    getattr(frame, f"to_{name[2:]}")(tmp_path / name)
    matrix = read_matrix(tmp_path / name)
    np.testing.assert_allclose(matrix.values, TRUTH.matrix)
    assert list(matrix.rows) == list(frame[heading].astype(str))
