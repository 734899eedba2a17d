import json

import anndata
import flowio
import flowutils
import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.cytometry import Channel, Cohort, FcsFile, PopulationModel, simulate_sample, write_fcs
from unstir.cytometry.preprocessing.compensation import spillover_of
from unstir.cytometry.preprocessing.transforms import Transform, fit_logicle
from unstir.cytometry.reading.channels import reasons_to_leave_out


@pytest.fixture(scope="module")
def sample():
    return simulate_sample(3000)


@pytest.fixture
def raw(sample, tmp_path):
    sample.write_fcs(tmp_path / "raw.fcs")
    return FcsFile(tmp_path / "raw.fcs")


def rewritten(file, values=None, channels=None, **keywords):
    path = file.path.with_name("other.fcs")
    values = file.read() if values is None else values
    write_fcs(path, values, channels or file.channels, file.keywords | keywords)
    return path


def linear(path, **options):
    return Cohort(path, transform="none", **options).events().to_numpy()


def assert_compensated_once(values, sample):
    unsaturated = sample.intensities.max(axis=1) < 2e5
    np.testing.assert_allclose(values[unsaturated], sample.intensities[unsaturated], atol=0.1)


def test_twelve_instruments(shared_data):
    expected = json.loads((shared_data / "readers/fcs/expected.json").read_text())
    assert len(expected) == 12
    for name, about in expected.items():
        values = FcsFile(shared_data / "readers/fcs" / name).read()
        assert values.shape == (about["events"], about["channels"]), name
        assert values.sum(dtype=float) == pytest.approx(about["raw_sum"], rel=1e-9), name
        np.testing.assert_allclose(values[0], about["raw_first_event"], err_msg=name)
        cohort = Cohort(shared_data / "readers/fcs" / name)
        assert np.isfinite(cohort.events().to_numpy()).all(), name


def test_compensation_and_logicle_match_flowcore(shared_data):
    folder = shared_data / "cytometry/flowsom_68983"
    ours = Transform("logicle", top=262144, decades=4.5, width=0.5)(linear(folder / "events.fcs"))
    np.testing.assert_allclose(ours, Cohort(folder / "compensated_logicle.fcs").events(), atol=2e-4)


@pytest.mark.parametrize(("order", "code"), [("4,3,2,1", "big"), ("1,2,3,4", "little")])
def test_mixed_integers_with_flag_bits_log_scale_and_an_empty_value(order, code, tmp_path):
    text = (
        f"/$BYTEORD/{order}/$DATATYPE/I/$MODE/L/$PAR/2/$TOT/2/$P1S//$P1N/FL1/$P1B/16/$P1R/1024"
        "/$P1E/4,0/$P2N/FL2/$P2B/24/$P2R/16777216/$P2G/2/"
    ).encode()
    rows = [(512 + 2048, 70000), (0, 3)]
    data = b"".join(a.to_bytes(2, code) + b.to_bytes(3, code) for a, b in rows)
    offsets = (58, 57 + len(text), 58 + len(text), 57 + len(text) + len(data), 0, 0)
    head = "FCS2.0    " + "".join(f"{offset:8}" for offset in offsets)
    (tmp_path / "old.001").write_bytes(head.encode() + text + data)
    assert FcsFile(tmp_path / "old.001").read().tolist() == [[512, 70000], [0, 3]]
    np.testing.assert_allclose(linear(tmp_path / "old.001"), [[100, 35000], [1, 1.5]])


def test_written_files_open_in_flowio(raw):
    theirs = flowio.FlowData(raw.path)
    assert (theirs.as_array(preprocess=False) == raw.read()).all()
    assert (raw.read(slice(10, 20), np.array([1, 3])) == raw.read()[[11, 13]]).all()
    assert theirs.pns_labels[3] == "CD3"


@pytest.mark.parametrize("width", [0, 0.5, 1.6])
def test_the_logicle_table_matches_the_exact_function(width):
    values = np.sinh(np.linspace(-12, 14, 5001))
    ours = Transform("logicle", top=262144, decades=4.5, width=width)
    exact = 4.5 * flowutils.transforms.logicle(values, None, w=width)
    np.testing.assert_allclose(ours(values.astype(np.float32)), exact, atol=1e-4)
    np.testing.assert_equal(ours(np.array([np.inf, -np.inf, np.nan])), [np.inf, -np.inf, np.nan])


