import gzip

import h5py
import numpy as np
import pandas as pd
import pytest
from gcms.writers import BINNED, SECONDS, WRITERS, write_agilent, write_andi
from scipy.io import netcdf_file

from unstir import InputError
from unstir.gcms import Run, read_library, read_run
from unstir.gcms.identification.library import write_msp
from unstir.gcms.reading.run import nominal_mass


def assert_is_the_run(run):
    assert run.name == "a"
    assert run.masses.tolist() == [57, 73, 450]
    assert run.intensities.tolist() == BINNED
    np.testing.assert_allclose(run.minutes * 60, SECONDS)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_run_plain_or_gzipped(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert_is_the_run(read_run(path))
    assert_is_the_run(read_run(packed))


def test_agilent_records_may_be_longer_than_their_peaks(tmp_path):
    write_agilent(path := tmp_path / "a.ms", footer=14)
    assert_is_the_run(read_run(path))


def test_andi_in_netcdf4_and_with_an_offset(tmp_path):
    write_andi(old := tmp_path / "a.cdf")
    with netcdf_file(old, "a") as file, h5py.File(new := tmp_path / "a.nc", "w") as copy:
        file.variables["intensity_values"][:] -= 1000
        file.variables["intensity_values"].add_offset = 1000.0
        for name, variable in file.variables.items():
            copy[name] = variable.data
        copy["intensity_values"].attrs["add_offset"] = [1000.0]
        copy["mass_values"].attrs["scale_factor"] = [0.05]
    assert_is_the_run(read_run(old))
    assert_is_the_run(read_run(new))


def test_jcamp_with_factors_and_in_minutes(tmp_path):
    pages = {1: "57,1; 73,20.5", 1.025: "", 1.05: "57,3; 450,0.7"}
    (path := tmp_path / "a.jdx").write_text(
        "##SYMBOL= X, Y, T\n##UNITS= M/Z, ABUNDANCE, MINUTES\n##FACTOR= 1, 10, 1\n"
        + "".join(f"##PAGE= T={t}\n##DATA TABLE= (XY..XY), PEAKS\n{x}\n" for t, x in pages.items())
    )
    assert_is_the_run(read_run(path))


def test_an_agilent_folder_names_its_run(tmp_path):
    (folder := tmp_path / "a.D").mkdir()
    with pytest.raises(InputError, match=r"no data\.ms"):
        read_run(folder)
    write_agilent(folder / "DATA.MS")
    assert_is_the_run(read_run(folder))
    assert_is_the_run(read_run(folder / "DATA.MS"))
    write_agilent(folder / "dataSim.ms")
    assert read_run(folder).selected_ions.intensities.tolist() == BINNED


@pytest.mark.parametrize("name", list(WRITERS)[:5])
@pytest.mark.parametrize("kept", [0, 0.3, 0.6, 0.9, 0.97])
def test_a_truncated_file_gets_one_sentence(name, kept, tmp_path):
    WRITERS[name](path := tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=name) as refusal:
        read_run(path)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        "Time (s);m/z 57;m/z 73;m/z 450;TIC\n60;10;205;0;215\n61,5;;;;0\n63;30;0;7;37\n",
        "Scan,RT(milliseconds),450.4,73,57\n1,60000,0,205,10\n2,61500,0,0,0\n3,63000,7,0,30\n",
        "Läufe süd,5.7E+01,73,450\n1,10,205,0\n1.025,0,0,0\n1.05,30,0,7\n",
        "RTsec,57 amu,m.z.73,450\n60,10,205,0\n61.5,0,0,0\n63,30,0,7\n",
        "rtInSeconds,57,73,450\n60,10,205,0\n61.5,0,0,0\n63,30,0,7\n",
        "Scan,t,57,73,450\n1,1,10,205,0\n2,1.025,0,0,0\n3,1.05,30,0,7\n",
        "RT (min) of second column,57,73,450\n1,10,205,0\n1.025,0,0,0\n1.05,30,0,7\n",
        "Times,57,73,450\n1,10,205,0\n1.025,0,0,0\n1.05,30,0,7\n",
        ",57,73,450\n1.05,30,0,7\n1.025,0,0,0\n1,10,205,0\n",
        ",57,73,450\n1,10,205,0\n1.025,0,0,0\n1.05,30,0,7\n",
        '"","rt","X57","X73","X450"\n"1",1,10,205,0\n"2",1.025,0,0,0\n"3",1.05,30,0,7\n',
    ],
)
def test_tables_as_programs_export_them(text, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    assert_is_the_run(read_run(path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("57,73\n1,2\n3,4\n", "retention time"),
        ("rt,57,glucose\n1,2,3\n2,3,4\n", "'glucose' is no m/z"),
        ("rt,,73\n1,2,3\n2,3,4\n", "'' is no m/z"),
        ("m/z,5.01,5.02\n57,1,2\n73,4,5\n", "a row for each m/z"),
        (",57,73\n0,10,205\n1,0,0\n2,1,1\n", "retention time"),
        ("rt,57,73\n1,inf,2\n2,3,4\n", "infinite"),
        ("rt,57\n1,2\n1,3\n", "must rise"),
        ("rt,57\n1,2\n,3\n", "row 2 has no retention time"),
    ],
)
def test_bad_tables_name_their_cause(text, cause, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_run(path)


def test_seconds_under_a_plain_heading_are_pointed_out(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("time,57\n600,1\n600.3,2\n600.6,3\n")
    read_run(path)
    assert "If they are seconds" in caplog.text


@pytest.mark.parametrize("ending", ["", "##PAGE= T=1000\n##XYDATA= (XY..XY)\n57, 1" + "\0" * 999])
def test_jcamp_that_lacks_only_its_last_scans_is_refused(ending, tmp_path):
    pages = "".join(f"##PAGE= T={t}\n##XYDATA= (XY..XY)\n57, 1\n" for t in range(900, 997))
    (path := tmp_path / "a.jdx").write_text(f"##LAST= , , 1000\n{pages}{ending}")
    with pytest.raises(InputError, match="cut short"):
        read_run(path)


def test_nominal_masses_allow_for_hydrogen_and_halogens():
    exact = np.array([57.07, 562.64, 703.80, 497.68 + 0.05, 251.75])
    assert nominal_mass(exact).tolist() == [57, 562, 703, 498, 252]
    assert Run([0], [56.9, 73.05], [[1, 1]]).masses.tolist() == [57, 73]
    with pytest.raises(InputError, match="a row for each time"):
        Run(np.arange(3), np.arange(2), np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("name", "n_scans", "total"),
    [
        ("peacock_test.cdf.gz", 2698, 640_810_936),
        ("HP_MS.CDF", 621, 55_492_205),
        ("FBS-FA-033-A1.D", 1818, 57_882_094),
        ("FKB-FA-060-A1.mzML.gz", 1878, None),
        ("GC01_0812_066.D", 9865, None),
        ("ELEY_4_SUBTRACT.JDX.gz", 2103, None),
    ],
)
def test_real_files(name, n_scans, total, shared_data):
    run = read_run(shared_data / "readers/gcms" / name)
    assert len(run.minutes) == n_scans
    assert total in (None, run.intensities.sum())


def test_a_real_file_without_spectra_is_refused(shared_data):
    with pytest.raises(InputError, match="holds no mass spectra"):
        read_run(shared_data / "readers/gcms/VARIAN1.CDF")


def test_real_libraries_load_whole(shared_data):
    library = read_library(sorted((shared_data / "gcms/libraries").iterdir()))
    assert len(library) == 1284 + 896
    assert (library.spectra.sum(axis=1) > 0).all()
    assert library.entries["ri"].isna().sum() == 79  # written as 0


@pytest.mark.parametrize(
    "entry",
    [
        "Name: x\nRI: 1234.5\nNum Peaks: 3\n57 10; 73 999;\n147 20;\n",
        "NAME:x\nRI:1234.5\nNUM PEAKS: 3\n( 57   10) ( 73  999)\n(147   20)\n",
        "NAME: x\r\nRETENTIONINDEX: 1234.5\r\nNum Peaks: 3\r\n57.07\t10\r\n73\t999\r\n147\t20",
        "Name: x\nRetention_index: SemiStdNP=1234.5/3/7 StdNP=1200/1/2\n"
        "Num peaks: 3\n57:10 73:999 147:20",
        'Name: x\nComments: "a=b" "retention index=1234.5"\n'
        'Num Peaks: 3\n57 10 "C4H9 1"\n73 999\n147 20',
        "Name: x\nRI: 0\nKovats_RI: 1234,5\nNum Peaks: 3\n57,1 10,0\n73,0 999,0\n147,1 20,0\n",
        "Name: x\nRI: 1,234.5\nNum Peaks: 3\n( 57 10 B0.5) ( 73 999) (147 20 N0.2)\n",
        "# mine\nName: x\nRI: 1.2345E+03\nNum Peaks: 3\n57 10\n73 999\n147 20\n//\n\n# next",
        "Name: x\nNum Peaks: 3\n57 10; 73 999; 147 20\nRI: 1234.5\n",
        "Name: x\nSynon: RI VAR5 ALK: 1234.5\nNum Peaks: 3\n57 10; 73 999; 147 20",
        "Name: x\nSynon: RI: 1234.5\nNum Peaks: 3\n57,10 73,999 147,20\n",
        "Name: x\nAC$CHROMATOGRAPHY: KOVATS_RTI 1234.5\n"
        "Num Peaks: 3\n57 10 C4H9+\n73 999 ?\n147 20\n",
    ],
)
def test_library_dialects(entry, tmp_path):
    (path := tmp_path / "a.msp").write_bytes(
        f"{entry}\nName: y\nRI: -1\nNum Peaks: 1\n44 1".encode()
    )
    library = read_library(path)
    assert library.entries["name"].tolist() == ["x", "y"]
    np.testing.assert_array_equal(library.entries["ri"], [1234.5, np.nan])
    assert library.spectra.toarray()[0, [57, 73, 147]].tolist() == [10, 999, 20]
    assert library.spectra.sum() == 1030


@pytest.mark.parametrize(
    ("header", "index"),
    [
        ("Name: dye RI 12", np.nan),
        ("Name: x\nRetention_index: StdPolar=1900/3/7", np.nan),
        ("Name: x\nRI: 1,234", 1234),
        ("Name: x\nRI: 987,125", 987.125),
        ("RI: 1234\nName: x", 1234),
        ("RI: 1234\n\nName: x", 1234),
    ],
)
def test_an_index_is_its_own_entrys_and_on_the_usual_scale(header, index, tmp_path):
    peaks = "\nNum Peaks: 1\n44 1\n"
    (path := tmp_path / "a.msp").write_text(f"Name: first{peaks}\n{header}{peaks}")
    np.testing.assert_array_equal(read_library(path).entries["ri"], [np.nan, index])


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "entry",
    [
        "Name: x\nNum Peaks: 3\n57 10\n73 9\n",
        "Name: x\nNum Peaks: 1\n57 -10\n",
        "Name: x\nNum Peaks: 2\n",
        "Name: x\nRI: 1000\n57 10\n",
        "Name: x\nRI: 1000\n",
    ],
)
def test_a_bad_entry_costs_that_entry_alone(entry, place, tmp_path, caplog):
    entries = ["Name: a\nNum Peaks: 1\n44 1\n", "Name: b\nNum Peaks: 1\nRI: 900\n45 2\n"]
    entries.insert(place, entry)
    (path := tmp_path / "a.msp").write_text("\n".join(entries))
    library = read_library(path)
    assert library.entries["name"].tolist() == ["a", "b"]
    np.testing.assert_array_equal(library.entries["ri"], [np.nan, 900])
    assert library.spectra.sum(axis=1).tolist() == [1, 2]
    assert "entry 'x'" in caplog.text


def test_mgf_libraries(tmp_path, caplog):
    (path := tmp_path / "a.mgf").write_text(
        "COM=mine\nBEGIN IONS\nTITLE=scan 1\nNAME=a=b\nRI=1200\n57.07 10 1+\n73\t99\nEND IONS\n"
        "BEGIN IONS\nTITLE=cut\n57 1\nBEGIN IONS\nTITLE=c\n# remark\n44 1\nEND IONS\n"
    )
    library = read_library(path)
    assert library.entries["name"].tolist() == ["a=b", "c"]
    np.testing.assert_array_equal(library.entries["ri"], [1200, np.nan])
    assert library.spectra.toarray()[:, [44, 57, 73]].tolist() == [[0, 10, 99], [1, 0, 0]]
    assert "entry 'cut'" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "not an MSP or MGF library"),
        ("Name: x\nNum Peaks: 3\n57 10\n73 9", "'x' does not hold the 3 peaks"),
    ],
)
def test_bad_libraries_name_their_cause(text, cause, tmp_path):
    (path := tmp_path / "a.msp").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_library(path)


def test_written_spectra_read_back(tmp_path):
    compounds = pd.DataFrame({"rt_min": [5.0, 6.0], "ri": [1100.0, np.nan]}, ["C1", "C2"])
    spectra = pd.DataFrame([[0.5, 0.5, 0], [0, 0.2, 0.8]], compounds.index, [57, 73, 147])
    write_msp(compounds, spectra, tmp_path / "a.msp")
    library = read_library(tmp_path / "a.msp")
    np.testing.assert_array_equal(library.entries["ri"], compounds["ri"])
    assert library.spectra.toarray()[:, [57, 73, 147]].tolist() == [[999, 999, 0], [0, 249.8, 999]]


def test_times_that_pandas_saved_as_its_index(tmp_path):
    seconds = pd.Index([60.0, 63, 66], name="time (s)")
    table = pd.DataFrame(np.arange(6.0).reshape(3, 2), seconds, ["50", "51"])
    table.to_parquet(tmp_path / "run.parquet")
    run = read_run(tmp_path / "run.parquet")
    np.testing.assert_allclose(run.minutes, [1, 1.05, 1.1])
    np.testing.assert_array_equal(run.intensities, table)
