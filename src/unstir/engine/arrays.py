"""Array types, and memory laid out for vector instructions."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-D numpy array or any scipy sparse matrix

LANES = 64  # padded rows are a multiple of this long, so that vector loops have no remainder
_CACHE_LINE = 64


def padded(length: int, lanes: int = LANES) -> int:
    return -(-length // lanes) * lanes


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line; unaligned vector loads cost twice as much."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def kernel_ready(values: Any, dtype: DTypeLike) -> Array:
    """The one layout that kernels see, as numba compiles again for each other layout."""
    return np.require(values, dtype, ["C", "W", "E"])


def dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
