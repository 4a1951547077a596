"""Array idioms that the analyses share."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

# Above any offset that a plan can need, yet small enough that two of them can be added.
UNLIMITED = 2**61


def ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def spread(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Every value of the ranges ``[start, end)`` in turn, each after the number of its range.

    >>> spread(ints([5, 0]), ints([7, 1]))
    (array([0, 0, 1]), array([5, 6, 0]))
    """
    lengths = ends - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (starts - np.cumsum(lengths) + lengths)[owners]


def row_starts(sorted_rows: Ints, count: int) -> Ints:
    """Where each of ``count`` rows begins in a list sorted by row, and where the last one ends."""
    return np.searchsorted(sorted_rows, np.arange(count + 1))
