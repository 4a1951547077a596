"""The steps of a climb: changes of priority that aim at the holes of the last dive."""

from functools import cached_property

import numpy as np

from memplan.analysis import UNLIMITED, Flags, Floats, Ints, distinct, ints, renumbering
from memplan.solver.engines._dive._diver import Diver

_FULLEST_SECTIONS = 10
_OTHER_SECTIONS = 4
# The share of moves that favour every unit which is live while the plan is high.
_BROAD_SHARE = 0.3


class Moves:
    """Changes of priority that might lower the diver's last plan to ``target``.

    A plan is too high because some section wasted more than its slack, in holes between its units. Most moves
    pick such a hole, and favour what could fill it or hold back what caused it.
    """

    def __init__(self, diver: Diver, target: int, random: np.random.Generator) -> None:
        self._diver = diver
        self._target = target
        self._random = random
        self._addresses = diver.addresses
        self._tops = diver.addresses + diver.space.extents
        self._overshoot = int(self._tops.max()) - target
        self._too_high = diver.sections_above(target).nonzero()[0]
        self._live_while_high = diver.meeting(diver.sections_above(target + self._overshoot // 2))

    def draw(self) -> Floats:
        """A change to add to the priorities."""
        random = self._random
        strength = 10 ** self._random.uniform(-1.3, 0.5)
        if random.random() < _BROAD_SHARE or not len(self._overfull):
            return self._live_while_high * random.random(len(self._tops)) * strength / 2
        moves = self._favour_section, self._favour_above_hole, self._hold_back_walls, self._shake_largest
        section = int(self._overfull[int(len(self._overfull) * random.random() ** 4)])
        return moves[random.integers(len(moves))](section, strength)

    def _favour_section(self, section: int, strength: float) -> Floats:
        return self._live_in(section) * self._random.random(len(self._tops)) * strength

    def _favour_above_hole(self, section: int, strength: float) -> Floats:
        _, bottom, _ = self._hole_in(section)
        return (self._live_in(section) & (self._addresses >= bottom)) * 2 * strength

    def _hold_back_walls(self, section: int, strength: float) -> Floats:
        """The unit over a hole rests on units beside the hole, which came too soon."""
        diver = self._diver
        unit, bottom, top = self._hole_in(section)
        beside = (
            (diver.firsts < diver.ends[unit]) & (diver.firsts[unit] < diver.ends) & ~self._live_in(section)
        )
        return np.where(beside & (self._addresses < top) & (self._tops > bottom), -3 * strength, 0)

    def _shake_largest(self, section: int, strength: float) -> Floats:
        """A few huge units can be in the wrong order by far more than small changes would mend."""
        diver, random, reach = self._diver, self._random, int(30 ** self._random.random())
        near = ((diver.firsts <= section + reach) & (diver.ends > section - reach)).nonzero()[0]
        weights = np.square(diver.space.extents[near] + 1.0)
        change = np.zeros(len(self._tops))
        change[random.choice(near, 3, p=weights / weights.sum())] = random.normal(0, 5, 3)
        return change

    def _live_in(self, section: int) -> Flags:
        return renumbering(self._column(section)[0], len(self._tops)) >= 0

    def _hole_in(self, section: int) -> tuple[int, int, int]:
        """A hole, drawn by its size: the unit over it, its bottom and its top."""
        owners, bottoms, holes = self._column(section)
        above = self._random.choice(len(holes), p=(holes + 1e-9) / (holes + 1e-9).sum())
        return int(owners[above]), int(bottoms[above] - holes[above]), int(bottoms[above])

    @cached_property
    def _overfull(self) -> Ints:
        """Some sections that are too high. The causes, which ran out of slack lowest down, come first."""
        diver = self._diver
        sections = self._too_high
        fullest = sections[np.argsort(-diver.loads[sections], kind="stable")[:_FULLEST_SECTIONS]]
        sampled = distinct(
            np.append(fullest, sections[self._random.permutation(len(sections))[:_OTHER_SECTIONS]])
        )
        return ints(sorted(sampled.tolist(), key=self._out_of_slack_at))

    def _out_of_slack_at(self, section: int) -> int:
        _, bottoms, holes = self._column(section)
        allowed = self._target - int(self._diver.loads[section]) + self._overshoot // 3
        return int(bottoms[holes.cumsum() > allowed].min(initial=UNLIMITED))

    def _column(self, section: int) -> tuple[Ints, Ints, Ints]:
        """A section's boxes from the bottom up: the unit of each, its bottom, and the hole beneath it."""
        boxes = self._diver.boxes
        live = ((boxes.first <= section) & (section < boxes.end)).nonzero()[0]
        live = live[np.argsort(self._addresses[boxes.owner[live]] + boxes.bottom[live], kind="stable")]
        addresses = self._addresses[boxes.owner[live]]
        bottoms = addresses + boxes.bottom[live]
        reached = np.maximum.accumulate(addresses + boxes.top[live])
        return boxes.owner[live], bottoms, np.maximum(0, bottoms - np.append(0, reached[:-1]))
