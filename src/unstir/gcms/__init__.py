"""GC-MS: from raw runs to a table of identified compounds."""

from importlib import import_module
from typing import Any

from unstir.gcms.analysis import analyse
from unstir.gcms.compounds.deconvolution import Deconvolution, deconvolve
from unstir.gcms.identification.library import Library, read_library
from unstir.gcms.identification.matching import search_library
from unstir.gcms.identification.retention import Ladder, find_ladder, read_ladder
from unstir.gcms.reading.formats import read_run
from unstir.gcms.reading.run import Run
from unstir.gcms.result import Analysis
from unstir.gcms.simulation import Simulation, simulate

__all__ = [
    "Analysis",
    "Deconvolution",
    "Ladder",
    "Library",
    "Run",
    "Simulation",
    "analyse",
    "deconvolve",
    "find_ladder",
    "read_ladder",
    "read_library",
    "read_run",
    "search_library",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name == "plots":  # matplotlib is slow to import
        return import_module("unstir.gcms.plots")
    raise AttributeError(f"module 'unstir.gcms' has no attribute {name!r}")