def test_logicle_does_not_split_wide_negatives():
    values = np.random.default_rng(0).normal(0, 1500, 50_000)
    counts = np.histogram(fit_logicle(values, 262144)(values), 9)[0]
    assert counts[4] > 0.9 * counts.max()


def test_compensation_is_applied_once(raw, sample, tmp_path, caplog):
    assert_compensated_once(linear(raw.path), sample)
    assert (linear(raw.path, compensation="none") == raw.read()[:, 3:]).all()
    (100 * spillover_of(raw)).iloc[::-1].to_csv(tmp_path / "spill.csv")
    assert_compensated_once(linear(raw.path, compensation=tmp_path / "spill.csv"), sample)
    assert not caplog.text
    exported = rewritten(raw, np.column_stack([raw.read()[:, :3], sample.intensities]))
    assert_compensated_once(linear(exported), sample)
    assert "compensated already" in caplog.text
    assert linear(exported, compensation="file").min() < -1000


def test_a_spillover_table_goes_by_its_names_or_is_refused(raw, sample, tmp_path):
    table, path = spillover_of(raw).iloc[::-1], tmp_path / "spill.csv"
    table.assign(remark="checked", dye=table.index.str.lower() + " :: x").to_csv(path, index=False)
    assert_compensated_once(linear(raw.path, compensation=path), sample)
    table.to_csv(path, index=False)
    with pytest.raises(InputError, match="meets its own channel"):
        Cohort(raw.path, compensation=path)


def test_a_transformed_file_is_left_alone_and_not_mixed_with_raw_ones(raw, sample):
    path = rewritten(raw, np.column_stack([raw.read()[:, :3], sample.events]))
    assert (Cohort(path).events().to_numpy() == sample.events.to_numpy()).all()
    with pytest.raises(InputError, match="holds transformed values"):
        Cohort([raw.path, path])


def test_one_infinite_value_stays_in_its_channel(raw):
    values = raw.read()
    values[0, 4], values[1, 0] = np.inf, np.nan
    found = Cohort(rewritten(raw, values)).events().to_numpy()
    assert np.argwhere(~np.isfinite(found)).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    "keyword", ["2,FL1-A,FL2-A,1,0.1,1", "many", "2,FL1-A,FL2-A,1,1,1,1", "2,X,Y,1,0.1,0,1"]
)
def test_a_malformed_spillover_names_the_way_out(raw, keyword):
    path = rewritten(raw, spillover=keyword)
    with pytest.raises(InputError, match="--compensation none"):
        Cohort(path)
    assert Cohort(path, compensation="none").n_events == 3000


def test_damaged_files(raw):
    content = raw.path.read_bytes()
    for damaged in (content[:-5000], content[:300], b"", b"CD3,CD4\n1,2\n"):
        raw.path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"raw\.fcs"):
            Cohort(raw.path)


def test_channels_match_by_name_across_files(raw, caplog):
    cohort = Cohort(
        [raw.path, rewritten(raw, raw.read()[:, ::-1], raw.channels[::-1])], ["cd4", "FL1-A"]
    )
    events = cohort.events()
    assert cohort.markers == ["CD4", "CD3"]
    np.testing.assert_allclose(events.loc["raw"], events.loc["other"], atol=1e-4)
    other = rewritten(raw, channels=[*raw.channels[:-1], Channel("FL13-A", "CD25", 262144)])
    assert len(Cohort([raw.path, other]).markers) == 12
    assert "'CD123', 'CD25'" in caplog.text
    assert "lacks the marker 'CD123'" in Cohort([other, raw.path], ["CD123"]).unusable["other"]
    with pytest.raises(InputError, match="no marker 'CD1'"):
        Cohort(raw.path, ["CD1"])


def test_default_channels():
    names = "Time FSC-A SSC-B-H FS_Lin Event_length FITC-A FITC-H PE-A Comp-PE-A FSCN1 TIM3".split()  # noqa: SIM905
    reasons = reasons_to_leave_out([Channel(name) for name in names])
    kept = [name for name, reason in zip(names, reasons, strict=True) if not reason]
    assert kept == ["FITC-A", "Comp-PE-A", "FSCN1", "TIM3"]


