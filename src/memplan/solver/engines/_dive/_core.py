"""The core: the critical units less most of those that are live in every critical section.

In a training step, most critical units are such *spanning* units. They can take whatever addresses the others
leave free, in any order. A climb without them is many times faster, and is not led astray by their order.
Some stay in the core, to fill the room below pins, where large units do not fit.
"""

import numpy as np

from memplan.analysis import UNLIMITED, Flags, Floats, Ints
from memplan.solver.engines._dive._diver import Diver

# The least and the greatest share of the spanning bytes that a core keeps.
_KEPT_SHARES = 0.2, 0.6
# It keeps the largest units, which are the fewest. Noise on the logarithms of the sizes varies the choice.
_SIZE_NOISE = 0.3


def spanning_units(whole: Diver, sections: Ints) -> Flags:
    """Per unit: it is not pinned, and holds all its bytes from the first of these sections to the last."""
    boxes = whole.boxes
    is_solid = boxes.top - boxes.bottom == whole.space.extents[boxes.owner]
    spanning = np.zeros(len(whole.addresses), bool)
    spanning[boxes.owner[is_solid & (boxes.first <= sections[0]) & (boxes.end > sections[-1])]] = True
    return spanning & ~whole.space.instance.units.pinned


class CoreDiver(Diver):
    """Dives with a core drawn at random, and reports each plan as if the other spanning units were in it.

    So the height is the least that a whole plan can have, if the core's ``units`` are at ``true_addresses``.
    """

    def __init__(self, whole: Diver, critical: Flags, random: np.random.Generator, cancelled: Ints) -> None:
        sections = critical.nonzero()[0]
        extents = whole.space.extents
        spanning = spanning_units(whole, sections).nonzero()[0]
        spanning = spanning[np.argsort(-random.normal(np.log1p(extents[spanning]), _SIZE_NOISE))]
        stacked = extents[spanning].cumsum()
        left_out = spanning[stacked.searchsorted(random.uniform(*_KEPT_SHARES) * stacked[-1]) + 1 :]
        is_member = whole.meeting(critical) | whole.space.instance.units.pinned
        is_member[left_out] = False
        self.units = is_member.nonzero()[0]
        super().__init__(whole.space.part(self.units), cancelled)
        self.true_addresses = self.addresses
        self._left_out_bytes = int(extents[left_out].sum())
        boxes = whole.boxes
        boxes = boxes.where(
            is_member[boxes.owner] & (boxes.first <= sections[-1]) & (boxes.end > sections[0])
        )
        self._critical_boxes = boxes._replace(owner=self.units.searchsorted(boxes.owner))
        self._is_critical = np.isin(self.units, boxes.owner)

    def dive(self, priorities: Floats) -> int:
        """Each unit is lifted by the bytes left out, less those below it that the core leaves free."""
        if super().dive(priorities) == UNLIMITED:
            return UNLIMITED
        self.true_addresses = addresses = self.addresses
        boxes = self._critical_boxes
        bottoms = addresses[boxes.owner] + boxes.bottom
        order = np.argsort(bottoms)
        bottoms = bottoms[order]
        reached = np.maximum.accumulate((addresses[boxes.owner] + boxes.top)[order])
        free = np.maximum(0, bottoms - np.append(0, reached[:-1]))
        lifts = np.maximum(0, self._left_out_bytes - np.append(0, free.cumsum()))
        self.addresses = addresses + self._is_critical * lifts[bottoms.searchsorted(addresses, "right")]
        return int((self.addresses + self.space.extents).max())
