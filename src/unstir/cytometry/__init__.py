"""Cell populations in flow and mass cytometry. Plots are in `unstir.cytometry.plots`."""

from unstir.cytometry.abundance import Abundance
from unstir.cytometry.analysis import analyse
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.labelling import label_cohort
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.reading.fcs import Channel, FcsFile, write_fcs
from unstir.cytometry.result import Analysis
from unstir.cytometry.simulate import simulate_sample, simulated_cell_types

__all__ = [
    "Abundance",
    "Analysis",
    "Channel",
    "Cohort",
    "FcsFile",
    "PopulationModel",
    "analyse",
    "label_cohort",
    "simulate_sample",
    "simulated_cell_types",
    "write_fcs",
]
