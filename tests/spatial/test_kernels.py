import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from unstir.spatial.data.genes import informative_genes
from unstir.spatial.data.graph import neighbour_graph
from unstir.spatial.data.spots import Spots
from unstir.spatial.fit.evidence import evidence_of
from unstir.spatial.fit.smoothing import edges_of, smooth


def test_evidence_is_generalised_least_squares():
    rng = np.random.default_rng(0)
    profiles, directions = rng.dirichlet(np.full(70, 5), 3), rng.normal(0, 0.05, (2, 70))
    shares, average = rng.dirichlet(np.ones(3), 4), np.array([0.5, 0.3, 0.2])
    counts = rng.poisson(400 * shares @ profiles).astype(float)
    found = evidence_of(counts, shares, profiles, directions, average, 1.5)
    for i, y in enumerate(counts):
        mean = y.sum() * (0.75 * shares[i] + 0.25 * average) @ profiles
        covariance = np.diag(1.5 * (mean + 0.05 * mean**2)) + y.sum() * directions.T @ directions
        weighted = np.linalg.solve(covariance, y.sum() * profiles.T).T
        np.testing.assert_allclose(found.precision[i], weighted @ profiles.T * y.sum(), rtol=1e-4)
        np.testing.assert_allclose(found.shift[i], weighted @ y, rtol=1e-4)


def graph_of(points, sections=None):
    return neighbour_graph(Spots(range(len(points)), points, sections))


ROW, COLUMN = np.divmod(np.arange(400), 20)
SQUARE = np.column_stack([COLUMN, ROW]).astype(float)
HEXAGONAL = np.column_stack([COLUMN + ROW % 2 / 2, ROW * 0.866])


@pytest.mark.parametrize(("points", "degree"), [(SQUARE, 8), (HEXAGONAL, 6), (HEXAGONAL * 1e-3, 6)])
def test_grids_get_their_natural_neighbours(points, degree):
    degrees = graph_of(points).sum(axis=1)
    assert np.median(degrees) == degrees.max() == degree


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize("first_column", [0, 80])
def test_visium_indices_get_six_neighbours_in_either_order(order, first_column):
    indices = np.column_stack([first_column + 2 * COLUMN + ROW % 2, ROW]).astype(float)
    assert (graph_of(indices[:, order]) != graph_of(HEXAGONAL)).nnz == 0


def test_gaps_and_sections_are_never_bridged():
    points = np.random.default_rng(1).random((200, 2))
    apart = graph_of(np.vstack([points, points + 5, [[2.5, 2.5]]]))
    assert apart[:200, 200:].nnz == apart[[400]].nnz == 0
    stacked = graph_of(np.vstack([points, points + 1e-3]), np.repeat(["a", "b"], 200))
    assert stacked[:200, 200:].nnz == 0
    assert stacked[:200, :200].sum(axis=1).mean() > 5
    assert graph_of(np.vstack([points, points])) is None


def test_smoothing_solves_the_laplacian_system():
    rng, graph = np.random.default_rng(2), graph_of(HEXAGONAL)
    mean, variance = (rng.random((2, 400, 3)) * [[[1]], [[0.02]]]).astype(np.float32)
    found, converged = smooth(edges_of(graph), mean, variance, 30.0)
    laplacian = sparse.csgraph.laplacian(graph / graph.sum(axis=1).mean())
    assert converged
    for k in range(3):
        precision = 1 / (variance[:, k] + 0.03**2)
        system = (sparse.diags_array(precision) + 60 * laplacian).tocsc()
        np.testing.assert_allclose(found[:, k], spsolve(system, precision * mean[:, k]), atol=1e-3)


def test_close_types_get_their_markers_despite_stronger_ones():
    expected = np.ones((3, 3000))
    expected[2, :1000] = 30
    expected[1, 1000:1010] = 1.5
    chosen = informative_genes(expected, np.zeros_like(expected), most=100)
    assert len(chosen) == 100
    assert set(range(1000, 1010)) <= set(chosen)
