"""Read a run from an instrument's file or from a table."""

import io
import logging
import re
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.gcms.run import Run
from unstir.io.files import file_kind, read_bytes, read_text, reading
from unstir.io.tables import read_numbers

log = logging.getLogger(__name__)

_AGILENT_MAGIC = b"\x01\x32\x00\x00"
_AGILENT_BIN = 0.2  # these bins have an edge at m + 0.7, as nominal masses do
_MINUTES_IN = {"second": 1 / 60, "millisecond": 1 / 60_000, "minute": 1.0, "hour": 60.0}
_MASS_HEADING = re.compile(
    r"(?:m[/._]?z|mass|x)?[\s_.=:]*(\d+(?:[.,]\d+)?(?:e\+?\d+)?) ?(?:amu|da|u|m/z)?", re.IGNORECASE
)
_MASS_COLUMN = re.compile(r"m[/._]?z|mass(es)?|ions?", re.IGNORECASE)
_DERIVED_HEADING = re.compile(r"tic|total.*|sum|scan.*|index|ri", re.IGNORECASE)
_TIME_HEADING = re.compile(r"rt|ret|time|min|sec|^t\b", re.IGNORECASE)


def read_run(path: str | Path) -> Run:
    """Read ANDI netCDF, mzML, an Agilent .D folder, JCAMP-DX, or a table of scans by m/z.

    Files may be compressed. Intensities are summed within each nominal mass.
    """
    path = Path(path)
    readers: dict[str, Callable[[Path], Run]] = {
        **dict.fromkeys((".cdf", ".nc", ".netcdf"), _read_andi),
        **dict.fromkeys((".jdx", ".dx", ".jcamp", ".jcm"), _read_jcamp),
        **dict.fromkeys((".d", ".ms"), _read_agilent),
        ".mzml": _read_mzml,
    }
    kind = file_kind(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if kind in (".msp", ".msl"):
        raise InputError(f"{path} is a library, not a run; give it with --library.")
    if kind in (".raw", ".qgd", ".peg", ".sms", ".mzxml", ".wiff"):
        raise InputError(f"{path} is in a format that unstir cannot read; export ANDI or mzML.")
    reader = _read_agilent if path.is_dir() else readers.get(kind, _read_scan_table)
    return replace(reader(path), name=sample_name(path))


def sample_name(path: Path) -> str:
    """The name without its suffixes; an Agilent data file takes its folder's."""
    path = path.absolute()
    if file_kind(path) == ".ms" and file_kind(path.parent) == ".d":
        path = path.parent
    return path.name[: path.name.lower().rfind(file_kind(path))] or path.name


def _cut_short(path: Path) -> InputError:
    return InputError(f"{path} is cut short or damaged; copy or export it again.")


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


def _read_andi(path: Path) -> Run:
    from scipy.io import netcdf_file

    content = read_bytes(path)
    if not content.startswith(b"CDF"):
        raise InputError(f"{path} is not ANDI (netCDF 3); export it again as ANDI or mzML.")
    try:
        variables = netcdf_file(io.BytesIO(content), mmap=False).variables
    except (ValueError, IndexError, TypeError, KeyError) as error:
        raise _cut_short(path) from error
    if "mass_values" not in variables:
        raise InputError(f"{path} holds no mass spectra; export the MS data, not a chromatogram.")

    def scaled(name: str) -> Array:
        values = np.asarray(variables[name].data, float)
        return np.asarray(values * float(getattr(variables[name], "scale_factor", 1) or 1))

    with reading(path, "ANDI"):
        counts = variables["point_count"].data.astype(np.int64)
        starts = variables["scan_index"].data.astype(np.int64)
        points = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        mz, intensities = scaled("mass_values"), scaled("intensity_values")
        if points.max(initial=-1) >= len(mz):
            raise _cut_short(path)
        minutes = scaled("scan_acquisition_time") / 60
        return Run.from_peaks(minutes, counts, mz[points], intensities[points], str(path))


def _read_mzml(path: Path) -> Run:
    import pymzml

    content = read_bytes(path)
    if b"<mzML" in content[:10_000] and b"</mzML>" not in content:
        raise _cut_short(path)
    minutes, scans, n_skipped = [], [], 0
    # Its notes are about a missing index, which reading from start to end does not need.
    logging.getLogger("pymzml").setLevel(logging.ERROR)
    with (
        _plain_copy(content, "run.mzML") as plain,
        reading(path, "mzML"),
        pymzml.run.Reader(plain) as spectra,
    ):
        for spectrum in spectra:
            if spectrum.ms_level != 1:
                n_skipped += 1
                continue
            time, unit = spectrum.scan_time
            minutes.append(time * _MINUTES_IN[unit.lower()])
            scans.append(np.column_stack([spectrum.mz, spectrum.i]))
    if n_skipped and scans:
        log.warning("%s: %d spectra that are not MS1 were left out.", path, n_skipped)
    return _from_lists(path, np.array(minutes), scans)


def _read_agilent(path: Path) -> Run:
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
    with _plain_copy(content, "data.ms") as plain:
        try:
            parsed = parse_ms(plain, display_precision=1, bin_width=_AGILENT_BIN)
        except (struct.error, TypeError, ValueError) as error:
            raise _cut_short(source) from error
    scans, bins = np.nonzero(parsed.data)
    counts = np.bincount(scans, minlength=len(parsed.xlabels))
    mz = parsed.ylabels[bins]
    return Run.from_peaks(parsed.xlabels, counts, mz, parsed.data[scans, bins], str(path))


def _read_jcamp(path: Path) -> Run:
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
                form, _, body = value.partition("\n")
                if "++" in form:
                    raise InputError(f"{path} holds profile spectra; export centroided ones.")
                try:
                    numbers = np.array(body.replace(",", " ").replace(";", " ").split(), float)
                except ValueError as error:
                    raise _cut_short(path) from error
                if len(numbers) % 2 or n_points not in (None, len(numbers) // 2):
                    raise _cut_short(path)
                seconds.append(time)
                scans.append(numbers.reshape(-1, 2))
                time = n_points = None
    if not scans:
        raise InputError(f"{path} holds no mass spectra with retention times.")
    # The header gives the last time in seconds or in minutes, depending on the writer.
    ends_early = last and min(abs(seconds[-1] - last * unit) for unit in (1, 60)) > 1
    if time is not None or len(scans) < n_declared or ends_early:
        raise _cut_short(path)
    return _from_lists(path, np.array(seconds) / 60, scans)


def _read_scan_table(path: Path) -> Run:
    table = read_numbers(path, header=True)
    headings = [str(name) for name in table.columns]
    if _MASS_COLUMN.fullmatch(str(table.index.name or headings[0])):
        raise InputError(f"{path} has a row for each m/z; it needs a row for each scan.")
    found = [_MASS_HEADING.fullmatch(heading) for heading in headings]
    others = [j for j, match in enumerate(found) if not match]
    timed = [j for j in others if _TIME_HEADING.search(headings[j])]
    timed += [j for j in others if j == 0 and not _DERIVED_HEADING.fullmatch(headings[j])]
    if not any(found) or not (timed or table.index[0] != "1" or len(others) == 0):
        raise InputError(f"{path} needs the retention time in minutes, then a column for each m/z.")
    if timed:
        minutes, heading = table.iloc[:, timed[0]].to_numpy(), headings[timed[0]].lower()
    else:
        minutes, heading = _times_without_heading(path), ""
    strays = [j for j in others if j not in timed and not _DERIVED_HEADING.fullmatch(headings[j])]
    if strays:
        raise InputError(f"{path}: the heading {listing(headings[j] for j in strays)} is no m/z.")
    if np.isnan(minutes).any():
        raise InputError(f"{path}: row {np.isnan(minutes).argmax() + 1} has no retention time.")
    minutes = minutes / units_per_minute(heading)
    if minutes.max() > 200 and np.ptp(minutes) > 0.04 * len(minutes):
        log.warning(
            "%s: the times were read as minutes, which makes a run of %.0f hours. If they are "
            "seconds, head their column 'time (s)'.",
            path,
            minutes.max() / 60,
        )
    order = np.argsort(minutes, kind="stable")
    mz = np.array([float(match[1].replace(",", ".")) for match in found if match])
    values = table.to_numpy()[order][:, [bool(match) for match in found]]
    values[np.isnan(values)] = 0
    counts = np.full(len(values), len(mz))
    return Run.from_peaks(
        minutes[order], counts, np.tile(mz, len(values)), values.ravel(), str(path)
    )


def count_masses(headings: Iterable[str]) -> int:
    return sum(bool(_MASS_HEADING.fullmatch(heading)) for heading in headings)


def units_per_minute(heading: str) -> float:
    """For a column of times, which are minutes unless its heading says otherwise."""
    unit = re.sub(r"\brt(?:in)?|time(?:in|s\b)?", " ", heading.lower())
    words = set(re.findall(r"[^\W\d_]+", unit))
    if words & {"ms", "msec", "millisecond", "milliseconds"}:
        return 60_000
    if words & {"h", "hr", "hour", "hours"}:
        return 1 / 60
    return 60 if words & {"s", "sec", "secs", "second", "seconds"} else 1


def _times_without_heading(path: Path) -> Array:
    table = read_numbers(path, header=True, row_names=False)
    times = np.asarray(table.iloc[:, 0], float)
    are_row_numbers = times[0] in (0, 1) and (np.diff(times) == 1).all()
    if are_row_numbers or _MASS_HEADING.fullmatch(str(table.columns[0])):
        raise InputError(f"{path} needs the retention time in minutes as its first column.")
    return times
