"""Raw spectral files are unmixed from their controls, or refused."""

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.cytometry import Channel, Cohort, write_fcs
from unstir.cytometry.cohort.opening import control_spectra

DYES = ["CD14 APC", "CD19 PE", "CD3 FITC", "CD8 BV421"]
CYTEK = [f"V{j}-A" for j in range(1, 17)] + [f"B{j}-A" for j in range(1, 15)]
SPECTRA = np.exp(-0.5 * ((np.arange(30) - np.array([[25], [16], [12], [4]])) / 3) ** 2)
OWN_LIGHT = np.exp(-np.arange(30) / 12)


def tube(path, dyes, spectra=SPECTRA, names=CYTEK):
    """A fifth of the cells are large, and so bright by themselves that they outshine a dim dye."""
    rng, n = np.random.default_rng(len(path.name)), len(dyes)
    size = np.where(rng.random(n) < 0.2, 3, 1) * rng.lognormal(0, 0.05, n)
    light = dyes @ spectra + 300 * size[:, None] ** 2 * OWN_LIGHT[: len(names)] * (len(names) > 9)
    values = np.c_[5e4 * size, light + rng.normal(0, 30, light.shape)]
    write_fcs(path, values, [Channel(name, "", 1 << 22) for name in ["FSC-A", *names]])
    return path


def stains(kinds, level=20_000):
    return (
        np.eye(5)[kinds, :4] * level * np.random.default_rng(1).lognormal(0, 0.2, (len(kinds), 1))
    )


def controls_in(folder, **instrument):
    folder.mkdir()
    for i, name in enumerate([*DYES, "Unstained"]):
        dyes = stains(np.where(np.arange(1500) % 30, 4, i), 2000)
        tube(folder / f"Reference Group_Run 2 {name} (Cells).fcs", dyes, **instrument)
    return folder


TRUE = stains(np.arange(2000) % 4)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spectral")
    return tube(folder / "raw.fcs", TRUE), controls_in(folder / "controls")


def unmixed(path, spectra):
    return Cohort(path, compensation=spectra, transform="none", cleanup=False).events()


@pytest.mark.parametrize("name", ["V{}-A", "V{0} (4{0:02})-A", "405CH{}-A", "Detector {}"])
@pytest.mark.parametrize("compensation", ["auto", "none"])
def test_raw_detectors_are_never_markers(name, compensation, tmp_path):
    path = tube(tmp_path / "a.fcs", TRUE, names=[name.format(j + 1) for j in range(30)])
    with pytest.raises(InputError, match="--controls"):
        Cohort(path, compensation=compensation)


def test_controls_give_the_dyes_without_the_cells_own_light(study, tmp_path, caplog):
    spectra = control_spectra(study[1])
    np.testing.assert_allclose(spectra.loc[DYES], SPECTRA, atol=0.03)
    spectra.to_csv(tmp_path / "spectra.csv")
    for given in (spectra, tmp_path / "spectra.csv"):
        found = unmixed(study[0], given)
        assert list(found) == DYES
        assert np.abs(found - TRUE).mean(axis=None) < 100
    assert not caplog.text
    unmixed(study[0], spectra.drop("CD14 APC"))
    assert "light of 25% of the events" in caplog.text


def test_a_conventional_instrument_keeps_its_channels(tmp_path):
    spill = (np.eye(4) + 0.2 * np.eye(4, k=1))[::-1]
    instrument = {"spectra": spill, "names": ["BV421-A", "FITC-A", "PE-A", "APC-A"]}
    spectra = control_spectra(controls_in(tmp_path / "controls", **instrument))
    found = unmixed(tube(tmp_path / "a.fcs", TRUE, **instrument), spectra)
    assert np.abs(found[instrument["names"][::-1]] - TRUE).mean(axis=None) < 100


def test_unusable_controls_are_named(study, tmp_path):
    files = dict(zip([*DYES, "unstained"], sorted(study[1].iterdir()), strict=True))
    for extra, message in [(stains([4] * 500), "no clearly"), (stains([0, 4] * 250), "same dye")]:
        with pytest.raises(InputError, match=rf"odd\.fcs.*{message}"):
            control_spectra(files | {"CD4": tube(tmp_path / "odd.fcs", extra)})
    with pytest.raises(InputError, match="'unstained' in its name"):
        control_spectra({dye: files[dye] for dye in DYES})


def test_a_model_keeps_the_spectra_and_a_labelled_copy_the_dyes(study, tmp_path, run_command):
    raw, controls = study
    first, second = tmp_path / "first", tmp_path / "second"
    for command in (
        ["cluster", raw, "--controls", controls, "--write-fcs", "-o", first],
        ["assign", first, raw, first / "raw.populations.fcs", "-o", second],
    ):
        status, *output = run_command(*command)
        assert status == 0, output
    assert "unmixed" in (first / "run.json").read_text()
    assert pd.read_csv(second / "counts.csv", index_col=0).to_numpy().tolist() == [[500] * 4] * 2
