"""False discoveries, coverage and power of `compare`, beside edgeR and limma where R has them.

python benchmarks/compare_power.py [--studies 300] [--seed 0] [KIND...]

Each study has two groups. The false discovery rate is the mean share of false findings at q < 0.05;
"null" is the share of studies without any change that have a finding.
"""

import argparse
import logging
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.compare.design import design_of
from unstir.compare.measures import measures_of
from unstir.compare.testing import tested
from unstir.io.samples import Samples
from unstir.results import BySample

PEERS = r"""
suppressMessages({library(limma); library(edgeR)})
for (file in list.files(commandArgs(TRUE)[1], "[0-9].csv$", full.names = TRUE)) {
  y <- as.matrix(read.csv(file, header = FALSE)); kind <- commandArgs(TRUE)[2]
  design <- model.matrix(~ rep(0:1, each = ncol(y) / 2)); weights <- NULL
  if (kind == "markers") {  # as diffcyt: weighted by the number of cells
    weights <- y[-seq_len(nrow(y) / 2), ]; y <- y[seq_len(nrow(y) / 2), ]
  }
  if (kind == "counts") {
    seen <- rowSums(y) > 0; p <- rep(NA, nrow(y))
    fit <- glmQLFit(estimateDisp(DGEList(y[seen, ]), design, trend.method = "none",
                                 min.row.sum = 1), design,
                    abundance.trend = FALSE)
    p[seen] <- glmQLFTest(fit, 2)$table$PValue
  } else {
    p <- eBayes(lmFit(y, design, weights = weights), trend = kind == "areas")$p.value[, 2]
  }
  write(p.adjust(p, "BH"), paste0(file, ".q"), 1)
}
"""


