"""Kinds of scan within one run, and the encodings of mzML."""

import zlib

import numpy as np
import pynumpress
import pytest
from gcms.writers import binary_array, mzml_spectrum, plain_array, term, write_mzml

from unstir import InputError
from unstir.gcms import Run, read_run, simulate


@pytest.fixture(scope="module", params=[False, True], ids=["counts", "thresholded"])
def run(request):
    run = simulate(8, n_scans=600, seed=2).run
    floor = np.quantile(run.intensities, 0.95) if request.param else 0
    return Run(run.minutes, run.masses, run.intensities * (run.intensities > floor))


@pytest.mark.parametrize("cycle", ["FS", "SF", "FFS", "FSS", "SFSS"])
@pytest.mark.parametrize("n_ions", [0, 4])
def test_unlabelled_partial_scans_are_set_apart(run, cycle, n_ions):
    is_full = np.resize([kind == "F" for kind in cycle], len(run.minutes))
    is_watched = np.isin(run.masses, run.masses[np.argsort(-run.intensities.sum(axis=0))[:n_ions]])
    readings = run.intensities * (is_full[:, None] | is_watched)
    found = Run.from_columns(run.minutes, run.masses, readings)
    np.testing.assert_array_equal(found.minutes, run.minutes[is_full])
    np.testing.assert_array_equal(found.intensities, run.intensities[is_full])
    if n_ions:
        expected = run.intensities[~is_full][:, is_watched]
        np.testing.assert_array_equal(found.selected_ions.intensities, expected)
    else:
        assert found.selected_ions is None


def test_plain_runs_and_those_of_selected_ions_alone_keep_every_scan(run):
    for step in (1, 3, 6):
        for ions in (slice(None), np.sort(np.argsort(-run.intensities.sum(axis=0))[:5])):
            minutes = run.minutes[::step]
            found = Run.from_columns(minutes, run.masses[ions], run.intensities[::step, ions])
            np.testing.assert_array_equal(found.minutes, minutes)


def test_a_scan_that_dropped_out_of_a_peak_is_skipped(run):
    readings, apex = run.intensities.copy(), run.total_ion.argmax()
    readings[apex] = 0
    found = Run.from_columns(run.minutes, run.masses, readings)
    np.testing.assert_array_equal(found.minutes, np.delete(run.minutes, apex))


def test_of_two_unlabelled_polarities_the_stronger_is_read(run, caplog):
    readings = run.intensities.copy()
    readings[::2] = readings[::2, ::-1] / 2
    found = Run.from_columns(run.minutes, run.masses, readings)
    np.testing.assert_array_equal(found.intensities, run.intensities[1::2])
    assert "two polarities" in caplog.text


def test_mzml_says_which_scans_are_of_which_kind(tmp_path):
    kinds = {"": [(57, 1)], term(1000582): [(73, 2)], term(1000129): [(35, 9)]}
    spectra = [mzml_spectrum(t, scan, terms) for t in (60, 61) for terms, scan in kinds.items()]
    write_mzml(path := tmp_path / "a.mzML", spectra)
    run = read_run(path)
    assert (run.masses.tolist(), run.intensities.tolist()) == ([57], [[1], [1]])
    assert run.selected_ions.intensities.tolist() == [[2], [2]]
    write_mzml(path, spectra[1::3])
    assert read_run(path).masses.tolist() == [73]


def test_selected_ions_as_chromatograms(tmp_path):
    def trace(mz, seconds, heights):
        times = plain_array(seconds, term(1000595, more='unitAccession="UO:0000010"'))
        terms = term(1001472) + term(1000827, more=f'value="{mz}"')
        return f"<chromatogram>{terms}{times}{plain_array(heights, term(1000515))}</chromatogram>"

    traces = [
        trace(57, [1, 2, 3], [4, 5, 6]),
        trace(73, [1.5, 2.5], [2, 4]),
        trace(91, [7, 8], [1, 1]),
    ]
    write_mzml(path := tmp_path / "a.mzML", traces)
    run = read_run(path)
    np.testing.assert_allclose(run.minutes * 60, [1, 2, 3, 7, 8])
    np.testing.assert_allclose(
        run.intensities.T, [[4, 5, 6, 0, 0], [0, 3, 0, 0, 0], [0, 0, 0, 1, 1]]
    )


@pytest.mark.parametrize(("sigma", "step"), [(0.27, 0.1), (0.2, 0.05), (0.003, 0.001)])
def test_profiles_are_centroided(sigma, step, tmp_path):
    mz, heights = np.arange(70, 80, step), {73: 1000, 74: 80, 77: 300}
    profile = sum(h * np.exp(-0.5 * ((mz - m - 0.05) / sigma) ** 2) for m, h in heights.items())
    write_mzml(path := tmp_path / "a.mzML", [mzml_spectrum(60, np.c_[mz, profile], term(1000128))])
    run = read_run(path)
    expected = [heights.get(mass, 0) for mass in run.masses]
    np.testing.assert_allclose(1000 * run.intensities[0] / run.intensities.max(), expected, atol=8)


@pytest.mark.parametrize("accession", [1002313, 1002314, 1002747])
def test_numpress_through_a_group_of_terms(accession, tmp_path):
    rng = np.random.default_rng(0)
    mz = np.sort(rng.choice(np.arange(40, 500), 99, replace=False)) + rng.uniform(0, 0.2, 99)
    heights = np.round(rng.lognormal(6, 3, 99)) * (rng.random(99) < 0.9)
    packed = bytes(
        pynumpress.encode_slof(heights, 3000)
        if accession == 1002314
        else pynumpress.encode_pic(heights)
    )
    arrays = binary_array(
        bytes(pynumpress.encode_linear(mz, 1e6)), '<referenceableParamGroupRef ref="m"/>'
    )
    arrays += binary_array(
        zlib.compress(packed) if accession == 1002747 else packed, term(accession) + term(1000515)
    )
    group = (
        f'<referenceableParamGroup id="m">{term(1002312)}{term(1000514)}</referenceableParamGroup>'
    )
    write_mzml(path := tmp_path / "a.mzML", [mzml_spectrum(60, [], arrays=arrays)], group)
    run = read_run(path)
    assert run.masses.tolist() == np.floor(mz).tolist()
    np.testing.assert_allclose(run.intensities[0], heights, rtol=1e-3)


def test_an_unknown_compression_is_named(tmp_path):
    write_mzml(path := tmp_path / "a.mzML")
    path.write_text(path.read_text().replace('1000576" name="no', '1003780" name="zstd'))
    with pytest.raises(InputError, match="zstd compression"):
        read_run(path)
