"""Read mzML. Its terms are accessions of the PSI-MS vocabulary."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.reading import numpress
from unstir.gcms.reading.parsing import cut_short, parsing, unpacked, xml_elements
from unstir.gcms.reading.run import Run, check_run_size
from unstir.gcms.reading.spectrum_lists import Spectrum, run_of_spectra
from unstir.io.files import read_bytes
from unstir.io.limits import check_size

_MZ, _INTENSITY, _TIMES = "MS:1000514", "MS:1000515", "MS:1000595"
_LEVEL, _START_TIME, _TARGET_MZ = "MS:1000511", "MS:1000016", "MS:1000827"
_NEGATIVE, _PROFILE, _SIM, _SIM_TRACE = "MS:1000129", "MS:1000128", "MS:1000582", "MS:1001472"
_WAVELENGTHS, _SRM, _PLAIN, _ZLIB = "MS:1000617", "MS:1000583", "MS:1000576", "MS:1000574"
_TYPES = {"MS:1000521": "<f4", "MS:1000523": "<f8", "MS:1000519": "<i4", "MS:1000522": "<i8"}
_NUMPRESS = {
    **dict.fromkeys(("MS:1002312", "MS:1002746"), numpress.decode_linear),
    **dict.fromkeys(("MS:1002313", "MS:1002747"), numpress.decode_integers),
    **dict.fromkeys(("MS:1002314", "MS:1002748"), numpress.decode_logarithms),
}
_WITH_ZLIB = {_ZLIB, "MS:1002746", "MS:1002747", "MS:1002748", "MS:1003088"}
_MINUTES_IN = {
    **dict.fromkeys(("UO:0000028", "millisecond"), 1 / 60_000),
    **dict.fromkeys(("UO:0000010", "MS:1000039", "second"), 1 / 60),
    **dict.fromkeys(("UO:0000031", "MS:1000038", "minute"), 1.0),
    **dict.fromkeys(("UO:0000032", "hour"), 60.0),
}

Terms = dict[str, dict[str, str]]  # each term's attributes, by its accession


def read_mzml(path: Path) -> Run:
    with parsing(path):
        return run_of_spectra(path, _Document(path).spectra())


class _Document:
    def __init__(self, path: Path) -> None:
        self.path, self.content = path, read_bytes(path)
        self.groups: dict[str, Terms] = {}
        self.n_bytes = 0

    def spectra(self) -> Iterator[Spectrum]:
        traces, has_sim = [], False
        for element in xml_elements(self.content):
            if element.tag == "referenceableParamGroup":
                self.groups[element.attrib["id"]] = self._terms(element)
            elif element.tag == "spectrum":
                yield (spectrum := self._spectrum(element))
                has_sim |= spectrum.is_sim
                element.clear()
            elif element.tag == "chromatogram":
                terms = self._terms(element)
                if _SIM_TRACE in terms and _TARGET_MZ in terms and not has_sim:
                    arrays, mz = self._arrays(element), float(terms[_TARGET_MZ]["value"])
                    traces.append((mz, arrays[_TIMES], arrays[_INTENSITY]))
                element.clear()
        yield from _scans_of_traces(self.path, [x for x in traces if len(x[1]) > 1])

    def _terms(self, element: Element) -> Terms:
        """Those of the element and all within it, whether given in place or through a group."""
        terms: Terms = {}
        for reference in element.iter("referenceableParamGroupRef"):
            terms |= self.groups[reference.attrib["ref"]]
        return terms | {term.get("accession", ""): term.attrib for term in element.iter("cvParam")}

    def _spectrum(self, element: Element) -> Spectrum:
        terms, empty = self._terms(element), np.zeros(0)
        level = int(terms[_LEVEL]["value"]) if _LEVEL in terms else 1
        if level != 1 or _WAVELENGTHS in terms or _SRM in terms:
            return Spectrum(0, empty, empty, level=2)
        if _START_TIME not in terms:
            raise InputError(f"{self.path} has a spectrum without a retention time.")
        minutes = float(terms[_START_TIME]["value"]) * self._unit(terms[_START_TIME])
        arrays = self._arrays(element)
        if not arrays and int(element.get("defaultArrayLength", 0)):
            raise cut_short(self.path)
        return Spectrum(
            minutes,
            arrays.get(_MZ, empty),
            arrays.get(_INTENSITY, empty),
            is_negative=_NEGATIVE in terms,
            is_sim=_SIM in terms,
            is_profile=_PROFILE in terms and _SIM not in terms,
        )

    def _unit(self, term: dict[str, str]) -> float:
        for unit in (term.get("unitName", "").lower(), term.get("unitAccession", "")):
            if unit in _MINUTES_IN:
                return _MINUTES_IN[unit]
        raise InputError(f"{self.path} does not say in which unit its retention times are.")

    def _arrays(self, element: Element) -> dict[str, Array]:
        arrays = {}
        for array in element.iter("binaryDataArray"):
            terms = self._terms(array)
            for kind in terms.keys() & {_MZ, _INTENSITY, _TIMES}:
                values = self._decoded(array.findtext("binary"), terms)
                arrays[kind] = values * self._unit(terms[kind]) if kind == _TIMES else values
                if element.tag == "chromatogram":  # these are held until the file's end
                    self.n_bytes += values.nbytes
                    check_size(self.path, len(self.content), self.n_bytes)
        return arrays

    def _decoded(self, text: str | None, terms: Terms) -> Array:
        for accession, term in terms.items():
            is_known = accession == _PLAIN or accession in _WITH_ZLIB or accession in _NUMPRESS
            if not is_known and "compression" in (name := term.get("name", "")):
                raise InputError(f"{self.path} uses {name[:80]!r}; export it with zlib or none.")
        content = unpacked(self.path, text, not _WITH_ZLIB.isdisjoint(terms))
        if not content:
            return np.zeros(0)
        for accession in terms.keys() & _NUMPRESS:
            return _NUMPRESS[accession](content)
        (accession,) = terms.keys() & _TYPES
        return np.frombuffer(content, _TYPES[accession]).astype(float)


def _scans_of_traces(path: Path, traces: list[tuple[float, Array, Array]]) -> Iterator[Spectrum]:
    """Converters write SIM as a chromatogram for each ion, each at times of its own."""
    if not traces:
        return
    minutes = np.zeros(0)
    for _, times, _ in sorted(traces, key=lambda trace: -len(trace[1])):
        reach, known = 0.9 * np.median(np.diff(times)), np.sort(minutes)
        is_new = np.searchsorted(known, times - reach) == np.searchsorted(known, times + reach)
        minutes = np.r_[known, times[is_new]]
    check_run_size(path, len(minutes), len(traces))
    masses, columns = np.unique([mz for mz, _, _ in traces], return_inverse=True)
    readings = np.zeros((len(minutes), len(masses)))
    for j, (_, times, heights) in zip(columns, traces, strict=True):
        readings[:, j] = np.maximum(readings[:, j], np.interp(minutes, times, heights, 0, 0))
    for time, scan in zip(minutes, readings, strict=True):
        yield Spectrum(time, masses, scan, is_sim=True)
