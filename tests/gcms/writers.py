"""One tiny run, in each format."""

import base64
import struct
import zlib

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


def term(accession, name="", more=""):
    return f'<cvParam cvRef="MS" accession="MS:{accession}" name="{name}" {more}/>'


def binary_array(content, terms):
    text = base64.b64encode(content).decode()
    return f"<binaryDataArray>{terms}<binary>{text}</binary></binaryDataArray>"


def plain_array(values, kind):
    terms = term(1000523, "64-bit float") + term(1000576, "no compression") + kind
    return binary_array(np.array(values, "<f8").tobytes(), terms)


def mzml_spectrum(seconds, scan, terms="", arrays=None):
    mz, heights = np.reshape(scan, (-1, 2)).T
    arrays = arrays or plain_array(mz, term(1000514)) + plain_array(heights, term(1000515))
    terms += term(1000511, "ms level", 'value="1"')
    start = term(1000016, "scan start time", f'value="{seconds}" unitName="second"')
    return (
        f'<spectrum defaultArrayLength="{len(scan)}">{terms}<scanList><scan>{start}</scan>'
        f"</scanList><binaryDataArrayList>{arrays}</binaryDataArrayList></spectrum>\n"
    )


def write_mzml(path, spectra=None, groups=""):
    path.write_text(
        '<?xml version="1.0" encoding="utf-8"?>\n'
        f'<mzML xmlns="http://psi.hupo.org/ms/mzml" version="1.1.0">{groups}<run id="r">'
        f"<spectrumList>{''.join(spectra or map(mzml_spectrum, SECONDS, SCANS))}</spectrumList>"
        "</run></mzML>"
    )


def write_mzxml(path):
    scans = ""
    for time, scan in zip(SECONDS, SCANS, strict=True):
        text = base64.b64encode(zlib.compress(np.array(scan, ">f4").tobytes())).decode()
        scans += (
            f'<scan msLevel="1" peaksCount="{len(scan)}" retentionTime="PT1M{time - 60}S">'
            f'<peaks precision="32" compressionType="zlib">{text}</peaks>'
            '<scan msLevel="2" peaksCount="0"><peaks/></scan></scan>'
        )
    path.write_text(
        f'<mzXML xmlns="http://sashimi.sourceforge.net/"><msRun>{scans}</msRun></mzXML>'
    )


def write_jcamp(path):
    lines = ["##TITLE= test", "##LAST= , , 63.0"]
    for time, scan in zip(SECONDS, SCANS, strict=True):
        lines += [f"##PAGE= T={time}", f"##NPOINTS= {len(scan)}", "##XYDATA= (XY..XY) $$ peaks"]
        lines += [f" {mz}, {height}" for mz, height in scan]
    path.write_text("\n".join(lines))


def write_agilent(path, footer=10):
    content = bytearray(0x200)
    content[:4], content[0x10A:0x10C], content[0x142] = b"\x01\x32\0\0", b"\x01\x01", len(SCANS)
    for time, scan in zip(SECONDS, SCANS, strict=True):
        content += struct.pack(
            ">HI6xH4x", 9 + 2 * len(scan) + footer // 2, int(time * 1000), len(scan)
        )
        content += b"".join(struct.pack(">HH", round(mz * 20), height) for mz, height in scan)
        content += bytes(footer)
    path.write_bytes(content)


def write_table(path):
    path.write_text("rt_min,57,73,450\n1,10,205,0\n1.025,0,0,0\n1.05,30,0,7\n")


WRITERS = {
    "a.CDF": write_andi,
    "a.mzML": write_mzml,
    "a.mzXML": write_mzxml,
    "a.jdx": write_jcamp,
    "a.ms": write_agilent,
    "a.csv": write_table,
}
