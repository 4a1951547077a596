"""The dive as Python sees it: a plan for any number of units under any constraint, from their priorities."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from memplan.analysis import (
    UNLIMITED,
    Boxes,
    Flags,
    Floats,
    Ints,
    ints,
    merged,
    range_maxima,
    range_sums,
    renumbering,
    row_starts,
)
from memplan.solver._engine import Task
from memplan.solver.engines._dive import _kernel as kernel
from memplan.solver.engines._jit import NONE, Records
from memplan.solver.engines._space import AddressSpace, Heights

_SECONDS_PER_TURN = 3e-7
_SECONDS_PER_DIVE = 3e-4
_PRIORITY_SCALE = 2.0**32


class Diver:
    """Dives in one address space. A dive takes about a microsecond for each unit.

    The ``fixed`` units stay wherever :meth:`fix` last put them. They must include all that are pinned.
    """

    def __init__(self, space: AddressSpace, cancelled: Ints, fixed: Ints | None = None) -> None:
        self.space, count = space, space.instance.units.count
        self.boxes, self.sections = _boxes_of_all_units(space)
        self.firsts, self.ends = self.boxes.hulls(count)
        self._fixed = ints(()) if fixed is None else fixed
        self._state, self._items = _allocate(space, self.boxes, self.sections, self._fixed, cancelled)
        self.addresses = np.zeros(count, np.int64)

    @cached_property
    def loads(self) -> Ints:
        """The bytes that the boxes take in each section."""
        return range_sums(self.boxes.first, self.boxes.end, self.boxes.top - self.boxes.bottom, self.sections)

    def priorities(self) -> Iterator[Floats]:
        """Logarithms, for noise to scale: area and lifetime, alone or after the peak load; and size."""
        length = np.log(np.maximum(1, self.space.instance.conflicts.lengths))
        size = np.log1p(self.space.extents)
        # A unit of several boxes can be far smaller than the rectangle around them.
        boxes = self.boxes
        hull = (self.ends - self.firsts) * (1.0 + self.space.extents)
        size += np.log(
            np.bincount(boxes.owner, (boxes.end - boxes.first) * (1.0 + boxes.top - boxes.bottom)) / hull
        )
        yield length + size
        peaks = 100 * (range_maxima(self.loads, self.firsts, self.ends) / self.loads.max(initial=1))
        yield from (
            length + size + peaks,
            length + 1e-3 * size,
            length + 1e-3 * size + peaks,
            size + 1e-3 * length,
        )

    def dive(self, priorities: Floats) -> int:
        """Set ``addresses`` to a plan and return its height, or return ``UNLIMITED``."""
        self._state.items["priority"][self._items] = priorities * _PRIORITY_SCALE
        if not kernel.dive(self._state):
            return UNLIMITED
        self.addresses = self._state.items["offset"][self._items]
        return int((self.addresses + self.space.extents).max())

    def fix(self, addresses: Ints) -> None:
        """Put the fixed units at these addresses, which must be a plan for them."""
        domains = self._state.domains
        items = self._items[self._fixed]
        domains["first"][items, 0] = domains["last"][items, 0] = addresses

    def meeting(self, sections: Flags) -> Flags:
        """Per unit: one of these sections lies within its life."""
        before = np.append(0, np.cumsum(sections))
        return before[self.ends] > before[self.firsts]

    def sections_above(self, height: int, units: Flags | bool = True) -> Flags:
        """Per section: in the last plan, one of these units ends above ``height`` there."""
        boxes = self.boxes
        high = (self.addresses[boxes.owner] + boxes.top > height) & np.broadcast_to(
            units, len(self.addresses)
        )[boxes.owner]
        return range_sums(boxes.first[high], boxes.end[high], 1, self.sections) > 0

    def excess(self, height: int) -> float:
        """The sum, over the sections, of the squared bytes that the last plan puts above ``height``.

        Unlike the plan's height, this has few plateaus, and does not depend on which units lie on top.
        """
        boxes = self.boxes
        above = np.clip(self.addresses[boxes.owner] + boxes.top - height, 0, boxes.top - boxes.bottom)
        return float(np.square(range_sums(boxes.first, boxes.end, above, self.sections), dtype=float).sum())

    def take_work(self) -> float:
        """The work done since this was last asked."""
        turns = int(self._state.counts[0])
        self._state.counts[0] = 0
        return _SECONDS_PER_DIVE + _SECONDS_PER_TURN * turns


def _allocate(
    space: AddressSpace, boxes: Boxes, sections: int, fixed: Ints, cancelled: Ints
) -> tuple[kernel.Dive, Ints]:
    """The kernel's memory, and the item of each unit."""
    units = space.instance.units
    conflicts = space.instance.conflicts
    domains = space.domains
    pinned = space.pins != NONE
    pinned[fixed] = True
    items, starters, unit_items, box_items = _items(boxes, pinned, sections)
    _fill(items, unit_items, edges_start=conflicts.listed_starts[:-1], edges_end=conflicts.listed_starts[1:])
    edges = np.empty(len(conflicts.listed.one), kernel.EDGE)
    _, other, above, below = conflicts.listed
    edges["other"] = unit_items[other]
    edges["above"] = above
    edges["below"] = below
    item_domains = np.empty((len(items), len(space.pools)), domains.dtype)
    item_domains[unit_items] = domains
    nodes = 2 << (len(items) - 1).bit_length()
    starts_high = len(space.pools) > 1 or (domains["first"][:, 0] >= units.strides).any()
    may_wait = len(items) > units.count or len(edges) or starts_high
    state = kernel.Dive(
        items=items,
        domains=item_domains,
        boxes=box_items,
        edges=edges,
        starters=starters,
        skyline=np.zeros(sections + 2, kernel.STRETCH),
        ready=np.empty(nodes, kernel.NODE),
        waiting=np.empty(nodes if may_wait else 2, kernel.NODE),
        obstacles=np.empty(nodes if may_wait else 2, kernel.NODE),
        pending=np.empty(256, np.int64),
        counts=np.zeros(1, np.int64),
        cancelled=cancelled,
    )
    return state, unit_items


