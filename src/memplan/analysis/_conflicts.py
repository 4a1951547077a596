"""Which buffers conflict, and how far apart they must lie. Pairs are listed only on request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memplan.analysis._arrays import (
    Flags,
    Floats,
    Ints,
    distinct,
    ints,
    order_by,
    positions_in,
    renumbering,
    row_starts,
    run_starts,
    spread,
)
from memplan.analysis._boxes import EARLIEST, UNTAGGED, Boxes, boxes_in_steps, capped, merged, sections_of
from memplan.analysis._interval_order import lifetimes_of_graph
from memplan.model import Columns

# The step of a section that is no one moment, as its buffers are live throughout or have no lifetime.
NO_STEP = EARLIEST
_COMPARISONS_PER_BATCH = 2_000_000
_MOST_COMPARED_BOXES = 16
_TAG_BITS = 32


class Pairs(NamedTuple):
    """Conflicts: ``other`` starts at least ``above`` bytes above ``one``, or at least ``below`` below it.

    Gaps and aliases can give one pair several rows, which must all hold.
    """

    one: Ints
    other: Ints
    above: Ints
    below: Ints

    def where(self, kept: Flags | Ints) -> "Pairs":
        return Pairs(*(column[kept] for column in self))

    def broken_by(self, offsets: Ints) -> Flags:
        """Per row: at these offsets, the two sides are too close."""
        distances = offsets[self.other] - offsets[self.one]
        return (-self.below < distances) & (distances < self.above)

    def moved(self, owners: Ints, shifts: Ints) -> "Pairs":
        """The same rows between the ``owners`` that the two sides lie in, ``shifts`` above their offsets."""
        lead = shifts[self.one] - shifts[self.other]
        return Pairs(owners[self.one], owners[self.other], self.above + lead, self.below - lead)

    def among(self, kept: Ints) -> "Pairs":
        """The rows whose sides are both in the sorted ``kept``, numbered by their positions there."""
        one = positions_in(kept, self.one)
        other = positions_in(kept, self.other)
        return Pairs(one, other, self.above, self.below).where((one >= 0) & (other >= 0))

    def hulls(self) -> "Pairs":
        """One row for each pair, which bars every distance that any of its rows does, and those between."""
        pairs = self.where(np.argsort(self.one << _TAG_BITS | self.other, kind="stable"))
        starts = (run_starts(pairs.one) | run_starts(pairs.other)).nonzero()[0]
        above, below = np.maximum.reduceat(pairs.above, starts), np.maximum.reduceat(pairs.below, starts)
        return Pairs(pairs.one[starts], pairs.other[starts], above, below)


NO_PAIRS = Pairs(*[ints(())] * 4)


class Clearances(NamedTuple):
    """The owner of a box tagged ``upper`` may start ``room`` above that of one tagged ``lower``."""

    lower: Ints
    upper: Ints
    room: Ints

    def among(self, kept: Ints) -> "Clearances":
        """The rows whose sides are both in the sorted ``kept``, numbered by their positions there."""
        lower, rows = spread(self.lower.searchsorted(kept), self.lower.searchsorted(kept, "right"))
        upper = positions_in(kept, self.upper[rows])
        return Clearances(lower[upper >= 0], upper[upper >= 0], self.room[rows[upper >= 0]])

    def narrow(self, pairs: Pairs, one_tags: Ints, other_tags: Ints) -> Pairs:
        """The rows with their distances cut to the clearances, less those that then bar nothing."""
        keys = self.lower << _TAG_BITS | self.upper
        rows = ((one_tags >= 0) & (other_tags >= 0)).nonzero()[0]
        for distances, lower, upper in (
            (pairs.above, one_tags[rows], other_tags[rows]),
            (pairs.below, other_tags[rows], one_tags[rows]),
        ):
            at = keys.searchsorted(lower << _TAG_BITS | upper) % len(keys)
            found = keys[at] == lower << _TAG_BITS | upper
            distances[rows[found]] = np.minimum(distances[rows[found]], self.room[at[found]])
        return pairs.where(pairs.above + pairs.below > 1)


NO_CLEARANCES = Clearances(*[ints(())] * 3)


@dataclass(frozen=True, eq=False)
class Conflicts:
    """The conflicts among owners, which are buffers or units.

    Two owners conflict where their ``boxes`` share a section, and in the ``listed`` rows, which come in both
    directions, sorted. Section ``s`` is step ``steps[s]``. ``lengths`` says for how long each owner lives.
    """

    boxes: Boxes
    steps: Ints
    lengths: Floats
    listed: Pairs = NO_PAIRS
    clearances: Clearances = NO_CLEARANCES

    @property
    def owners(self) -> int:
        return len(self.lengths)

    @cached_property
    def count(self) -> int:
        """The number of conflicts, counting each pair of rows once. It may be a little too high."""
        started = np.bincount(self.boxes.first, minlength=len(self.steps) + 1).cumsum()
        ended = np.bincount(self.boxes.end, minlength=len(self.steps) + 1).cumsum()
        meetings = int((started[self.boxes.end - 1] - ended[self.boxes.first] - 1).sum())
        return (meetings + len(self.listed.one)) // 2

    @cached_property
    def hulls(self) -> tuple[Ints, Ints]:
        """Each owner's first section, and the one after its last."""
        return self.boxes.hulls(self.owners)

    def around(self, owners: Ints) -> Pairs:
        """Every conflict of these owners, in their order. Each takes a pass over all boxes."""
        boxes = self.boxes
        counts = self._box_starts[owners + 1] - self._box_starts[owners]
        mine, theirs = self._meetings_by_comparing(owners[counts <= _MOST_COMPARED_BOXES])
        if len(long := owners[counts > _MOST_COMPARED_BOXES]):
            found = (mine, theirs), *map(self._meetings_by_searching, long.tolist())
            mine, theirs = map(np.concatenate, zip(*found, strict=True))
        pairs = Pairs(boxes.owner[mine], boxes.owner[theirs], boxes.top[mine], boxes.top[theirs])
        if self._has_raised_boxes:
            pairs = pairs._replace(
                above=pairs.above - boxes.bottom[theirs], below=pairs.below - boxes.bottom[mine]
            )
        if len(self.clearances.room):
            pairs = self.clearances.narrow(pairs, boxes.tag[mine], boxes.tag[theirs])
        if (counts > 1).any():
            pairs = pairs.where(pairs.one != pairs.other)
        if not (len(self.listed.one) or len(long)):
            return pairs
        listed = self._listed_of(owners)
        pairs = Pairs(*map(np.concatenate, zip(pairs, listed, strict=True)))
        return pairs.where(order_by(renumbering(owners, self.owners)[pairs.one], len(owners)))

    def _meetings_by_comparing(self, owners: Ints) -> tuple[Ints, Ints]:
        """Pairs of a box of these owners and another box that share a section."""
        firsts, ends = self._short_times
        _, own = spread(self._box_starts[owners], self._box_starts[owners + 1])
        meets = (firsts[own, None] < ends) & (firsts < ends[own, None])
        meets[np.arange(len(own)), own] = False
        row, theirs = np.divmod(meets.ravel().nonzero()[0], max(1, len(firsts)))
        return own[row], theirs

    def _meetings_by_searching(self, owner: int) -> tuple[Ints, Ints]:
        """The same for an owner with many boxes, such as a long chain of aliases. They are sorted by time."""
        boxes = self.boxes
        own = slice(self._box_starts[owner], self._box_starts[owner + 1])
        others = (boxes.owner != owner).nonzero()[0]
        earliest = np.maximum.accumulate(boxes.end[own]).searchsorted(boxes.first[others], "right")
        row, mine = spread(earliest, np.maximum(earliest, boxes.first[own].searchsorted(boxes.end[others])))
        meet = boxes.end[own][mine] > boxes.first[others[row]]
        return own.start + mine[meet], others[row[meet]]

    def in_batches(self, owners: Ints) -> Iterator[tuple[Ints, Pairs]]:
        """Some of the owners at a time, with their conflicts, so that memory stays bounded."""
        size = max(1, _COMPARISONS_PER_BATCH // max(1, len(self.boxes.owner)))
        for start in range(0, len(owners), size):
            yield owners[start : start + size], self.around(owners[start : start + size])

    def all_pairs(self, owners: Ints | None = None) -> Pairs:
        """Every conflict of these owners, or else of all, sorted by the first side."""
        chosen = np.arange(self.owners) if owners is None else owners
        batches = [pairs for _, pairs in self.in_batches(chosen)]
        if len(batches) == 1:
            return batches[0]
        return Pairs(*map(np.concatenate, zip(NO_PAIRS, *batches, strict=True)))

    def held_boxes(self) -> Boxes:
        """The bytes that each buffer shares with no other: a clearance caps it while its partner lives."""
        lower, upper, room = self.clearances
        if not len(room):
            return self.boxes
        row, box = spread(self._box_starts[lower], self._box_starts[lower + 1])
        firsts, ends = self.hulls
        return capped(self.boxes, box, firsts[upper[row]], ends[upper[row]], room[row])

    def grouped(self, units: Ints, shifts: Ints) -> "Conflicts":
        """The conflicts among units, where buffer ``b`` lies ``shifts[b]`` into ``units[b]``."""
        boxes = self.boxes.moved(units, shifts)
        lower, upper, room = self.clearances
        listed = self.listed.moved(units, shifts)
        listed = listed.where(listed.one != listed.other)
        count = int(units.max()) + 1
        return Conflicts(
            merged(boxes.where(boxes.tag == UNTAGGED)).joined(boxes.where(boxes.tag != UNTAGGED)),
            self.steps,
            np.bincount(units, self.lengths, count).astype(float),
            listed.where(order_by(listed.one, count)),
            Clearances(lower, upper, room + shifts[lower] - shifts[upper]),
        )

    def part(self, kept: Ints) -> "Conflicts":
        """The conflicts among these buffers, given in order, and numbered afresh."""
        owners, rows = spread(self._box_starts[kept], self._box_starts[kept + 1])
        boxes = self.boxes.where(rows)
        sections, firsts, ends = sections_of(boxes.first, boxes.end)
        tags = np.where(boxes.tag == UNTAGGED, UNTAGGED, owners)
        return Conflicts(
            Boxes(owners, firsts, ends, boxes.bottom, boxes.top, tags),
            self.steps[sections],
            self.lengths[kept],
            self._listed_of(kept).among(kept) if len(self.listed.one) else NO_PAIRS,
            self.clearances.among(kept) if len(self.clearances.room) else NO_CLEARANCES,
        )

    def _listed_of(self, owners: Ints) -> Pairs:
        return self.listed.where(spread(self.listed_starts[owners], self.listed_starts[owners + 1])[1])

    @cached_property
    def listed_starts(self) -> Ints:
        return row_starts(self.listed.one, self.owners)

    @cached_property
    def _box_starts(self) -> Ints:
        return row_starts(self.boxes.owner, self.owners)

    @cached_property
    def _has_raised_boxes(self) -> bool:
        return bool(self.boxes.bottom.any())

    @cached_property
    def _short_times(self) -> tuple[Ints, Ints]:
        """The narrower the numbers, the more of them one instruction compares."""
        narrow = np.min_scalar_type(len(self.steps))
        return self.boxes.first.astype(narrow), self.boxes.end.astype(narrow)


def conflicts_of(columns: Columns, should_stop: Callable[[], bool] | None = None) -> Conflicts:
    """The conflicts among a problem's buffers.

    Buffers without a lifetime get sections after the last step, so that those which are live throughout meet
    them. If ``should_stop`` is given, they get lifetimes there that stand for most of their listed conflicts,
    until it says to stop. Otherwise each has a section to itself.
    """
    boxes = boxes_in_steps(columns)
    one, other = _listed_pairs(columns)
    steps, firsts, ends = sections_of(boxes.first, boxes.end)
    lengths = (columns.ends.astype(np.uint64) - columns.starts.astype(np.uint64)).astype(float)
    lengths[columns.always_live] = 2.0**64
    lower, upper, room = columns.clearances[np.lexsort(columns.clearances[:, 1::-1].T)].T
    found = Conflicts(
        boxes._replace(first=firsts, end=ends), steps, lengths, clearances=Clearances(lower, upper, room)
    )
    untimed = (~columns.has_lifetime & ~columns.always_live & (columns.sizes > 0)).nonzero()[0]
    if len(untimed):
        found = _with_untimed(found, columns, untimed, Pairs(one, other, one, other), should_stop)
    return _with_listed(found, columns, one, other) if len(one) else found


def _listed_pairs(columns: Columns) -> tuple[Ints, Ints]:
    """The listed conflicts between buffers that have bytes: sorted, in both directions, once each."""
    one, other = columns.conflicts.T
    if not len(one):
        return one, other
    real = (one != other) & (columns.sizes[one] > 0) & (columns.sizes[other] > 0)
    one, other = one[real], other[real]
    keys = distinct(np.concatenate([one << _TAG_BITS | other, other << _TAG_BITS | one]))
    return keys >> _TAG_BITS, keys & 2**_TAG_BITS - 1


def _with_untimed(
    timed: Conflicts, columns: Columns, untimed: Ints, listed: Pairs, should_stop: Callable[[], bool] | None
) -> Conflicts:
    starts, ends = np.arange(len(untimed)), np.arange(len(untimed)) + 1
    if should_stop:
        edges = listed.among(untimed)
        starts, ends = lifetimes_of_graph(edges.one, edges.other, len(untimed), should_stop)
    lengths = timed.lengths.copy()
    before = len(timed.steps)
    lengths[untimed] = ends - starts
    sections, firsts, ends = sections_of(starts, ends)
    boxes = timed.boxes._replace(
        end=np.where(columns.always_live[timed.boxes.owner], before + len(sections), timed.boxes.end)
    )
    tags = np.where(np.isin(untimed, columns.clearances[:, :2]), untimed, UNTAGGED)
    added = Boxes(untimed, before + firsts, before + ends, 0 * untimed, columns.sizes[untimed], tags)
    steps = np.append(timed.steps, np.full(len(sections), NO_STEP))
    return replace(timed, boxes=boxes.joined(added), steps=steps, lengths=lengths)


def _with_listed(conflicts: Conflicts, columns: Columns, one: Ints, other: Ints) -> Conflicts:
    """Add the listed conflicts that the boxes do not already give."""
    firsts, ends = (side.copy() for side in conflicts.hulls)
    # A listed conflict parts whole buffers, which the boxes of one with gaps do not.
    firsts[columns.gaps[:, 0]] = ends[columns.gaps[:, 0]] = 0
    apart = np.maximum(firsts[one], firsts[other]) >= np.minimum(ends[one], ends[other])
    one, other = one[apart], other[apart]
    listed = Pairs(one, other, columns.sizes[one], columns.sizes[other])
    if len(conflicts.clearances.room):
        listed = conflicts.clearances.narrow(listed, one, other)
    return replace(conflicts, listed=listed)
