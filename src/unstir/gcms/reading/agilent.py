"""Read the .ms files of Agilent's ChemStation, and the .D folders that hold them."""

import logging
import struct
from pathlib import Path

import numpy as np

from unstir.errors import InputError
from unstir.gcms.reading.parsing import cut_short, parsing
from unstir.gcms.reading.run import Run
from unstir.io.files import file_kind, read_bytes, visible_files

log = logging.getLogger(__name__)

_MAGIC = b"\x01\x32\x00\x00"
_FIRST_RECORD_AT, _COUNT_AT, _GC_COUNT_AT = 0x10A, 0x116, 0x142
# A scan's record: its length in two-byte words, its time in ms, and how many peaks follow.
_RECORD = struct.Struct(">HI6xH4x")
_STEPS_PER_MASS = 20


def read_agilent(path: Path) -> Run:
    if not path.is_dir():
        return _read_file(path)
    files = [file for file in visible_files(path) if file_kind(file) == ".ms"]
    if not files:
        raise InputError(f"{path} holds no data.ms with mass spectra; export ANDI or mzML.")
    first, *others = sorted(files, key=lambda file: not file.name.lower().startswith("data.ms"))
    selected = [file for file in others if file.name.lower().startswith("datasim.ms")]
    if len(others) > len(selected):
        log.warning("%s holds several MS files; %s was read.", path, first.name)
    run = _read_file(first)
    if selected:
        try:
            return run.with_selected_ions(_read_file(selected[0]))
        except InputError as error:
            log.warning("The selected ions were left out: %s", error)
    return run


def _read_file(path: Path) -> Run:
    content = read_bytes(path)
    if not content.startswith(_MAGIC):
        raise InputError(f"{path} is not a finished Agilent MS file.")
    times, lists = [], []
    with parsing(path):
        at = 2 * struct.unpack_from(">H", content, _FIRST_RECORD_AT)[0] - 2
        for _ in range(_declared_scans(content)):
            words, time, n_peaks = _RECORD.unpack_from(content, at)
            start, at = at + _RECORD.size, at + 2 * words
            if not start + 4 * n_peaks <= at <= len(content):
                raise cut_short(path)
            times.append(time)
            lists.append(content[start : start + 4 * n_peaks])
    steps, packed = np.frombuffer(b"".join(lists), ">u2").reshape(-1, 2).T
    intensities = (packed & 0x3FFF) * np.array([1.0, 8, 64, 512])[packed >> 14]
    counts = np.array([len(peaks) // 4 for peaks in lists], np.int64)
    minutes = np.array(times) / 60_000
    return Run.from_peaks(minutes, counts, steps / _STEPS_PER_MASS, intensities, str(path))


def _declared_scans(content: bytes) -> int:
    """GC files repeat the count in 16 bits, which a long run overflows."""
    (count,) = struct.unpack_from(">I", content, _COUNT_AT)
    (short,) = struct.unpack_from("<H", content, _GC_COUNT_AT)
    return int(count if b"MSD Spectral File" in content[:300] or count % 2**16 == short else short)
