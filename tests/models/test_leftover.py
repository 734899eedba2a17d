import numpy as np
import pytest
from scipy import sparse

from unstir import BestRankNMF
from unstir.engine.likelihood.families import Poisson
from unstir.models.nmf.data.factors import Factors, unit_rows
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.data.weighted_rows import Rows
from unstir.models.nmf.rank.leftover import leftover
from unstir.models.nmf.rank.residuals import Residuals, ThinResiduals


def thin_counts(shape, rank, level, seed=0):
    rng = np.random.default_rng(seed)
    mean = rng.gamma(0.3, 1, (shape[0], rank)) @ rng.gamma(0.3, 1, (rank, shape[1]))
    return sparse.csr_array(rng.poisson(level * mean / mean.mean()).astype(float))


def at_rank_one(X):
    observed = Observed(Rows(X), rescale=True, drop_empty=True)
    return observed, Factors(observed.row_level[:, None], observed.column_level[None])


def test_residuals_that_skip_the_zeros_are_the_plain_ones_at_rank_one():
    observed, level = at_rank_one(thin_counts((300, 200), 3, 0.05))
    thin, plain = (kind(observed, Poisson(), level) for kind in (ThinResiduals, Residuals))
    np.testing.assert_allclose(thin[0] @ np.eye(observed.shape[1]), plain[0], atol=1e-4)
    _, flipped, total = thin.with_flipped(0, np.ones(thin.most_entries, np.float32))
    assert [total, ((flipped @ np.eye(observed.shape[1])) ** 2).sum()] == pytest.approx(
        [(plain[0] ** 2).sum()] * 2, rel=1e-4
    )


@pytest.mark.parametrize("shape", [(700, 600), (300, 100), (60, 900)])
def test_the_leading_directions_are_those_of_the_svd(shape):
    observed, level = at_rank_one(thin_counts(shape, 4, 5).toarray())
    rest = leftover(observed, Poisson(), level, 3, np.random.default_rng(0))
    residuals = Residuals(observed, Poisson(), level)
    _, values, right = np.linalg.svd(residuals.of_rows(slice(None)), full_matrices=False)
    np.testing.assert_allclose(rest.energies, values[:3] ** 2, rtol=1e-3)
    found = unit_rows(rest.right.T * residuals.across)
    np.testing.assert_allclose(np.abs(right[:3] @ found.T), np.eye(3), atol=0.02)


@pytest.mark.parametrize(
    ("shape", "rank"), [((3300, 3000), 5), ((1500, 7000), 3), ((4000, 2500), 1)]
)
def test_the_rank_of_a_large_thin_matrix_is_found(shape, rank):
    assert BestRankNMF().fit(thin_counts(shape, rank, 0.03)).n_components_ == rank
