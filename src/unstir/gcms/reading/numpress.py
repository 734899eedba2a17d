"""Decode the three MS-Numpress encodings (Teleman et al. 2014)."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel


def decode_linear(content: bytes) -> Array:
    """A scale, two values, and then each value's departure from the line through the last two."""
    starts = np.frombuffer(content[8:16], "<u4").astype(np.int64)
    steps = np.cumsum(np.r_[np.diff(starts), _integers(content[16:]).astype(np.int32)])
    return np.asarray(np.cumsum(np.r_[starts[:1], steps]) / _scale(content))


def decode_integers(content: bytes) -> Array:
    return _integers(content).astype(float)


def decode_logarithms(content: bytes) -> Array:
    return np.asarray(np.expm1(np.frombuffer(content[8:], "<u2") / _scale(content)))


def _scale(content: bytes) -> float:
    return float(np.frombuffer(content[:8], ">f8")[0])


def _integers(content: bytes) -> Array:
    octets = np.frombuffer(content, np.uint8).astype(np.int64)
    halves = np.column_stack([octets >> 4, octets & 15]).ravel()
    values = np.empty(len(halves), np.int64)
    count, end = _read_halves(halves, values)
    if halves[end:].tolist() not in ([], [0]):  # a last half byte of 0 is padding
        raise ValueError("Numpress data end within a number")
    return values[:count]


@kernel
def _read_halves(halves: Array, values: Array) -> tuple[int, int]:
    """A number's first half byte counts its leading 0s or, from 9 up, its leading Fs."""
    count = at = 0
    while at < len(halves):
        head = halves[at]
        n_given = 8 - head if head <= 8 else 16 - head
        if at + n_given >= len(halves):
            break
        value = 0 if head <= 8 else (1 << 32) - (1 << 4 * n_given)
        for k in range(n_given):
            value += halves[at + 1 + k] << 4 * k
        values[count] = value
        count, at = count + 1, at + 1 + n_given
    return count, at
