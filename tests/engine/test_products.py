import numpy as np
import pytest
from scipy import optimize, sparse

from unstir.engine.matrices.products import leading_directions, least_squares_step, times


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_product_is_numpys(form):
    rng = np.random.default_rng(0)
    matrix, thin = rng.poisson(0.5, (3000, 900)).astype(float), rng.random((900, 40))
    np.testing.assert_allclose(times(form(matrix), thin), matrix @ thin)


def test_relaxing_reaches_nonnegative_least_squares_and_skips_held_rows():
    rng = np.random.default_rng(1)
    parts, data, factor = rng.normal(size=(5, 30)), rng.normal(size=(300, 30)), np.ones((5, 300))
    factor, explained = least_squares_step(data, parts, parts @ parts.T, factor, 1, 200)
    expected = [[1, *optimize.nnls(parts[1:].T, row - parts[0])[0]] for row in data]
    np.testing.assert_allclose(factor.T, expected, atol=1e-9)
    np.testing.assert_allclose(explained, (data**2 - (data - factor.T @ parts) ** 2).sum(axis=1))


@pytest.mark.parametrize("size", [20, 300])
def test_leading_directions_are_those_of_the_svd(size):
    rng = np.random.default_rng(2)
    matrix = rng.normal(size=(15, size)) * 0.7 ** np.arange(15)[:, None]
    values, vectors = leading_directions(lambda stack: matrix.T @ (matrix @ stack), size, 4, rng)
    _, singular, right = np.linalg.svd(matrix)
    np.testing.assert_allclose(values[0], singular[:4] ** 2)
    np.testing.assert_allclose(np.abs(right[:4] @ vectors[0]), np.eye(4), atol=1e-6)
