import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.cytometry import Channel, Cohort, FcsFile, analyse, simulate_sample, write_fcs
from unstir.cytometry.reading.channels import is_mass, is_viability, reasons_to_leave_out


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    path, sample = tmp_path_factory.mktemp("raw") / "raw.fcs", simulate_sample(8000)
    return path, sample.write_ungated(path), sample.types


def statuses(path, *markers, **options):
    return np.asarray(Cohort(path, *markers, **options).table().status)


def rewritten(path, target, change):
    file = FcsFile(path)
    write_fcs(target, change(file.read()), file.channels, file.keywords)
    return target


def test_each_event_gets_its_true_status_and_cells_of_every_size_stay(raw):
    path, truth, types = raw
    agreement = pd.Series(statuses(path) == truth)
    assert agreement.groupby(truth).mean().min() > 0.95
    assert (
        agreement[truth == "kept"].groupby(types[truth == "kept"], observed=True).mean().min()
        > 0.95
    )


def test_a_gated_file_loses_nothing(raw, tmp_path):
    gated = rewritten(raw[0], tmp_path / "gated.fcs", lambda values: values[raw[1] == "kept"])
    assert np.mean(statuses(gated) == "kept") > 0.999


def test_gates_move_and_turn_off(raw):
    path, size = raw[0], FcsFile(raw[0]).read()[:, 1]
    moved = statuses(path, gates={"debris": 70_000, "dead": None})
    assert ((moved == "debris") == (size < 70_000)).all()
    assert "dead" not in moved
    assert set(statuses(path, cleanup=False)) == {"kept"}
    assert "dead" not in statuses(path, ["CD3", "Live/Dead"])
    for gates, message in (
        ({"junk": 1}, "no gate 'junk'"),
        ({"bead": 9}, "channels that the gate"),
    ):
        with pytest.raises(InputError, match=message):
            Cohort(path, gates=gates)


def test_a_clog_is_removed_and_no_more(raw, tmp_path):
    def clog(values):
        values[3000:3600, 5:] *= 0.05
        return values

    found = statuses(rewritten(raw[0], tmp_path / "clog.fcs", clog))
    assert list(np.flatnonzero(found == "unstable")) == list(range(3000, 3600))


@pytest.mark.parametrize(("n_near", "n_removed"), [(90, 30), (0, 0)])
def test_a_saturated_tail_goes_but_a_population_off_the_scale_stays(n_near, n_removed, tmp_path):
    sample = simulate_sample(3000)
    sample.intensities.clip(upper=1e5, inplace=True)
    rows = np.arange(30 + n_near) * 20
    sample.intensities.loc[rows, "CD19"] = np.where(rows < 600, 5e5, 2e5).astype(np.float32)
    sample.write_fcs(tmp_path / "a.fcs")
    assert np.sum(statuses(tmp_path) == "saturated") == n_removed


def test_mass_cytometry_is_cleaned_by_beads_dna_and_cisplatin(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.choice(["kept", "bead", "debris", "doublet", "dead"], 5000, p=[0.8, *[0.05] * 4])
    levels = {"Ce140Di": 0.1, "Eu151Di": 30, "Eu153Di": 0.5, "Ho165Di": 200, "Lu175Di": 1}
    means = {name: np.where(truth == "bead", 1500, level) for name, level in levels.items()}
    means["Ir191Di"] = pd.Series(truth).map({"bead": 2, "debris": 60, "doublet": 1300}).fillna(600)
    means["Pt195Di"] = np.where(truth == "dead", 400, 2)
    counts = rng.poisson(pd.DataFrame(means) * rng.lognormal(0, 0.1, (5000, 7)))
    labels = ["", "CD14", "CD3", "CD4", "CD8", "DNA1", "Cisplatin"]
    write_fcs(tmp_path / "a.fcs", counts, list(map(Channel, means, labels)))
    assert pd.Series(statuses(tmp_path) == truth).groupby(truth).mean().min() > 0.9
    assert Cohort(tmp_path).markers == ["CD14", "CD3", "CD4", "CD8"]


def test_a_panel_and_the_gates_reach_the_files_and_the_saved_model(raw, tmp_path, run_command):
    (panel := tmp_path / "panel.csv").write_text(
        "fcs_colname,antigen,marker_class\nFL1-A,T,type\nFL6-A,CD19,Type\nFL2-A,CD4,state\n"
        "Live/Dead,,viability\nFL3-A,CD8,none\n"
    )
    options = ["--panel", panel, "--gate", "doublet=off", "--write-h5ad"]
    out = tmp_path / "out"
    assert run_command("cluster", raw[0], *options, "-o", out)[0] == 0
    events = pd.read_csv(out / "events.csv")
    assert {"kept", "debris", "dead"} <= {*events["status"]} - {"doublet"} == {*events["status"]}
    assert (events["population"].notna() == (events["status"] == "kept")).all()
    assert list(pd.read_csv(out / "populations.csv"))[-3:] == ["T", "CD19", "CD4"]
    assert list(pd.read_csv(out / "features_by_sample.csv")) == ["sample", "part", "CD4"]
    assert "The gates in raw" in (out / "report.html").read_text()
    data = analyse(raw[0], model=out).to_anndata()
    assert list(data.obs["status"]) == list(events["status"])
    assert list(data.obs_names[:2]) == ["raw:0", "raw:1"]
    assert data.var["role"].to_dict() == {"T": "type", "CD19": "type", "CD4": "state"}
    assert (out / "events.h5ad").stat().st_size > data.X.nbytes


@pytest.mark.parametrize(
    "names",
    [
        "CD3(Er170)Dd CD19(Nd142)Dd",
        "170Er_CD3 142Nd_CD19",
        "Er170 Nd142",
        "CD3_Er170 CD19_Nd142",
        "(Er170)Di",
        "Er(169.935)-Dual",
    ],
)
def test_mass_cytometry_is_known_under_any_usual_naming(names):
    assert is_mass([Channel(name) for name in names.split()])


def test_fluorescence_is_not_taken_for_mass_cytometry():
    assert not is_mass([Channel(name) for name in ("CD110", "Y780-A", "Cd115", "Ter119", "Gr1")])


def test_barcodes_and_bookkeeping_are_no_markers():
    pairs = [
        ("Pd102Di", "BC1"),
        ("Pd104Di", "104Pd_tag"),
        ("Ir191Di", "Nuclei"),
        ("Original_ID", ""),
    ]
    pairs += [("Ru96Di", "Vol1")]
    pairs += [(f"Cd{mass}Di", f"{mass}Cd_CD45") for mass in (106, 110, 111)]
    pairs += [("Event Count", ""), ("Computed Time", ""), ("Er170Di", "CD3"), ("Nd143Di", "CD45RA")]
    reasons = reasons_to_leave_out([Channel(*pair) for pair in pairs])
    assert [pair[1] for pair, why in zip(pairs, reasons, strict=True) if not why] == [
        "CD3",
        "CD45RA",
    ]


def test_a_detector_named_after_a_dye_is_no_viability_stain():
    pairs = [("7-AAD-A", ""), ("V1", "DAPI-A"), ("V1", "PI3K"), ("V1", "L/D Aqua"), ("V1", "7-AAD")]
    assert [is_viability(Channel(*pair)) for pair in pairs] == [False, False, False, True, True]
