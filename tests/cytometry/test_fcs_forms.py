"""Keywords, layouts and matrices as instruments write them, on three dyes."""

import numpy as np
import pytest

from unstir import InputError
from unstir.cytometry import Cohort, FcsFile

SPILL = np.array([[1, 0.25, 0], [0.02, 1, 0.05], [0, 0.01, 1]])
NAMES, MARKERS = ["FITC-A", "PE-A", "APC-A"], ["CD3", "CD19", "CD14"]
_rng = np.random.default_rng(0)
TRUE = np.eye(3)[_rng.choice(3, 1000)] * _rng.lognormal(9, 0.3, (1000, 1))
TRUE += _rng.normal(50, 60, TRUE.shape)
RAW = TRUE @ SPILL


def matrix(values=SPILL, names=NAMES, point="."):
    cells = [f"{x:.3f}".replace(".", point) for x in np.ravel(values)]
    return ",".join([str(len(names)), *names, *cells])


def content(changes=None, values=RAW, *, edit=str, data=None, span=None):
    keywords = {"$BYTEORD": "1,2,3,4", "$DATATYPE": "F", "$PAR": 3, "$TOT": len(values)}
    for i, pair in enumerate(zip(NAMES, MARKERS, strict=True), 1):
        about = zip("NSBR", [*pair, 32, 262144], strict=True)
        keywords |= {f"$P{i}{letter}": value for letter, value in about}
    keywords |= {"$COM": "x", "SPILL": matrix(), "$CYT": "Canto"} | (changes or {})
    text = edit("/" + "".join(f"{k}/{v}/" for k, v in keywords.items() if v is not None)).encode()
    data = values.astype("<f4").tobytes() if data is None else data
    offsets = (58, 57 + len(text), *(span or (2000, 1999 + len(data))), "", "")
    return (("FCS3.2    " + "".join(f"{x:>8}" for x in offsets)).encode() + text).ljust(2000) + data


@pytest.fixture
def saved(tmp_path):
    def save(*args, name="a", **options):
        (tmp_path / f"{name}.fcs").write_bytes(content(*args, **options))
        return tmp_path / f"{name}.fcs"

    return save


def events(path, **options):
    return Cohort(path, transform="none", cleanup=False, **options).events()


