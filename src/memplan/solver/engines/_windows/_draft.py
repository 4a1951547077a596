"""The draft: a plan in the making, which workers mend one window at a time."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memplan.analysis import UNLIMITED, Ints, distinct, ints, range_sums, renumbering, spread
from memplan.solver.engines._jit import NONE
from memplan.solver.engines._space import AddressSpace
from memplan.solver.engines._windows._methods import Window

_RANKS_PER_GROUP = 256
_AREA_SCALE = 2**16
# A settled unit stays where it is if it lives this many times as long as the window.
_MOST_WINDOWS_PER_LIFE = 4


class Span(NamedTuple):
    """A window frees the ranks ``[start, stop)``, and ignores the units from there up to ``ignored_until``.

    The ranks of ``joints`` are put at their ``joint_addresses`` first.
    """

    start: int
    stop: int
    ignored_until: int
    joints: Ints = ints(())
    joint_addresses: Ints = ints(())


class Draft:
    """The ``settled`` units form a plan. The others wait, and remember where they were.

    Units are numbered here by *rank*, which is the order of their starts. The ``fixed`` ones are pinned.
    Opening and closing a window take time in proportion to the window, and may be done from any thread.
    """

    def __init__(self, space: AddressSpace) -> None:
        self.space = replace(space, instance=replace(space.instance, may_use_graph=False))
        instance = space.instance
        firsts, ends = instance.conflicts.hulls
        self.units = np.lexsort((ends, firsts))
        self.count = len(self.units)
        self.firsts = firsts[self.units]
        self.ends = ends[self.units]
        self.extents = space.extents[self.units]
        self.ranks = renumbering(self.units, self.count)
        self._group_ends = np.maximum.reduceat(self.ends, np.arange(0, self.count, _RANKS_PER_GROUP))
        self.live = range_sums(firsts, ends, 1, len(instance.conflicts.steps) + 1)
        self.peak = int(self.loads(np.arange(self.count)).max())
        self.addresses = space.pins[self.units]
        self.fixed = self.addresses != NONE
        self.settled = self.fixed.copy()
        self.left_out = np.zeros(self.count, bool)
        self.beginnings = 0
        self.lock = threading.RLock()

    def begin(self, addresses: Ints | None, limit: int) -> None:
        """Take over a plan, if there is one. Its units that end above ``limit`` must be placed anew."""
        with self.lock:
            self.beginnings += 1
            if addresses is not None:
                self.settled = self.fixed | (addresses[self.units] < UNLIMITED)
                self.addresses = np.where(self.settled & ~self.fixed, addresses[self.units], self.addresses)
            self.settled &= self.fixed | (self.addresses + self.extents <= limit)

    def leave_out(self, ranks: int | Ints) -> None:
        """Go on without these units."""
        self.left_out[ranks] = self.settled[ranks] = True

    def readmit(self, ranks: int | Ints, settled: bool) -> None:
        """Take back units that were left out. They are only ``settled`` if nothing has moved since."""
        self.left_out[ranks] = False
        self.settled[ranks] = settled

    def plan(self) -> Ints:
        """The address of each unit of the space, or ``UNLIMITED`` if it has none."""
        return np.where(self.settled & ~self.left_out, self.addresses, UNLIMITED)[self.ranks]

    def loads(self, ranks: Ints) -> Ints:
        """The bytes that these units take in each section, if each counts as one solid rectangle."""
        return range_sums(self.firsts[ranks], self.ends[ranks], self.extents[ranks], len(self.live))

    @property
    def waiting(self) -> int:
        return self.count - int(np.count_nonzero(self.settled))

    def next_waiting(self, rank: int) -> int | None:
        """The first unit that is not settled, from ``rank`` on and then from the beginning."""
        for start in (rank % self.count, 0):
            found = start + int(self.settled[start:].argmin())
            if not self.settled[found]:
                return found
        return None

    @cached_property
    def crossing(self) -> Ints:
        """For each rank, how much is in the way there: the area of the earlier units that are still live."""
        following = np.arange(self.count) + 1
        ended_by = np.maximum(following, self.firsts.searchsorted(self.ends))
        areas = self.extents / max(1, self.peak) * (self.ends - self.firsts)
        return range_sums(following, ended_by, (_AREA_SCALE * areas).astype(np.int64), self.count)

    @cached_property
    def listed_reach(self) -> int:
        """How many ranks usually lie between the two sides of a listed conflict."""
        listed = self.space.instance.conflicts.listed
        return (
            int(np.median(abs(self.ranks[listed.one] - self.ranks[listed.other]))) if len(listed.one) else 0
        )

    def meeting(self, first: int, end: int) -> Ints:
        """The ranks of the units that live in one of the sections ``[first, end)``."""
        stop = int(self.firsts.searchsorted(end))
        starts = _RANKS_PER_GROUP * np.flatnonzero(self._group_ends[: -(-stop // _RANKS_PER_GROUP)] > first)
        ranks = spread(starts, np.minimum(starts + _RANKS_PER_GROUP, stop))[1]
        return ranks[(self.ends[ranks] > first) & ~self.left_out[ranks]]

    def open(self, span: Span, limit: int) -> tuple[Ints, Window]:
        """The window, and the rank of each of its units. It holds all neighbours of those that may move."""
        inside = np.arange(span.start, span.stop)
        longest = _MOST_WINDOWS_PER_LIFE * (1 + self.firsts[span.stop - 1] - self.firsts[span.start])
        joints = span.joints
        with self.lock:
            stays = self.settled[inside] & (self.ends[inside] - self.firsts[inside] > longest)
            free = np.setdiff1d(inside[~(stays | self.fixed[inside] | self.left_out[inside])], joints)
            moved = joints[~self.settled[joints] | (self.addresses[joints] != span.joint_addresses)]
            units = np.sort(self.units[self._with_neighbours(np.append(free, moved))])
            ranks = self.ranks[units]
            addresses = self.addresses[ranks]
            settled = self.settled[ranks]
        is_free = np.isin(ranks, free)
        is_joint = np.isin(ranks, joints)
        addresses[is_joint] = span.joint_addresses[joints.searchsorted(ranks[is_joint])]
        ignored = (span.stop <= ranks) & (ranks < span.ignored_until)
        ignored &= self.ends[ranks] - self.firsts[ranks] <= longest
        held = ~is_free & (is_joint | self.fixed[ranks] | (settled & ~ignored))
        space = self.space.part(units)
        rows = space.instance.conflicts.all_pairs(np.flatnonzero(is_free | np.isin(ranks, moved)))
        return ranks, Window(space, is_free, held, settled, addresses, rows, limit, max(0, limit - self.peak))

    def close(self, ranks: Ints, window: Window, addresses: Ints) -> None:
        """Settle the window's units at these addresses. Any other that is then in their way must wait."""
        rows = window.rows
        moved = window.free.copy()
        moved[rows.one] = True
        with self.lock:
            self.addresses[ranks[moved]] = addresses[moved]
            self.settled[ranks[moved]] = True
            in_the_way = rows.other[rows.broken_by(self.addresses[ranks])]
            self.settled[ranks[in_the_way]] = False

    def _with_neighbours(self, ranks: Ints) -> Ints:
        if not len(ranks):
            return ranks
        conflicts = self.space.instance.conflicts
        units = self.units[ranks]
        rows = spread(conflicts.listed_starts[units], conflicts.listed_starts[units + 1])[1]
        listed = self.ranks[conflicts.listed.other[rows]]
        in_time = self.meeting(self.firsts[ranks].min(), self.ends[ranks].max())
        return distinct(np.concatenate([ranks, in_time, listed[~self.left_out[listed]]]))
