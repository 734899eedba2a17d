"""Match genes between a slide and a reference, and choose the ones that tell types apart."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.spatial.data.counts import Counts

log = logging.getLogger(__name__)

MOST_GENES = 1500  # more add time but next to no accuracy
# By symbol; then the mitochondrial proteins and rRNAs of human and mouse, by Ensembl id.
_PROTOCOL_GENES = (
    r"MT[-.].*|RP[LS](\d+[AXY]?\d?|P\d|A)"
    r"|ENSG00000(198(695|712|727|763|786|804|840|886|888|899|938)|210082|211459|212907|228253)"
    r"(\.\d+)?|ENSMUSG0000006(43(3[6-9]|[4-6]\d|7[0-2])|5947)(\.\d+)?"
)


def gene_keys(names: pd.Index, any_case: bool) -> pd.Index:
    keys = names.astype(str).str.strip().str.replace(r"^(ENS[A-Z]*G\d+)\.\d+$", r"\1", regex=True)
    # R rewrites "HLA-A" as "HLA.A" and "1700x" as "X1700x".
    loose = r"^X(?=\d)"
    return (
        keys.str.upper().str.replace(loose, "", regex=True).str.replace(".", "-")
        if any_case
        else keys
    )


def match_genes(slide: Counts, reference: Counts) -> tuple[Counts, Counts]:
    """Both on their shared genes, in an order that depends on neither file.

    The orientations and namings that overlap most are used; letter case counts only if it can.
    """
    best: tuple[pd.Index, list[tuple[Counts, pd.Index]]] = pd.Index([]), []
    best_merit = False, 0
    for any_case in (False, True):
        sides = [
            [
                (c, gene_keys(names, any_case))
                for c in counts.orientations()
                for names in c.gene_names
            ]
            for counts in (slide, reference)
        ]
        for left, right in product(*sides):
            shared = left[1].intersection(right[1]).drop("", errors="ignore")
            # Rows that are merely numbered overlap too, but are no genes.
            merit = len(shared) > 1 and not shared.str.isdigit().all(), len(shared)
            if merit > best_merit:
                best, best_merit = (shared, [left, right]), merit
    keys, pair = best
    if len(keys) < 2:
        few = "one gene" if len(keys) else "no genes"
        raise InputError(
            f"{slide.source} and {reference.source} share {few}: "
            f"one has {listing(slide.gene_names[0], 2)}, the other "
            f"{listing(reference.gene_names[0], 2)}; name the genes of both in the same way."
        )
    keys = keys[np.argsort(gene_keys(keys, True).to_numpy(str), kind="stable")]
    matched = []
    for counts, own in pair:
        gene_of = keys.get_indexer(own)
        if len(repeated := own[own.duplicated() & (gene_of >= 0)].unique()):
            log.warning("%s repeats %s; their counts were added.", counts.source, listing(repeated))
        matched.append(counts.with_genes(keys, gene_of))
    names = matched[0].gene_names[0][matched[0].first_columns()].astype(str)
    return replace(matched[0], genes=names), replace(matched[1], genes=names)


def own_genes(slide: Counts) -> Counts:
    """Without a reference, a table's rows are its spots unless its columns are barcodes."""
    forms = slide.orientations()
    slide = forms[
        -1 if slide.gene_names[0].str.contains(r"[ACGT]{10}|^\d+x\d+$").mean() > 0.5 else 0
    ]
    names = slide.gene_names[0]
    gene_of, distinct = pd.factorize(names.where(names != ""), sort=True)
    return slide.with_genes(distinct.astype(str), gene_of)


def find_genes(wanted: pd.Index, sides: Sequence[Counts]) -> Array:
    """Each name's gene, or -1, by any naming of either side. Exact spelling comes first."""
    found = np.full(len(wanted), -1)
    for any_case, counts in product((False, True), sides):
        for names in counts.gene_names:
            known = pd.Series(counts.gene_of, gene_keys(names, any_case))[
                counts.gene_of < counts.n_genes
            ]
            known = known[~known.index.duplicated()]
            genes = known.reindex(gene_keys(wanted, any_case), fill_value=-1)
            found = np.where(found < 0, genes, found)
    return found


def given_genes(sides: Sequence[Counts], wanted: Sequence[str]) -> Array:
    """Which shared genes the user named."""
    names = pd.Index(wanted, dtype=str)
    found = find_genes(names, sides)
    if len(missing := names[found < 0]):
        log.warning("Not on both the slide and the reference, so not used: %s.", listing(missing))
    return np.isin(np.arange(sides[0].n_genes), found)


def follows_the_protocol(sides: Sequence[Counts]) -> Array:
    """Mitochondrial and ribosomal protein genes, which each rise and fall together by protocol.

    A fit would credit that to whichever type has most of them, in every spot.
    """
    follows = np.zeros(sides[0].n_genes + 1, bool)
    for counts in sides:
        for names in counts.gene_names:
            follows[counts.gene_of[names.str.upper().str.fullmatch(_PROTOCOL_GENES)]] = True
    return follows[:-1]


def informative_genes(expected: Array, uncertainty: Array, most: int = MOST_GENES) -> Array:
    """Let every pair of types take turns to pick the gene that best tells them apart.

    So closely related types get their own markers, however weak. `expected` is each type's counts
    in a typical spot, and `uncertainty` the variance of that from the reference's sampling.
    """
    n_types, n_genes = expected.shape
    if n_genes <= most:
        return np.arange(n_genes)
    noise = expected + 0.25 * expected**2
    turns = min(most, 4 * most // n_types)
    best_turn = np.full(n_genes, float(turns))
    best_score = np.zeros(n_genes)
    for k in range(n_types):
        gap = np.maximum(expected[k] - expected - np.sqrt(uncertainty[k] + uncertainty), 0)
        scores = np.delete(gap**2 / (noise[k] + noise), k, axis=0)
        best_score = np.maximum(best_score, scores.max(axis=0))
        for score in scores:
            top = np.argpartition(-score, turns)[:turns]
            top = top[np.argsort(-score[top], kind="stable")][: np.count_nonzero(score)]
            best_turn[top] = np.minimum(best_turn[top], np.arange(len(top)))
    return np.sort(np.lexsort((-expected.sum(axis=0), -best_score, best_turn))[:most])


def top_markers(profiles: pd.DataFrame, n: int) -> list[pd.Index]:
    """For each type, the genes in which it stands out most from all the others."""
    values = profiles.to_numpy()
    second, first = np.partition(values, -2, axis=0)[-2:]
    rival = np.where(values == first, second, first)
    lead = (values - rival) / (values + rival + values.mean())
    return [profiles.columns[np.argsort(-row, kind="stable")[:n]] for row in lead]