def composition(rng, is_treated, n_parts, has_change, spread):
    """A quarter of the parts trade their mass, so that the others' shares truly stay."""
    mean = rng.lognormal(0, 1.3, n_parts)
    fold = np.ones(n_parts)
    if has_change:
        moved = rng.choice(n_parts, max(n_parts // 4, 2), replace=False)
        fold[moved] = np.resize([2.0, 0.5], len(moved))
        fold[moved] *= mean[moved].sum() / (mean * fold)[moved].sum()
    spreads = spread * rng.lognormal(0, 0.3, n_parts)
    noise = np.exp(rng.normal(size=(len(is_treated), n_parts)) * spreads)
    amounts = mean * fold ** is_treated[:, None] * noise
    before, after = mean / mean.sum(), mean * fold / mean.sum()
    effect = np.log2(after / (1 - after) * (1 - before) / before)
    return amounts / amounts.sum(axis=1, keepdims=True), np.where(fold == 1, 0, effect)


def counts(rng, is_treated, has_change):
    """Twenty populations, in files of 1,000 to 30,000 events."""
    shares, effect = composition(rng, is_treated, 20, has_change, 0.3)
    events = rng.multinomial(np.exp(rng.uniform(6.9, 10.3, len(shares))).astype(int), shares)
    return BySample(pd.DataFrame(events), "count"), effect, events.T


def shares(rng, is_treated, has_change):
    """Ten cell types, on slides of 300 to 3,000 spots of five cells. The peer is propeller's."""
    true, effect = composition(rng, is_treated, 10, has_change, 0.3)
    spots = np.exp(rng.uniform(5.7, 8, len(true))).astype(int)
    cells = rng.multinomial(5 * spots, true)
    found = (cells + 0.5) / (cells + 0.5).sum(axis=1, keepdims=True)
    amounts = BySample(pd.DataFrame(cells / (5 * spots[:, None])), "share", pd.Series(spots))
    return amounts, effect, np.log(found / (1 - found)).T


def markers(rng, is_treated, has_change):
    """Medians of 10 markers in 10 populations of a few to thousands of events."""
    true, _ = composition(rng, is_treated, 10, False, 0.5)
    events = rng.multinomial(np.exp(rng.uniform(6, 9, len(true))).astype(int), true)
    effect = 0.4 * (rng.random(100) < 0.1 * has_change) * rng.choice([-1, 1], 100)
    n = np.repeat(events, 10, axis=1)
    between, within = (x * rng.lognormal(0, 0.3, 100) for x in (0.12, 0.8))
    error = np.sqrt(between**2 + within**2 / np.maximum(n, 1)) * rng.normal(size=n.shape)
    medians = np.where(n >= 3, 2 + is_treated[:, None] * effect + error, np.nan)
    rows = pd.MultiIndex.from_product([range(len(n)), range(10)])
    features = pd.DataFrame(medians.reshape(-1, 10), rows)
    return (
        BySample(pd.DataFrame(events), "count", None, features),
        effect,
        np.hstack([medians, n]).T,
    )


def areas(rng, is_treated, has_change):
    """200 compounds; some are near the noise, and some come and go. The peer's are by median."""
    effect = (rng.random(200) < 0.1 * has_change) * rng.choice([-1.0, 1.0], 200)
    scatter = 0.25 * rng.lognormal(0, 0.3, 200) * rng.normal(size=(len(is_treated), 200))
    true = rng.lognormal(11, 1.5, 200) * 2 ** (is_treated[:, None] * effect) * np.exp(scatter)
    true[:, :10] *= rng.random((len(true), 10)) < 0.6
    true *= rng.lognormal(0, 0.3, (len(true), 1))
    found = np.maximum(true + 1500 * rng.normal(size=true.shape), 0)
    logs = np.log2(np.where(found > 0, found, np.where(found > 0, found, 1e12).min(axis=0) / 5))
    logs -= np.median(logs - logs.mean(axis=0), axis=1, keepdims=True)
    return BySample(pd.DataFrame(found), "signal"), effect, logs.T


def weights(rng, is_treated, has_change):
    """Eight components of an NMF."""
    effect = (np.arange(8) < 2 * has_change) * rng.choice([-1.0, 1.0], 8)
    scatter = 0.3 * rng.lognormal(0, 0.3, 8) * rng.normal(size=(len(is_treated), 8))
    found = rng.lognormal(0, 1, 8) * 2 ** (is_treated[:, None] * effect) * np.exp(scatter)
    return BySample(pd.DataFrame(found), "amount"), effect, np.log2(found).T


def peer_q(kind, inputs):
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{i}.csv") for i in range(len(inputs))]
        for file, values in zip(files, inputs, strict=True):
            np.savetxt(file, values, delimiter=",")
        script = Path(folder, "peers.R")
        script.write_text(PEERS)
        subprocess.run(["Rscript", script, folder, kind], check=True)
        return np.array([np.genfromtxt(f"{file}.q") for file in files])


def rates(q, effects):
    found, is_changed = q < 0.05, effects != 0
    has_change = is_changed.any(axis=1)
    false = (found & ~is_changed).sum(axis=1) / np.maximum(found.sum(axis=1), 1)
    power = found[is_changed].mean()
    return (
        f"FDR {false[has_change].mean():.3f} null {false[~has_change].mean():.2f} power {power:.3f}"
    )


def run(kind, n, n_studies, rng):
    is_treated = np.repeat([0, 1], n)
    sheet = pd.DataFrame({"group": np.array(["a", "b"])[is_treated]})
    design = design_of(Samples({}, sheet), "group", "a", None, [])
    studies = [KINDS[kind](rng, is_treated, i % 3 > 0) for i in range(n_studies)]
    tables = [tested(measures_of(amounts)[-1], design).table for amounts, _, _ in studies]
    effects = np.array([effect for _, effect, _ in studies])
    lower, upper, q = (
        np.array([table[name] for table in tables]) for name in ("lower", "upper", "q")
    )
    covered = ((lower <= effects) & (effects <= upper))[~np.isnan(q)].mean()
    theirs = peer_q(kind, [values for _, _, values in studies])
    peer = (
        ""
        if theirs is None
        else f" | {'edgeR' if kind == 'counts' else 'limma'} {rates(theirs, effects)}"
    )
    print(f"{kind:8}{n:3} a group: {rates(q, effects)} covers {covered:.3f}{peer}", flush=True)


KINDS = {kind.__name__: kind for kind in (counts, shares, markers, areas, weights)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for kind in args.kinds:
        for n in (3, 5, 10):
            run(kind, n, args.studies, np.random.default_rng([args.seed, n]))