FOUR = np.pad(SPILL, (1, 0)) + np.diag([1, 0, 0, 0])
FORMS = {
    "padded key": {"edit": lambda text: text.replace("$DATATYPE", "\r\n   $DATATYPE ")},
    "lower case": {"edit": lambda text: text.replace("$TOT", "$tot")},
    "padded end": {"edit": lambda text: text + "  \0\0"},
    "empty value": {"changes": {"$COM": ""}},
    "missing value": {"edit": lambda text: text.replace("$P1N", "NOTE/$P1N")},
    "date with delimiters": {"changes": {"$COM": "1/2/2024/3"}},
    "value ends in a delimiter": {"changes": {"$COM": "C://data//"}},
    "no last delimiter": {"changes": {"$CYT": None}, "edit": lambda text: text[:-1]},
    "key like a standard one": {"changes": {"PAR": 7}},
    "no total": {"changes": {"$TOT": None}},
    "no range": {"changes": {"$P1R": None, "$P2R": "262144,0", "$P2G": "1,0", "$P2E": "0"}},
    "blank offsets": {"changes": {"$BEGINDATA": 2000, "$ENDDATA": 13999}, "span": ("", "")},
    "end too early": {"span": (2000, 13998)},
    "no end": {"span": (2000, 0)},
    "analyte": {"changes": {"$P1S": None, "$P1ANALYTE": "CD3"}},
    "decimal commas": {"changes": {"SPILL": matrix(point=",")}},
    "numbered matrix": {"changes": {"SPILL": matrix(names=list("123"))}},
    "unsaved channel": {"changes": {"SPILL": matrix(FOUR, ["BV421-A", *NAMES])}},
    "one name twice": {"changes": {"$P3N": "PE-A", "SPILL": matrix(names=[*NAMES[:2], "PE-A"])}},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_result_of_a_clean_file(form, saved, caplog):
    found = events(saved(**FORMS[form]))
    assert list(found) == MARKERS
    np.testing.assert_allclose(found, TRUE, atol=0.01)
    assert not caplog.text


@pytest.mark.parametrize("mark", "/|\\*\f")
@pytest.mark.parametrize("written", ["CD16//32", "CD16/32"])
def test_a_label_may_hold_the_delimiter(mark, written, saved):
    file = FcsFile(saved({"$P2S": written}, edit=lambda text: text.replace("/", mark)))
    assert [channel.label for channel in file.channels] == ["CD3", f"CD16{mark}32", "CD14"]


def test_ten_bits_in_whole_words_are_read_and_packed_ones_refused(saved):
    values = np.arange(30).reshape(10, 3) * 30
    bits = {"$DATATYPE": "I"} | {f"$P{i}B": 10 for i in (1, 2, 3)}
    assert (
        FcsFile(saved(bits, values, data=values.astype("<u2").tobytes())).read() == values
    ).all()
    with pytest.raises(InputError, match="packed bits"):
        FcsFile(saved(bits, values, data=bytes(38)))


@pytest.mark.parametrize(
    "facts",
    [
        {"$P3TYPE": "Side Scatter"},
        {"$P3FEATURE": "Eccentricity"},
        {"$P1TYPE": "Unmixed Fluorescence", "$P3TYPE": "Raw_Fluorescence"},
    ],
)
def test_what_a_file_says_of_a_channel_counts(facts, saved):
    assert list(events(saved(facts | {"SPILL": None}))) == MARKERS[:2]


def test_each_data_set_is_a_sample_but_for_coulters_second_form(saved):
    plate, coulter = (saved({"$NEXTDATA": 14000}, name=name) for name in ("plate", "coulter"))
    plate.write_bytes(2 * plate.read_bytes() + content(values=RAW[:500]))
    wide = {"$DATATYPE": "D"} | {f"$P{i}B": 64 for i in (1, 2, 3)}
    coulter.write_bytes(coulter.read_bytes() + content(wide, data=RAW.tobytes()))
    found = events([coulter, plate])
    assert list(found.index.unique()) == ["coulter", "plate#1", "plate#2", "plate#3"]
    np.testing.assert_allclose(found, np.tile(TRUE, (4, 1))[:3500], atol=0.01)


def test_a_plate_goes_through_the_command(saved, tmp_path, run_command):
    plate = saved({"$NEXTDATA": 14000})
    plate.write_bytes(plate.read_bytes() + content())
    (tmp_path / "sheet.csv").write_text("sample,dose\na#1,0\na#2,5\n")
    options = ["--samples", tmp_path / "sheet.csv", "--write-fcs", "-o", tmp_path / "out"]
    assert run_command("cluster", plate, *options)[0] == 0
    assert FcsFile(tmp_path / "out/a_2.populations.fcs").n_events == 1000


@pytest.mark.parametrize("none", [None, matrix([]), matrix(np.eye(3))])
def test_a_file_without_a_matrix_is_said_to_be_so(none, saved, caplog):
    path = saved({"SPILL": none})
    events(path, compensation="none")
    events(saved({"SPILL": none, "$DFC1TO2": "25.0"}, name="coulter"))
    assert not caplog.text
    np.testing.assert_allclose(events(path), RAW, atol=0.01)
    assert "no spillover matrix" in caplog.text


def with_entry(value):
    changed = SPILL.copy()
    changed[0, 1] = value
    return changed


@pytest.mark.parametrize("wrong", [0.05, 0.4, 0.55, None])
def test_files_whose_matrix_does_not_fit_take_the_one_that_does(wrong, saved, caplog):
    bad = [saved({"SPILL": wrong and matrix(with_entry(wrong))}, name=name) for name in "ab"]
    found = events([*bad, saved(name="good")])
    np.testing.assert_allclose(found, np.tile(TRUE, (3, 1)), atol=0.01)
    assert "b.fcs" in caplog.text


def test_matrices_that_differ_for_a_reason_are_kept(saved, caplog):
    other = saved({"SPILL": matrix(with_entry(0.5))}, TRUE @ with_entry(0.5), name="other")
    np.testing.assert_allclose(events([saved(), other]), np.tile(TRUE, (2, 1)), atol=0.01)
    assert not caplog.text


def test_a_detectors_steps_show_raw_values_whatever_the_matrix(saved, caplog):
    stepped = np.rint(RAW / 0.83) * 0.83
    found = events(saved({"SPILL": matrix(with_entry(0.7))}, stepped))
    np.testing.assert_allclose(found, stepped @ np.linalg.inv(with_entry(0.7)), atol=0.01)
    assert "too much of 'FITC-A' out of 'PE-A'" in caplog.text


def test_a_marker_outside_the_matrix_is_named(saved, caplog):
    events(saved({"SPILL": matrix(SPILL[:2, :2], NAMES[:2])}))
    assert "lacks 'APC-A'" in caplog.text


def test_a_matrix_is_not_applied_to_its_transformed_channels(saved, caplog):
    values = np.c_[np.arcsinh(TRUE[:, :2] / 150), TRUE[:, 2]]
    found = Cohort(saved({"SPILL": matrix(SPILL[:2, :2], NAMES[:2])}, values)).events()
    np.testing.assert_allclose(found[MARKERS[:2]], values[:, :2], atol=1e-5)
    assert found["CD14"].max() < 5
    assert "are transformed" in caplog.text


@pytest.mark.parametrize("pulses", [("-Height", "-Area"), (" PEAK LIN", " INT LIN")])
def test_a_detector_gives_one_marker(pulses, saved):
    names = {"$P1N": f"FL1{pulses[0]}", "$P2N": f"FL1{pulses[1]}", "SPILL": None}
    assert list(events(saved(names))) == MARKERS[1:]
