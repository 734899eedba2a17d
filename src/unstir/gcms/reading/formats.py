"""Read a run from an instrument's file or from a table."""

from pathlib import Path
from typing import Unpack

from unstir.errors import InputError
from unstir.gcms.reading.agilent import read_agilent
from unstir.gcms.reading.andi import read_andi
from unstir.gcms.reading.jcamp import read_jcamp
from unstir.gcms.reading.mzml import read_mzml
from unstir.gcms.reading.mzxml import read_mzxml
from unstir.gcms.reading.run import Run
from unstir.gcms.reading.run_tables import read_scan_table
from unstir.io.files import file_kind
from unstir.io.samples import sample_name
from unstir.io.tables import TableOptions

_READERS = {
    **dict.fromkeys((".cdf", ".nc", ".netcdf"), read_andi),
    **dict.fromkeys((".jdx", ".dx", ".jcamp", ".jcm"), read_jcamp),
    **dict.fromkeys((".d", ".ms"), read_agilent),
    ".mzml": read_mzml,
    ".mzxml": read_mzxml,
}


def read_run(path: str | Path, **table: Unpack[TableOptions]) -> Run:
    """Read ANDI netCDF, mzML, mzXML, an Agilent .D folder, JCAMP-DX, or a table of scans.

    Parameters
    ----------
    path
        The file, which may be compressed, or the folder.
    **table
        How to read a table: `header`, `row_names`, `skip_rows`, `ignore` and `decimal`.

    Returns
    -------
    Run
        The full MS1 scans of one polarity, summed within each nominal mass. SIM scans between
        them are its `selected_ions`; a file of SIM scans alone is read as the run itself.
    """
    path = Path(path)
    kind = file_kind(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if kind in (".msp", ".msl", ".mgf"):
        raise InputError(f"{path} is a library, not a run; give it with --library.")
    if kind in (".raw", ".qgd", ".peg", ".sms", ".wiff"):
        raise InputError(f"{path} is in a format that unstir cannot read; export ANDI or mzML.")
    reader = read_agilent if path.is_dir() else _READERS.get(kind)
    return (reader(path) if reader else read_scan_table(path, **table)).named(sample_name(path))
