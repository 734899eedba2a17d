"""What a user needs to judge the autoencoder."""

from typing import NamedTuple

import pandas as pd


class CvaeDiagnostics(NamedTuple):
    """What the conditional autoencoder learnt.

    Attributes
    ----------
    history : epochs x (training, validation)
        The loss per spot.
    latent : rows x (PC1, PC2, on_slide, main_type)
        Pseudo-spots and a sample of the slide's spots, in the latent space.
    given, decoded : types x genes
        The reference's profiles, before and after decoding for the slide.
    guess : spots x types
        The starting shares of RNA in that sample, indexed by place in the slide.
    """

    history: pd.DataFrame
    latent: pd.DataFrame
    given: pd.DataFrame
    decoded: pd.DataFrame
    guess: pd.DataFrame
