"""One tiny run, in each format."""

import base64
import struct

import numpy as np
from scipy.io import netcdf_file

SECONDS = [60.0, 61.5, 63.0]
SCANS = [[(57.05, 10), (73.0, 200), (73.6, 5)], [], [(56.8, 30), (450.55, 7)]]
BINNED = [[10, 205, 0], [0, 0, 0], [30, 0, 7]]


def write_andi(path):
    peaks, counts = np.array([peak for scan in SCANS for peak in scan]), list(map(len, SCANS))
    with netcdf_file(path, "w") as file:
        file.createDimension("scan", len(SCANS))
        file.createDimension("point", len(peaks))
        file.createVariable("scan_acquisition_time", "d", ["scan"])[:] = SECONDS
        file.createVariable("point_count", "i", ["scan"])[:] = counts
        file.createVariable("scan_index", "i", ["scan"])[:] = np.cumsum(counts) - counts
        masses = file.createVariable("mass_values", "h", ["point"])
        masses[:], masses.scale_factor = np.round(peaks[:, 0] * 20), 0.05
        file.createVariable("intensity_values", "f", ["point"])[:] = peaks[:, 1]


def write_mzml(path):
    def term(accession, name, more=""):
        return f'<cvParam cvRef="MS" accession="MS:{accession}" name="{name}" {more}/>'

    def array(values, accession, name):
        text = base64.b64encode(np.array(values, "<f8").tobytes()).decode()
        terms = term(1000523, "64-bit float") + term(1000576, "no compression")
        body = f"{terms}{term(accession, name)}<binary>{text}</binary>"
        return f'<binaryDataArray encodedLength="{len(text)}">{body}</binaryDataArray>'

    spectra = ""
    for i, (time, scan) in enumerate(zip(SECONDS, SCANS, strict=True)):
        start = term(1000016, "scan start time", f'value="{time}" unitName="second"')
        spectra += f'<spectrum index="{i}" id="scan={i + 1}" defaultArrayLength="{len(scan)}">'
        spectra += term(1000511, "ms level", 'value="1"')
        spectra += f"<scanList><scan>{start}</scan></scanList><binaryDataArrayList>"
        spectra += array([mz for mz, _ in scan], 1000514, "m/z array")
        spectra += array([height for _, height in scan], 1000515, "intensity array")
        spectra += "</binaryDataArrayList></spectrum>\n"
    path.write_text(
        '<?xml version="1.0" encoding="utf-8"?>\n'
        '<mzML xmlns="http://psi.hupo.org/ms/mzml" version="1.1.0">\n'
        '<cvList><cv id="MS" version="4.1.79"/></cvList>\n'
        f'<run id="r"><spectrumList count="3">\n{spectra}</spectrumList></run></mzML>'
    )


def write_jcamp(path):
    lines = ["##TITLE= test", "##LAST= , , 63.0"]
    for time, scan in zip(SECONDS, SCANS, strict=True):
        lines += [f"##PAGE= T={time}", f"##NPOINTS= {len(scan)}", "##XYDATA= (XY..XY) $$ peaks"]
        lines += [f" {mz}, {height}" for mz, height in scan]
    path.write_text("\n".join(lines))


def write_agilent(path):
    content = bytearray(0x200)
    content[:4], content[0x10A:0x10C], content[0x142] = b"\x01\x32\0\0", b"\x01\x01", len(SCANS)
    for time, scan in zip(SECONDS, SCANS, strict=True):
        content += struct.pack(">2xI6xH4x", int(time * 1000), len(scan))
        content += b"".join(struct.pack(">HH", round(mz * 20), height) for mz, height in scan)
        content += bytes(10)
    path.write_bytes(content)


def write_table(path):
    path.write_text("rt_min,57,73,450\n1,10,205,0\n1.025,0,0,0\n1.05,30,0,7\n")


WRITERS = {
    "a.CDF": write_andi,
    "a.mzML": write_mzml,
    "a.jdx": write_jcamp,
    "a.ms": write_agilent,
    "a.csv": write_table,
}
