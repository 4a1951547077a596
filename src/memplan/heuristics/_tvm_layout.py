"""The layout that TVM's hill climb gives an order. Compiled, since a climb asks for 500 of them."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from memplan.heuristics._tvm import UNPLACED, BufferInfos, Ints

# A pass over the neighbours is some twenty times cheaper than sorting them.
_PASSES_BEFORE_SORTING = 8


class _Lists(NamedTuple):
    """List ``i`` is ``entries[firsts[i] : firsts[i + 1]]``."""

    firsts: Ints
    entries: NDArray[np.int32]


class _Buffers(NamedTuple):
    sizes: Ints
    alignments: Ints
    conflicts: _Lists
    candidates: _Lists


class OrderLayout:
    """Pools and offsets for the latest order. The part before the first change of order is kept."""

    def __init__(self, infos: BufferInfos) -> None:
        count = len(infos.sizes)
        conflicts = _lists([infos.conflicts(i).astype(np.int32) for i in range(count)])
        candidates = _lists([np.array(pools, np.int32) for pools in infos.candidates])
        self._buffers = _Buffers(infos.sizes, infos.alignments, conflicts, candidates)
        self._hints = np.array(infos.hints, np.int64)
        self._order = np.full(count, -1, np.int64)
        self.pools = np.full(count, UNPLACED, np.int64)
        self.offsets, self._padded_ends = np.zeros((2, count), np.int64)

    def update(self, order: Ints) -> None:
        if len(changed := (order != self._order).nonzero()[0]):
            self._order = order.copy()
            rest = order[changed[0] :]
            self.pools[rest] = UNPLACED
            _place(rest, self._buffers, self._hints, self.pools, self.offsets, self._padded_ends)

    def count_earlier(self, owners: Ints, positions: Ints) -> Ints:
        """For each position, how often its buffer is listed by one of ``owners`` that comes later."""
        counts = np.zeros_like(positions)
        _count_earlier(owners, self._buffers.conflicts, positions, counts)
        return counts


def _lists(rows: list[NDArray[np.int32]]) -> _Lists:
    return _Lists(np.cumsum([0, *map(len, rows)]), np.concatenate(rows))


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _count_earlier(owners: Ints, conflicts: _Lists, positions: Ints, counts: Ints) -> None:
    for owner in owners:
        for other in conflicts.entries[conflicts.firsts[owner] : conflicts.firsts[owner + 1]]:
            counts[positions[other]] += positions[other] < positions[owner]


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _place(order: Ints, buffers: _Buffers, hints: Ints, pools: Ints, offsets: Ints, ends: Ints) -> None:
    conflicts, candidates = buffers.conflicts, buffers.candidates
    pending = np.empty(np.diff(conflicts.firsts).max() + 1, np.int32)
    for i in order:
        size = buffers.sizes[i]
        listed = conflicts.entries[conflicts.firsts[i] : conflicts.firsts[i + 1]]
        for pool in candidates.entries[candidates.firsts[i] : candidates.firsts[i + 1]]:
            count = 0
            for other in listed:
                pending[count] = other
                count += pools[other] == pool
            offset, highest, passes = _first_fit(pending, count, size, offsets, ends)
            if passes > _PASSES_BEFORE_SORTING:
                # Most offsets stay in order from round to round, so a sorted list needs few passes.
                listed[:] = listed[np.argsort(offsets[listed], kind="mergesort")]
            # The original closes a pool for any neighbour that is too high, even if a lower hole would do.
            if highest <= hints[pool] - size:
                pools[i], offsets[i] = pool, offset
                ends[i] = offset + size + -(offset + size) % buffers.alignments[i]
                break


@njit(cache=True, nogil=True, inline="always")  # type: ignore[untyped-decorator]
def _first_fit(
    pending: NDArray[np.int32], count: int, size: int, offsets: Ints, ends: Ints
) -> tuple[int, int, int]:
    """The lowest offset clear of the neighbours, in any order; their highest end; the passes."""
    offset, highest, passes, before = 0, 0, 0, -1
    while count and offset != before:
        before, kept = offset, 0
        for other in pending[:count]:
            highest = max(highest, ends[other])
            above = offsets[other] >= offset + size
            offset = offset if above else max(offset, ends[other])
            pending[kept] = other
            kept += above
        count = kept
        passes += 1
    return offset, highest, passes
