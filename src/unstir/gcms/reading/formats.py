"""Read a run from an instrument's file or from a table."""

from pathlib import Path

from unstir.errors import InputError
from unstir.gcms.reading.instrument_files import read_agilent, read_andi, read_jcamp, read_mzml
from unstir.gcms.reading.run import Run
from unstir.gcms.reading.run_tables import read_scan_table
from unstir.io.files import file_kind
from unstir.io.samples import sample_name

_READERS = {
    **dict.fromkeys((".cdf", ".nc", ".netcdf"), read_andi),
    **dict.fromkeys((".jdx", ".dx", ".jcamp", ".jcm"), read_jcamp),
    **dict.fromkeys((".d", ".ms"), read_agilent),
    ".mzml": read_mzml,
}


def read_run(path: str | Path) -> Run:
    """Read ANDI netCDF, mzML, an Agilent .D folder, JCAMP-DX, or a table of scans by m/z.

    Files may be compressed. Intensities are summed within each nominal mass.
    """
    path = Path(path)
    kind = file_kind(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if kind in (".msp", ".msl"):
        raise InputError(f"{path} is a library, not a run; give it with --library.")
    if kind in (".raw", ".qgd", ".peg", ".sms", ".mzxml", ".wiff"):
        raise InputError(f"{path} is in a format that unstir cannot read; export ANDI or mzML.")
    reader = read_agilent if path.is_dir() else _READERS.get(kind, read_scan_table)
    return reader(path).named(sample_name(path))