def test_mass_cytometry_gets_arcsinh(tmp_path):
    labels = {
        "Nd142Di": "142Nd_CD19",
        "Er170Di": "170Er_CD3",
        "Ir191Di": "DNA1",
        "Xe131Di": "131Xe",
    }
    counts = np.random.default_rng(0).poisson(80, (100, 4))
    write_fcs(tmp_path / "a.fcs", counts, [Channel(*pair, 4096) for pair in labels.items()])
    np.testing.assert_allclose(Cohort(tmp_path).events(), np.arcsinh(counts[:, :2] / 5), rtol=1e-5)
    assert Cohort(tmp_path, ["CD3"]).markers == ["170Er_CD3"]


def test_tables_of_all_kinds_agree(sample, tmp_path):
    events = sample.events.iloc[:200]
    events.assign(Time=1.0, donor="x").to_csv(tmp_path / "a.csv.gz", index=False)
    events.to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    events.to_parquet(tmp_path / "c.parquet")
    data = anndata.AnnData(events.to_numpy())
    data.var_names = pd.Index(events.columns, dtype=object)
    data.write_h5ad(tmp_path / "d.h5ad")
    cohort = Cohort(sorted(tmp_path.iterdir()))
    assert list(cohort.samples) == list("abcd")
    np.testing.assert_allclose(cohort.events(), np.tile(events, (4, 1)), rtol=1e-6)
    events.to_csv(tmp_path / "bare.csv", header=False, index=False)
    assert Cohort(tmp_path / "bare.csv").events().shape == events.shape


def test_samples_give_equally_to_a_bounded_choice(raw):
    events = Cohort([raw.path, rewritten(raw, raw.read()[:100])]).events(1000)
    assert events.index.value_counts().to_dict() == {"raw": 900, "other": 100}
    assert not events.loc["raw"].duplicated().any()


def dimmed(raw, sample, gain, name, *, compensated, step=0.83):
    """A file whose detectors count in steps of this size, and its true values."""
    rng, spillover = np.random.default_rng(0), spillover_of(raw).to_numpy()
    light = gain * sample.intensities.to_numpy() + 300 * rng.lognormal(0, 0.3, (3000, 1))
    detected = np.rint(rng.normal(light @ spillover, 60) / step) * step
    values = detected @ np.linalg.inv(spillover)
    stored = np.column_stack([raw.read()[:, :3], values if compensated else detected])
    return rewritten(raw, stored).rename(raw.path.with_name(name)), values


@pytest.mark.parametrize("compensated", [False, True])
@pytest.mark.parametrize("gain", [0, 0.01, 0.05])
def test_dim_and_unstained_samples_are_compensated_once(raw, sample, gain, compensated):
    dim, values = dimmed(raw, sample, gain, "dim.fcs", compensated=compensated)
    np.testing.assert_allclose(linear(dim), values, atol=0.1)


@pytest.mark.parametrize("compensated", [False, True])
def test_a_file_that_cannot_tell_follows_the_others_or_is_asked_about(raw, sample, compensated):
    blank, values = dimmed(raw, sample, 0, "blank.fcs", compensated=compensated, step=1e-9)
    with pytest.raises(InputError, match=r"blank\.fcs' are too dim.*--compensation file"):
        Cohort(blank)
    answer = "none" if compensated else "file"
    np.testing.assert_allclose(linear(blank, compensation=answer), values, atol=0.1)
    bright, _ = dimmed(raw, sample, 1, "bright.fcs", compensated=compensated, step=1e-9)
    np.testing.assert_allclose(linear([blank, bright])[:3000], values, atol=0.1)


def test_the_instruments_word_settles_a_doubt_unless_flowcore_copied_it(raw, sample):
    blank, values = dimmed(raw, sample, 0, "blank.fcs", compensated=False, step=1e-9)
    original = rewritten(FcsFile(blank), originality="Original")
    np.testing.assert_allclose(linear(original), values, atol=0.1)
    with pytest.raises(InputError, match="too dim"):
        Cohort(rewritten(FcsFile(blank), originality="Original", flowcore_p1rmax="1"))


