"""Read ANDI-MS (ASTM E2077), saved as netCDF 3 or 4."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.reading.parsing import cut_short, parsing
from unstir.gcms.reading.run import Run
from unstir.gcms.reading.spectrum_lists import Spectrum, run_of_spectra
from unstir.io.files import read_bytes, reading
from unstir.io.limits import check_size

_NEEDED = ("mass_values", "intensity_values", "scan_acquisition_time", "scan_index", "point_count")


def read_andi(path: Path) -> Run:
    content = read_bytes(path)
    if not content.startswith((b"CDF", b"\x89HDF")):
        raise InputError(f"{path} is not ANDI (netCDF); export it again as ANDI or mzML.")
    with parsing(path):
        values, kind = _netcdf3(content) if content.startswith(b"CDF") else _netcdf4(path, content)
    if "mass_values" not in values:
        raise InputError(f"{path} holds no mass spectra; export the MS data, not a chromatogram.")
    with reading(path, "ANDI"), np.errstate(all="ignore"):
        mz, intensities, seconds = (values[name] for name in _NEEDED[:3])
        starts, counts = (values[name].astype(np.int64) for name in _NEEDED[3:])
        is_inside = (counts == 0) | ((counts > 0) & (starts >= 0) & (starts <= len(mz) - counts))
        if not is_inside.all() or counts.sum() > len(mz):
            raise cut_short(path)
        if "continuum" in kind.lower():
            spectra = (
                Spectrum(time / 60, mz[i : i + n], intensities[i : i + n], is_profile=True)
                for time, i, n in zip(seconds, starts, counts, strict=True)
            )
            return run_of_spectra(path, spectra)
        points = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        return Run.from_peaks(seconds / 60, counts, mz[points], intensities[points], str(path))


def _netcdf3(content: bytes) -> tuple[dict[str, Array], str]:
    """The variables that a run needs, and the type of the experiment."""
    from scipy.io import netcdf_file

    file = netcdf_file(io.BytesIO(content), mmap=False)
    values = {k: _scaled(v.data, vars(v)) for k, v in file.variables.items() if k in _NEEDED}
    return values, str(getattr(file, "experiment_type", ""))


def _netcdf4(path: Path, content: bytes) -> tuple[dict[str, Array], str]:
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        variables = {name: file[name] for name in _NEEDED if name in file}
        check_size(path, len(content), 8 * sum(v.size for v in variables.values()))
        values = {name: _scaled(v[()], v.attrs) for name, v in variables.items()}
        return values, str(file.attrs.get("experiment_type", ""))


def _scaled(stored: Array, attributes: Mapping[str, Any]) -> Array:
    scale, offset = (
        np.asarray(attributes.get(name, 0), float).item() for name in ("scale_factor", "add_offset")
    )
    return np.asarray(np.asarray(stored, float) * (scale or 1) + offset)
