"""The engines ``blocks`` and ``tolerant-blocks``: the search over buffers glued into rectangles.

A plan for the blocks is a plan for their buffers. Being far fewer, they often fit where the plain search
stalls.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

import numpy as np

from memplan.analysis import Ints, distinct
from memplan.solver._engine import Task, luby
from memplan.solver.engines._jit import NONE
from memplan.solver.engines._skyline import _glue_kernel as kernel
from memplan.solver.engines._skyline._gluing import glued
from memplan.solver.engines._skyline._search import (
    EXACT,
    NO_RESERVE,
    NODES_PER_NEW_SEARCHER,
    WITH_SLACK,
    Answer,
    Reserve,
    Searcher,
)
from memplan.solver.engines._space import AddressSpace, Heights

_NODES_PER_BLOCK = 150
_MOST_FULL_SEARCHES = 3
_LOOSENED_SHARE = 0.2
# A tolerant gluing chains blocks whose sizes differ by a share that is drawn from this range.
TOLERANCES = 0.01, 0.08
# With more blocks per unit than this, the plain search does as well.
_WORTHWHILE_SHARE = 0.9
# After this many gluings that do not fit, the time is better spent on other engines.
_MOST_REFUTED = 3
_MOST_REFUTED_WITH_TOLERANCE = 20
_SECONDS_PER_UNIT = 2e-6


def search_blocks(task: Task, is_tolerant: bool) -> Iterator[float]:
    """Search one random gluing after another, for as long as that is promising."""
    heights = Heights(task)
    random = task.random
    count = task.instance.units.count
    # What the gluing must do clearly better than.
    rival = len(Blocks(heights.space, random, False).whole) if is_tolerant else count
    tries_left = _MOST_REFUTED_WITH_TOLERANCE if is_tolerant else _MOST_REFUTED
    margin = 0.0

    def limit() -> int:
        if task.incumbent.just_fit:
            return heights.highest
        return min(heights.highest, heights.lowest + heights.on_grid(margin * heights.lowest))

    for attempt, patience in enumerate(luby()):
        tolerance = random.uniform(*TOLERANCES) if is_tolerant else 0.0
        blocks = Blocks(heights.space, random, attempt % 3 == 1, tolerance)
        if not tries_left or (not attempt and len(blocks.whole) > _WORTHWHILE_SHARE * rival):
            return
        # Blocks of unequal parts waste bytes, and so may need a little more room.
        margin = tolerance * random.random() ** 2 if is_tolerant else 0.0
        addresses = yield from blocks.pack(task, limit, patience * _NODES_PER_BLOCK * len(blocks.whole))
        if addresses is not None:
            heights.offer(addresses)
        tries_left -= blocks.refuted
        yield _SECONDS_PER_UNIT * count


class Blocks:
    """The units of a space, glued at random. ``whole`` numbers the blocks to search, in order of their units.

    A block whose number is below the count of units is that unit alone.
    """

    def __init__(
        self, space: AddressSpace, random: np.random.Generator, cautious: bool, tolerance: float = 0.0
    ) -> None:
        self._space = space
        self._count = space.instance.units.count
        self._blocks = glued(space.instance, random, cautious, tolerance)
        self.whole = self._find_whole()
        self.refuted = False

    def pack(
        self, task: Task, limit: Callable[[], int], nodes: int, reserve: Reserve = NO_RESERVE
    ) -> Generator[float, None, Ints | None]:
        """Addresses for the units below the limit, or None if about ``nodes`` decisions find none.

        Where the blocks cannot fit, they are ``refuted``, and some of those in the core are taken apart.
        Blocks know no listed conflicts, so those that break one are taken apart too.
        """
        nodes_left = _MOST_FULL_SEARCHES * nodes
        while nodes_left > 0:
            space = self.space()
            addresses = space.pins.copy()
            if (addresses != NONE).all():
                return self.unit_addresses(addresses)
            # The load of pins helps to prune, but a reserve is meant for the load that is still to be placed.
            searched = np.flatnonzero((addresses == NONE) | (reserve is NO_RESERVE))
            searcher = Searcher(space.around_pins(searched), WITH_SLACK if reserve.size else EXACT, task)
            answer = yield from searcher.decide(limit(), nodes, reserve)
            yield searcher.take_work()
            if answer is Answer.UNDECIDED:
                break
            if answer is Answer.FOUND:
                addresses[searched] = searcher.addresses
                addresses = self.unit_addresses(addresses)
                listed = self._space.instance.conflicts.listed
                if not len(clashing := listed.one[listed.broken_by(addresses)]):
                    return addresses
                self.take_apart(self._holders(clashing))
            else:
                self.refuted = True
                suspects = self.whole[searched[searcher.core]]
                suspects = task.random.permutation(suspects[suspects >= self._count])
                if not len(suspects):
                    break
                self.take_apart(suspects[: 1 + int(_LOOSENED_SHARE * len(suspects))])
            nodes_left -= searcher.nodes + NODES_PER_NEW_SEARCHER
        return None

    def space(self) -> AddressSpace:
        """The whole blocks as the units of a space with the same pools."""
        blocks = self._blocks[self.whole[self.whole >= self._count]]
        grown = self._space.instance.with_rectangles(
            blocks["unit"],
            blocks["first_section"],
            blocks["end_section"],
            blocks["size"],
            blocks["stride"],
            lengths=blocks["end"].astype(float) - blocks["start"],
        )
        return replace(self._space, instance=grown.part(self._blocks["unit"][self.whole]))

    def take_apart(self, numbers: Ints) -> None:
        """Undo the last gluing of each of these blocks. Each is whole, or a part of another of them."""
        states = self._blocks["state"]
        states[self._blocks["part"][numbers]] = states[self._blocks["other_part"][numbers]] = kernel.WHOLE
        states[numbers] = kernel.TAKEN_APART
        self.whole = self._find_whole()

    def unit_addresses(self, addresses: Ints) -> Ints:
        """The units' addresses, given those of the whole blocks."""
        self._blocks["address"][self.whole] = addresses
        kernel.pass_addresses_down(self._blocks, self._count)
        return np.array(self._blocks["address"][: self._count])

    def _holders(self, numbers: Ints) -> Ints:
        """Every block that these lie in, however deep."""
        holders = []
        while len(numbers):
            numbers = distinct(self._blocks["holder"][numbers[self._blocks["state"][numbers] == kernel.PART]])
            holders.append(numbers)
        return np.concatenate(holders)

    def _find_whole(self) -> Ints:
        whole: Ints = (self._blocks["state"] == kernel.WHOLE).nonzero()[0]
        return whole[np.argsort(self._blocks["unit"][whole])]