@pytest.mark.parametrize("name", ["fortessa.fcs", "index_sorted.fcs", "accuri_B01.fcs"])
def test_dim_files_of_instruments_are_compensated_once(shared_data, name, tmp_path):
    file = FcsFile(shared_data / "readers/fcs" / name)
    spillover, values = spillover_of(file), file.read_linear().astype(float)
    dyes = [[channel.name for channel in file.channels].index(dye) for dye in spillover]
    values[:, dyes] = values[:, dyes] @ np.linalg.inv(spillover)
    write_fcs(tmp_path / name, values, file.channels, file.keywords)
    for path in (file.path, tmp_path / name):
        np.testing.assert_allclose(linear(path, markers=list(spillover)), values[:, dyes], atol=0.1)


def test_a_raw_file_beside_a_compensated_one_is_compensated(raw, sample):
    done, _ = dimmed(raw, sample, 1, "done.fcs", compensated=True)
    assert_compensated_once(linear([raw.path, done])[:3000], sample)


def test_the_comp_keyword_counts_where_it_names_its_channels(raw, sample, caplog):
    named = rewritten(raw, spillover="", comp=raw.keywords["spillover"])
    assert_compensated_once(linear(named), sample)
    linear(rewritten(raw, spillover="", comp="2,1.0,0.0,0.0,1.0"))
    assert "$COMP" not in caplog.text
    assert (linear(rewritten(raw, spillover="", comp="2,1,-0.2,0,1")) == raw.read()[:, 3:]).all()
    assert "$COMP" in caplog.text


@pytest.mark.parametrize(("name", "label"), [("Nd14{}Di", "CD{}"), ("FL{}-A", "")])
def test_idle_channels_do_not_make_a_raw_file_pass_for_transformed(name, label, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.exponential(1, (1000, 9))
    values[:200, :2] = rng.lognormal(5, 0.5, (200, 2))
    channels = [Channel(name.format(j), label.format(j) * (j < 2), 1000) for j in range(9)]
    write_fcs(tmp_path / "a.fcs", values, channels)
    assert (Cohort(tmp_path).events().iloc[:, :2].max() < 7).all()


def test_a_marker_is_found_before_its_dye(tmp_path):
    labels = ["CD3-FITC", "HLA-DR-PE", "CD45-RA-APC", "CD4(BV421)"]
    channels = [Channel(f"FL{j}", label) for j, label in enumerate(labels)]
    write_fcs(tmp_path / "a.fcs", np.ones((5, 4)), channels)
    assert Cohort(tmp_path, ["cd3", "HLA-DR", "CD45RA", "CD4"]).markers == labels
    with pytest.raises(InputError, match="no marker 'CD45'"):
        Cohort(tmp_path, ["CD45"])


def test_row_numbers_and_empty_columns_are_no_markers(sample, tmp_path):
    sample.events.assign(id=np.arange(3000) + 1, spare=np.nan).to_csv(tmp_path / "a.csv")
    assert Cohort(tmp_path / "a.csv").markers == list(sample.events)
    sample.events.assign(X=np.arange(3000) + 1).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="--ignore 'X'"):
        Cohort(tmp_path / "a.csv")


def test_a_table_of_intensities_gets_a_warning(sample, tmp_path, caplog):
    for table, is_warned in ((200 * sample.events, False), (sample.intensities, True)):
        table.to_csv(tmp_path / "a.csv")
        Cohort(tmp_path / "a.csv")
        assert ("raw intensities" in caplog.text) == is_warned


def test_a_model_transforms_new_events_once(raw, sample, tmp_path):
    cohort = Cohort(raw.path)
    model = PopulationModel().fit(cohort)
    cohort.events().to_csv(tmp_path / "done.csv", index=False)
    sample.intensities.to_csv(tmp_path / "linear.csv", index=False)
    for name in ("done.csv", "linear.csv"):
        assert (model.predict(model.open(tmp_path / name)) == model.predict(cohort)).mean() > 0.999
    with pytest.raises(InputError, match="holds raw intensities"):
        PopulationModel().fit(sample.events).open(raw.path)
    (sample.intensities / 20_000).to_csv(tmp_path / "small.csv", index=False)
    small = Cohort(tmp_path / "small.csv", cofactor=0.01)
    reopened = PopulationModel().fit(small).open(tmp_path / "small.csv")
    pd.testing.assert_frame_equal(reopened.events(), small.events())


def test_a_cutoff_given_as_an_intensity_is_converted_in_the_message(raw):
    with pytest.raises(InputError, match=r"intensity of 1000 is 2\.60"):
        PopulationModel(cutoffs={"CD4": 1000}).fit(Cohort(raw.path, cofactor=150))
