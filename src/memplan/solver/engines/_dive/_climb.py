"""The engine ``dive``: a climb through the dive's priorities, towards plans at the lower bound.

Few sections of a real problem are nearly full, and only their units are hard to place. So the climb dives
with those *critical* units alone, many times faster, and then fits all others around its best plans. A
section in which the others do not fit becomes critical too.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import cycle
from operator import itemgetter

import numpy as np

from memplan.analysis import UNLIMITED, Flags, Floats, Ints, ints, range_maxima, range_sums
from memplan.solver._engine import Task, luby
from memplan.solver.engines._dive._core import CoreDiver, spanning_units
from memplan.solver.engines._dive._diver import Diver
from memplan.solver.engines._dive._moves import Moves
from memplan.solver.engines._space import AddressSpace, Heights

_CLIMBED_STARTS = 3
# A start is left out if it ends this many times as far above the bound as the best one.
_WORST_START = 3
_DIVES_PER_CLIMB = 30
# A section is critical from the start if its load is within this share of the bound.
_CRITICAL_SLACK = 0.03
# With more critical units than this, the climb might as well take all.
_MOST_CRITICAL_SHARE = 0.6
# Only a dive that brings the excess below this share of the least renews a climb's patience.
_CLEAR_GAIN = 0.99
_SECONDS_PER_SET_UP = 1e-6

# With fewer spanning units, a core is hardly quicker to dive with.
_LEAST_SPANNING = 50
_DIVES_PER_CORE_CLIMB = 80
# Cores get this many times the work of the other climb. That fades with each one whose promise fails.
_CORE_WORK_RATIO = 2.0
_FADING = 0.75
_SECONDS_PER_CORE_DIVE = 3e-4
_BY_PEAK_AND_AREA = 1


def keep_diving(task: Task) -> Iterator[float]:
    """Dive under each priority, and then climb from the best few in turn."""
    climber = _Climber(task)
    starts = yield from climber.best_starts()
    for start, patience in zip(cycle(starts), luby(), strict=False):
        if not climber.may_improve:
            return
        task.restarts += 1
        before = task.work
        priorities = start.copy()
        while (yield from climber.climb(priorities, _DIVES_PER_CLIMB * patience)):
            pass
        yield from climber.climb_cores(task.work - before)


class _Climber:
    """Climbs in a space with ties, where each unit of the task lies ``shifts`` into the unit ``numbers``."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._heights = Heights(task)
        space, self._numbers, self._shifts = with_needed_ties(self._heights.space, self._heights.lowest)
        self.whole = Diver(space, task.budget.cancelled)
        self._critical_sections = self.whole.loads >= (1 - _CRITICAL_SLACK) * self.whole.loads.max()
        self._core_sections = self._critical_sections.copy()
        self._set_up_work = _SECONDS_PER_SET_UP * len(task.instance.units.members.unit)
        self._core_patience = luby()
        self._core_work_ratio = _CORE_WORK_RATIO
        self._core_credit = 0.0
        self._divers: tuple[Ints, Diver, Diver | None] | None = None

    @property
    def may_improve(self) -> bool:
        """The load of solid boxes leaves room for a better plan."""
        return bool(self.whole.loads.max() <= self._heights.highest)

    def best_starts(self) -> Generator[float, None, list[Floats]]:
        """Offer a dive under each priority, and return the few under which the critical units end lowest."""
        dives = []
        tried = []
        for priorities in self.whole.priorities():
            dives.append((self.offer(self.whole, priorities), priorities))
            yield self.whole.take_work()
        units, diver, filler = yield from self._current_divers()
        for whole_height, priorities in dives:
            if (height := diver.dive(priorities[units]) if filler else whole_height) < UNLIMITED:
                tried.append((max(0, height - self._heights.lowest), priorities))
            yield diver.take_work()
        tried.sort(key=itemgetter(0))
        return [each for over, each in tried[:_CLIMBED_STARTS] if over <= _WORST_START * tried[0][0]]

    def offer(self, diver: Diver, priorities: Floats) -> int:
        """Dive with all units, and offer the plan if it is the best so far. Returns its height."""
        height = diver.dive(priorities)
        self._offer_last(diver, height)
        return height

    def climb(self, priorities: Floats, patience: int) -> Generator[float, None, bool]:
        """Climb with the critical units, changing ``priorities`` in place.

        Returns True if it stopped early, as more sections have become critical.
        """
        units, diver, filler = yield from self._current_divers()
        for height, kept in self._dives(diver, priorities[units], patience):
            priorities[units] = kept
            yield diver.take_work()
            if not filler:
                self._offer_last(diver, height)
            elif self._is_worth_filling(height) and not (
                yield from self._fill(filler, diver, priorities, height)
            ):
                return True
        return False

    def climb_cores(self, earned: float) -> Iterator[float]:
        """Climb with cores for a multiple of the ``earned`` work, if most critical units are spanning."""
        task = self._task
        whole = self.whole
        spanning = spanning_units(whole, self._core_sections.nonzero()[0])
        if spanning.sum() < max(_LEAST_SPANNING, whole.meeting(self._core_sections).sum() / 2):
            return
        self._core_credit += self._core_work_ratio * earned
        starts = list(whole.priorities())
        while self._core_credit > 0 and self.may_improve:
            before = task.work
            task.restarts += 1
            core = CoreDiver(whole, self._core_sections, task.random, task.budget.cancelled)
            start = starts[task.random.integers(len(starts))][core.units]
            least = UNLIMITED
            for height, _ in self._dives(core, start, _DIVES_PER_CORE_CLIMB * next(self._core_patience)):
                if height < least:
                    least = height
                    addresses = core.true_addresses
                yield core.take_work() + _SECONDS_PER_CORE_DIVE
            if self._is_worth_filling(least):
                filler = Diver(whole.space, task.budget.cancelled, fixed=core.units)
                filler.fix(addresses)
                highest = self._heights.highest
                is_better = self.offer(filler, starts[_BY_PEAK_AND_AREA]) <= highest
                self._core_work_ratio = _CORE_WORK_RATIO if is_better else _FADING * self._core_work_ratio
                yield filler.take_work() + self._set_up_work
            self._core_credit -= task.work - before

    def _dives(self, diver: Diver, priorities: Floats, patience: int) -> Iterator[tuple[int, Floats]]:
        """Dive under changed priorities, and keep each change unless more then sticks out above the bound.

        Yields each dive's height and the priorities kept, until ``patience`` dives in a row gain nothing.
        """
        least = np.inf
        stalled = 0
        trial = priorities
        moves = None
        while stalled < patience:
            height = diver.dive(trial)
            target = self._heights.lowest
            excess = diver.excess(target)
            stalled += 1
            if height < UNLIMITED and excess <= least:
                stalled = 0 if excess < _CLEAR_GAIN * least else stalled
                least = excess
                priorities = trial
                moves = Moves(diver, target, self._task.random)
            yield height, priorities
            if not (moves and least):
                return
            trial = priorities + moves.draw()

    def _offer_last(self, diver: Diver, height: int) -> None:
        self._task.nodes += len(diver.addresses)
        if height <= self._heights.highest:
            self._heights.offer(diver.addresses[self._numbers] + self._shifts)

    def _is_worth_filling(self, height: int) -> bool:
        """Filling takes as long as many dives, so it waits for a plan that closes some of the gap."""
        lowest = self._heights.lowest
        highest = self._heights.highest
        return height <= min(highest, lowest + 0.95 * (highest - lowest))

    def _fill(
        self, filler: Diver, diver: Diver, priorities: Floats, height: int
    ) -> Generator[float, None, bool]:
        """Fit the other units around the critical ones. Where they stick out, sections become critical."""
        filler.fix(diver.addresses)
        filled = self.offer(filler, priorities)
        height = max(height, self._heights.lowest)
        yield filler.take_work()
        if filled > height:
            too_high = filler.sections_above(height, ~self._critical_units()).nonzero()[0]
            # A long unit sticks out over many sections, but it is the fullest that push it up.
            fullest = too_high[
                np.argsort(-self.whole.loads[too_high])[: self._critical_sections.sum() // 2 + 20]
            ]
            self._critical_sections[fullest if filled < UNLIMITED and len(fullest) else slice(None)] = True
            self._divers = None
        return filled <= height

    def _critical_units(self) -> Flags:
        return self.whole.meeting(self._critical_sections) | self.whole.space.instance.units.pinned

    def _current_divers(self) -> Generator[float, None, tuple[Ints, Diver, Diver | None]]:
        if not self._divers:
            self._divers = self._critical_divers()
            yield self._set_up_work
        return self._divers

    def _critical_divers(self) -> tuple[Ints, Diver, Diver | None]:
        """The critical units, a diver for them, and one that fits any others around them."""
        space = self.whole.space
        units = self._critical_units().nonzero()[0]
        cancelled = self._task.budget.cancelled
        if not 0 < len(units) <= _MOST_CRITICAL_SHARE * len(space.extents):
            return np.arange(len(space.extents)), self.whole, None
        return units, Diver(space.part(units), cancelled), Diver(space, cancelled, fixed=units)


def with_needed_ties(space: AddressSpace, height: int) -> tuple[AddressSpace, Ints, Ints]:
    """The space in which the pairs that must use their clearance, to fit in ``height``, are one unit each.

    The dive takes boxes as solid, so this is how it uses a clearance. See :meth:`Instance.with_ties`.
    """
    instance, units = space.instance, space.instance.units
    lower, upper, room = instance.member_conflicts.clearances
    firsts, ends = instance.member_conflicts.hulls
    if not len(room) or len(space.pools) > 1:
        return space, np.arange(units.count), np.zeros(units.count, np.int64)
    first = np.maximum(firsts[lower], firsts[upper])
    end = np.minimum(ends[lower], ends[upper])
    savings = np.maximum(0, units.members.size[lower] - np.maximum(0, room)) * (first < end)
    held = instance.held
    sections = len(instance.conflicts.steps)
    loads = range_sums(held.first, held.end, held.top - held.bottom, sections) + range_sums(
        first, end, savings, sections
    )
    needed = (range_maxima(loads, first, end) > height).nonzero()[0]
    taken = units.pinned.copy()
    ties = []
    for row in needed[np.argsort(-savings[needed], kind="stable")].tolist():
        pair = units.members.unit[[lower[row], upper[row]]]
        wanted = savings[row] and not taken[pair].any() and loads[first[row] : end[row]].max() > height
        if wanted and (distance := _least_distance(space, *pair.tolist())) is not None:
            ties.append((*pair, distance))
            taken[pair] = True
            loads[first[row] : end[row]] -= savings[row]
    tied, numbers, shifts = instance.with_ties(*np.array(ties, np.int64).reshape(-1, 3).T)
    return replace(space, instance=tied), numbers, shifts


def _least_distance(space: AddressSpace, lower: int, upper: int) -> int | None:
    """How far above one unit another can start, if that is inside it and both can then be aligned."""
    (first, _, stride), (upper_first, _, upper_stride) = space.domains[[lower, upper], 0].tolist()
    pairs = space.instance.conflicts.around(ints([lower]))
    distance = int(pairs.above[pairs.other == upper].max(initial=0))
    distance += (upper_first - first - distance) % min(stride, upper_stride)
    aligned = max(stride, upper_stride) % min(stride, upper_stride) == 0
    return distance if aligned and lower != upper and distance < space.extents[lower] else None
