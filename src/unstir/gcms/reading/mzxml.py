"""Read mzXML, versions 2 and 3."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.reading.parsing import parsing, unpacked, xml_elements
from unstir.gcms.reading.run import Run
from unstir.gcms.reading.spectrum_lists import Spectrum, run_of_spectra
from unstir.io.files import read_bytes

_DURATION = re.compile(r"P(?:0[YMD])*T(?:([\d.]+)H)?(?:([\d.]+)M)?(?:([\d.eE+-]+)S)?")
_TRUE, _FALSE = ("1", "true"), ("0", "false")


def read_mzxml(path: Path) -> Run:
    with parsing(path):
        return run_of_spectra(path, _spectra(path))


def _spectra(path: Path) -> Iterator[Spectrum]:
    centroided = ""  # what the file says of all its scans
    for element in xml_elements(read_bytes(path)):
        if element.tag == "dataProcessing" and centroided not in _TRUE:
            centroided = element.get("centroided", centroided)
        elif element.tag == "scan":
            level, is_sim = int(element.get("msLevel", 1)), element.get("scanType") == "SIM"
            mz, intensities = _peaks(path, element) if level == 1 else (np.zeros(0), np.zeros(0))
            yield Spectrum(
                _minutes(path, element) if level == 1 else 0,
                mz,
                intensities,
                level=level,
                is_negative=element.get("polarity") == "-",
                is_sim=is_sim,
                is_profile=element.get("centroided", centroided) in _FALSE and not is_sim,
            )
            element.clear()


def _minutes(path: Path, scan: Element) -> float:
    duration = _DURATION.fullmatch(scan.get("retentionTime", "").strip())
    if not duration:
        raise InputError(f"{path} has a spectrum without a retention time.")
    hours, minutes, seconds = (float(part or 0) for part in duration.groups())
    return 60 * hours + minutes + seconds / 60


def _peaks(path: Path, scan: Element) -> tuple[Array, Array]:
    if scan.get("peaksCount") == "0":  # some writers put a pair of zeros there
        return np.zeros(0), np.zeros(0)
    arrays = {}
    for peaks in scan.findall("peaks"):
        content = unpacked(path, peaks.text, peaks.get("compressionType") == "zlib")
        values = np.frombuffer(content, ">f8" if peaks.get("precision") == "64" else ">f4")
        arrays[peaks.get("contentType", "m/z-int")] = values.astype(float)
    if "m/z-int" in arrays:
        return arrays["m/z-int"][::2], arrays["m/z-int"][1::2]
    if "m/z ruler" in arrays:
        raise InputError(f"{path} holds profile spectra on a ruler; export centroided ones.")
    return arrays["m/z"], arrays["intensity"]
