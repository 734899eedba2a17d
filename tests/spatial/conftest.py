import pytest

from unstir.spatial import deconvolve, simulate


@pytest.fixture(scope="session")
def _simulated():
    return simulate(400, 150, 5, cells_per_type=40, seed=1)


@pytest.fixture
def slide(_simulated):
    return _simulated[0].copy()


@pytest.fixture
def reference(_simulated):
    return _simulated[1].copy()


@pytest.fixture(scope="session")
def clean(_simulated):
    """The result that every other form of the same input must give."""
    return deconvolve(_simulated[0].copy(), _simulated[1], "cell_type")