def _items(boxes: Boxes, pinned: Flags, sections: int) -> tuple[Records, Ints, Ints, Ints]:
    """The kernel's items, where each class and section starts in them, and each unit's and box's item."""
    count = len(pinned)
    box_starts = row_starts(boxes.owner, len(pinned))
    apart = ((np.diff(box_starts) > 1) | pinned)[boxes.owner] | (boxes.bottom > 0)
    # Only a unit's lowest boxes need a level valley. The others may reach over its walls.
    lowest = boxes.bottom == np.minimum.reduceat(boxes.bottom, box_starts[:-1])[boxes.owner]
    unit_firsts, unit_ends = (boxes if lowest.all() else boxes.where(lowest)).hulls(count)
    # Section 0 is the left wall.
    firsts = np.append(unit_firsts, boxes.first[apart]) + 1
    ends = np.append(unit_ends, boxes.end[apart]) + 1
    classes = (kernel.LENGTH_RATIO ** np.arange(1, 8)).searchsorted(ends - firsts, "right")
    width = sections + 2
    keys = classes * width + firsts
    starters = np.bincount(keys + 1, minlength=width * (classes.max() + 1)).cumsum().reshape(-1, width)
    numbers = renumbering(np.argsort(keys, kind="stable"), len(keys))
    items = np.zeros(len(keys), kernel.ITEM)
    unit_items = numbers[:count]
    box_items = numbers[boxes.owner]
    box_items[apart] = numbers[count:]
    _fill(items, numbers, role=kernel.BOX, first=firsts, end=ends)
    _fill(items, box_items, bottom=boxes.bottom, top=boxes.top)
    roles = np.where(pinned, kernel.PINNED_UNIT, kernel.UNIT)
    _fill(items, unit_items, role=roles, boxes_start=box_starts[:-1], boxes_end=box_starts[1:])
    return items, starters, unit_items, box_items


def _boxes_of_all_units(space: AddressSpace) -> tuple[Boxes, int]:
    """The units' boxes and the number of sections. A unit that is never live gets a section to itself."""
    conflicts = space.instance.conflicts
    overlapping = space.instance.units.has_aliases and len(conflicts.clearances.room)
    boxes = merged(conflicts.boxes) if overlapping else conflicts.boxes
    idle = (np.bincount(boxes.owner, minlength=conflicts.owners) == 0).nonzero()[0]
    own = len(conflicts.steps) + np.arange(len(idle))
    added = Boxes(idle, own, own + 1, 0 * idle, space.extents[idle], 0 * idle)
    return boxes.joined(added), len(conflicts.steps) + len(idle)


def _fill(records: Records, rows: Ints, **fields: Ints | int) -> None:
    for name, values in fields.items():
        records[name][rows] = values


def first_dive(task: Task) -> Iterator[float]:
    heights = Heights(task)
    diver = Diver(heights.space, task.budget.cancelled)
    height = diver.dive(next(diver.priorities()))
    addresses = diver.addresses
    work = diver.take_work()
    del diver  # Validating a million units takes as much memory again.
    task.nodes += len(addresses)
    if height <= heights.highest:
        heights.offer(addresses)
    yield work
