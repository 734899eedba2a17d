"""Read runs in the formats that instruments write: ANDI, mzML, Agilent's and JCAMP-DX."""

import base64
import io
import logging
import re
import struct
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.reading.run import MOST_READINGS, Run, check_run_size
from unstir.io.files import file_kind, read_bytes, read_text, reading
from unstir.io.limits import check_size

log = logging.getLogger(__name__)

_AGILENT_MAGIC = b"\x01\x32\x00\x00"
_AGILENT_BIN = 0.2  # these bins have an edge at m + 0.7, as nominal masses do
_AGILENT_MOST_BINS, _AGILENT_EMPTY_SCAN = 16_385, 28  # the latter in bytes
_MINUTES_IN = {"second": 1 / 60, "millisecond": 1 / 60_000, "minute": 1.0, "hour": 60.0}
_MZML_VOCABULARY = "4.1.79"  # pymzml has it; the version that a file names, it might download
_MOST_PEAKS = 2_000_000  # of one spectrum in mzML
_pymzml_in_use = threading.Lock()  # its readers share a vocabulary, which the first one fills


def _cut_short(path: Path) -> InputError:
    return InputError(f"{path} is cut short or damaged; copy or export it again.")


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    """For binary formats, whose parsers' own errors would tell a user nothing."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise _cut_short(path) from error


@contextmanager
def _plain_copy(content: bytes, name: str) -> Iterator[str]:
    """For the parsers that take only the name of an uncompressed file."""
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder) / name).write_bytes(content)
        yield str(copy)


def _from_lists(path: Path, minutes: Array, scans: list[Array]) -> Run:
    """Each scan has a row for each peak: its m/z and its intensity."""
    mz, intensities = np.concatenate([np.zeros((0, 2)), *scans]).T
    counts = np.array([len(scan) for scan in scans], np.int64)
    return Run.from_peaks(minutes, counts, mz, intensities, str(path))


def read_andi(path: Path) -> Run:
    from scipy.io import netcdf_file

    content = read_bytes(path)
    if not content.startswith(b"CDF"):
        raise InputError(f"{path} is not ANDI (netCDF 3); export it again as ANDI or mzML.")
    with _parsing(path):
        variables = netcdf_file(io.BytesIO(content), mmap=False).variables
    if "mass_values" not in variables:
        raise InputError(f"{path} holds no mass spectra; export the MS data, not a chromatogram.")

    def scaled(name: str) -> Array:
        values = np.asarray(variables[name].data, float)
        return np.asarray(values * float(getattr(variables[name], "scale_factor", 1) or 1))

    with reading(path, "ANDI"), np.errstate(all="ignore"):
        counts = variables["point_count"].data.astype(np.int64)
        starts = variables["scan_index"].data.astype(np.int64)
        mz, intensities = scaled("mass_values"), scaled("intensity_values")
        is_inside = (counts == 0) | ((counts > 0) & (starts >= 0) & (starts <= len(mz) - counts))
        if not is_inside.all() or counts.sum() > len(mz):
            raise _cut_short(path)
        points = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        minutes = scaled("scan_acquisition_time") / 60
        return Run.from_peaks(minutes, counts, mz[points], intensities[points], str(path))


def read_mzml(path: Path) -> Run:
    import pymzml

    content = read_bytes(path)
    if b"<mzML" in content[:10_000] and b"</mzML>" not in content:
        raise _cut_short(path)
    minutes, scans, n_skipped, n_bytes = [], [], 0, 0
    # Its notes are about a missing index, which reading from start to end does not need.
    logging.getLogger("pymzml").setLevel(logging.ERROR)
    with (
        _pymzml_in_use,
        _plain_copy(content, "run.mzML") as plain,
        reading(path, "mzML"),
        pymzml.run.Reader(plain, obo_version=_MZML_VOCABULARY) as spectra,
    ):
        for spectrum in spectra:
            if spectrum.ms_level != 1:
                n_skipped += 1
                continue
            _check_arrays(path, spectrum)
            time, unit = spectrum.scan_time
            minutes.append(time * _MINUTES_IN[unit.lower()])
            scans.append(np.column_stack([spectrum.mz, spectrum.i]))
            check_size(path, len(content), n_bytes := n_bytes + scans[-1].nbytes)
    if n_skipped and scans:
        log.warning("%s: %d spectra that are not MS1 were left out.", path, n_skipped)
    return _from_lists(path, np.array(minutes), scans)


def _check_arrays(path: Path, spectrum: Any) -> None:
    """Before pymzml unpacks them, as a little zlib can hold gigabytes."""
    most = 8 * _MOST_PEAKS
    for binary in spectrum.element.iter(f"{spectrum.ns}binary"):
        if len(binary.text or "") > most / 1000:
            with suppress(zlib.error):
                if (
                    len(zlib.decompressobj().decompress(base64.b64decode(binary.text), most))
                    == most
                ):
                    raise InputError(f"{path} has a spectrum of over {_MOST_PEAKS:,} peaks.")


def read_agilent(path: Path) -> Run:
    from rainbow.agilent.chemstation import parse_ms

    source = path
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file_kind(file) == ".ms")
        if not files:
            raise InputError(f"{path} holds no data.ms with mass spectra; export ANDI or mzML.")
        source = min(files, key=lambda file: not file.name.lower().startswith("data.ms"))
        if len(files) > 1:
            log.warning("%s holds several MS files; %s was read.", path, source.name)
    content = read_bytes(source)
    if not content.startswith(_AGILENT_MAGIC):
        raise InputError(f"{source} is not a finished Agilent MS file.")
    with _plain_copy(content, "data.ms") as plain, _parsing(source):
        parse = partial(parse_ms, plain, display_precision=1, bin_width=_AGILENT_BIN)
        n_scans = _declared_scans(content)
        if n_scans * _AGILENT_EMPTY_SCAN > len(content):
            raise _cut_short(source)
        if n_scans * _AGILENT_MOST_BINS > MOST_READINGS:  # a bin takes half a reading's memory
            check_run_size(source, n_scans, len(parse(labels_only=True).ylabels) // 2)
        parsed = parse()
    return Run.from_columns(parsed.xlabels, parsed.ylabels, parsed.data, str(path))


def _declared_scans(content: bytes) -> int:
    is_liquid = b"MSD Spectral File" in content[:300]
    return int(
        struct.unpack_from(*((">I", content, 0x116) if is_liquid else ("<H", content, 0x142)))[0]
    )


def read_jcamp(path: Path) -> Run:
    """A run is a series of pages, each a time and a peak table. JCAMP libraries read one page."""
    seconds, scans = [], []
    time, n_points, n_declared, last = None, None, 0, None
    with reading(path, "JCAMP-DX"):
        for record in re.sub(r"\$\$.*", "", read_text(path)).split("##")[1:]:
            label, _, value = record.partition("=")
            label = re.sub(r"[\s_/-]", "", label).upper()
            if label == "RETENTIONTIME" or (label == "PAGE" and re.match(r"\s*T\s*=", value)):
                time = float(value.rpartition("=")[2])
            elif label == "NPOINTS":
                n_points = int(value)
            elif label == "LAST" and value.count(",") == 2:
                last = float(value.rpartition(",")[2])
            elif label == "VARDIM" and value.count(",") == 2:
                n_declared = int(value.rpartition(",")[2].strip() or 0)
            elif label in ("XYDATA", "PEAKTABLE", "DATATABLE", "XYPOINTS") and time is not None:
                seconds.append(time)
                scans.append(_peak_table(path, value, n_points))
                time = n_points = None
    if not scans:
        raise InputError(f"{path} holds no mass spectra with retention times.")
    # The header gives the last time in seconds or in minutes, depending on the writer.
    ends_early = last and min(abs(seconds[-1] - last * unit) for unit in (1, 60)) > 1
    if time is not None or len(scans) < n_declared or ends_early:
        raise _cut_short(path)
    return _from_lists(path, np.array(seconds) / 60, scans)


def _peak_table(path: Path, record: str, n_points: int | None) -> Array:
    form, _, body = record.partition("\n")
    if "++" in form:
        raise InputError(f"{path} holds profile spectra; export centroided ones.")
    with _parsing(path):
        peaks = np.array(body.replace(",", " ").replace(";", " ").split(), float).reshape(-1, 2)
    if n_points not in (None, len(peaks)):
        raise _cut_short(path)
    return peaks
