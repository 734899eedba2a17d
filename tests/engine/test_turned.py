import numpy as np
import pytest
from scipy import sparse

from unstir import BestRankNMF, use_threads
from unstir.engine.matrices.passes import stored_rows
from unstir.engine.matrices.turned import turned


@pytest.mark.parametrize("shape", [(1, 5), (40, 7), (140_000, 6)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_it_holds_the_transpose_in_less_memory(shape, dtype):
    rng = np.random.default_rng(0)
    values = (rng.integers(1, 200, shape) * (rng.random(shape) < 0.3)).astype(dtype)
    values[:, 3], values[-1, -1] = 0, 9
    packed, plain = turned(sparse.csr_array(values)), sparse.csr_array(values.T)
    for rows in (slice(None), slice(3, 4), np.array([4, 0, 3, 4])):
        np.testing.assert_array_equal(packed[rows].toarray(), values.T[rows])
    for ours, theirs in zip(
        *(stored_rows(x, slice(2, 5), float) for x in (packed, plain)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    assert 2 * packed.offsets.nbytes == plain.indices.nbytes


@pytest.mark.parametrize("shape", [(300, 80), (60, 400)])
@pytest.mark.parametrize(
    "options", [{}, {"family": "gaussian"}, {"link": "sqrt", "n_components": 2}]
)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_an_nmf_is_the_same_with_it(monkeypatch, shape, options, has_gaps):
    rng = np.random.default_rng(0)
    weights = rng.gamma(0.3, 1, (shape[0], 2))
    counts = rng.poisson(weights @ rng.gamma(0.3, 1, (2, shape[1]))).astype(float)
    counts[3, 4] = np.nan if has_gaps else 1
    counts = sparse.csr_array(counts)

    def fits():
        return [
            BestRankNMF(**options).fit(counts, W=start).components_ for start in (None, weights)
        ]

    monkeypatch.setattr("unstir.models.nmf.rank.residuals._MOST_KEPT", 0)
    with use_threads(1):
        plain = fits()
    monkeypatch.setattr("unstir.models.nmf.data.weighted_rows._MOST_PLAIN", 0)
    monkeypatch.setattr("unstir.engine.matrices.turned._BAND", 50)
    for packed, expected in zip(fits(), plain, strict=True):
        np.testing.assert_array_equal(packed, expected)
