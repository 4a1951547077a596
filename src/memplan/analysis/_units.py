"""Units: a buffer together with its aliases, which move as one, and the offsets that each unit may take."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from memplan.analysis._arrays import UNLIMITED, Flags, Ints, distinct, ints, row_starts, spread
from memplan.analysis._conflicts import Pairs
from memplan.model import (
    ABSENT,
    KINDS,
    MAX_BYTES,
    Columns,
    InputError,
    Kind,
    Plan,
    Pool,
    PoolKind,
    Problem,
    columns_of,
    listed,
    plan_columns,
    plan_from_columns,
)

# No pool is searched beyond this, so that sums of a few offsets stay below UNLIMITED.
_LARGEST_POOL = UNLIMITED // 2


class Layout(NamedTuple):
    """A plan as the engines see it: a pool number and an offset for each unit."""

    pools: Ints
    offsets: Ints


class Members(NamedTuple):
    """The buffers in some units. Each has a ``position`` in the problem, and lies ``shift`` into its unit."""

    position: Ints
    unit: Ints
    shift: Ints
    size: Ints


class Penalties(NamedTuple):
    """The objective gains ``amounts[k]`` if the two units of row ``k`` are in one pool and break that row."""

    pairs: Pairs
    amounts: Ints

    def among(self, kept: Ints) -> "Penalties":
        """The rows whose units are both in the sorted ``kept``, numbered by their positions there."""
        both = np.isin(self.pairs.one, kept) & np.isin(self.pairs.other, kept)
        return Penalties(self.pairs.among(kept), self.amounts[both])


@dataclass(frozen=True, eq=False)
class Units:
    """Some or all units of ``problem``, in ``pools`` that may differ from its own.

    In pool ``p``, unit ``u`` may start at ``firsts[u, p]`` and every ``strides[u]`` bytes after, up to
    ``lasts[u, p]``. Where it may not use the pool at all, its first offset is ``UNLIMITED``. Its candidate
    pools, the preferred first, are ``pool_lists[pool_list_of[u]]``. ``accesses`` are Python integers.
    """

    problem: Problem
    pools: tuple[Pool, ...]
    members: Members
    extents: Ints
    strides: Ints
    firsts: Ints
    pinned: Flags
    accesses: NDArray[Any]
    pool_lists: list[tuple[int, ...]]
    pool_list_of: Ints
    penalties: Penalties

    @property
    def count(self) -> int:
        return len(self.extents)

    @property
    def has_aliases(self) -> bool:
        """Without aliases, members and units have the same numbers."""
        return len(self.members.unit) > self.count

    @cached_property
    def capacities(self) -> Ints:
        return ints(UNLIMITED if p.capacity is None else min(p.capacity, UNLIMITED) for p in self.pools)

    @cached_property
    def lasts(self) -> Ints:
        lasts: Ints = np.minimum(self.capacities - self.extents[:, None], UNLIMITED - 1)
        return np.minimum(lasts, self.firsts, out=lasts, where=self.pinned[:, None])

    @cached_property
    def usable(self) -> Flags:
        """Per unit and pool: the unit is allowed there and fits, or else is too big for all its pools."""
        fits = self.firsts <= self.lasts
        return np.where(fits.any(axis=1, keepdims=True), fits, self.firsts < UNLIMITED)

    @cached_property
    def stacked_size(self) -> int:
        """A pool of this size holds all the units, if any size does and ``stacked_size_is_exact``."""
        if self.strides.sum(dtype=float) > _LARGEST_POOL:
            return _LARGEST_POOL
        highest_first = self.firsts.max(initial=0, where=self.firsts < UNLIMITED)
        return min(_LARGEST_POOL, int(highest_first + self.extents.sum() + self.strides.sum()))

    @property
    def stacked_size_is_exact(self) -> bool:
        """False only where the joint alignments of aliases add up to more than any pool that is searched."""
        return self.stacked_size < _LARGEST_POOL

    @cached_property
    def used_pools(self) -> list[int]:
        return np.flatnonzero((self.firsts < UNLIMITED).any(axis=0)).tolist()

    @cached_property
    def fixed_traffic(self) -> int | None:
        """What all accesses cost, or None if that depends on the choice of pools."""
        prices = ints(pool.access_cost for pool in self.pools)
        if not prices.any():
            return 0
        busy = self.accesses.nonzero()[0]
        allowed = self.firsts[busy] < UNLIMITED
        least = np.where(allowed, prices, UNLIMITED).min(axis=1)
        if (np.where(allowed, prices, 0).max(axis=1) > least).any():
            return None
        return int((self.accesses[busy] * least.astype(object)).sum())

    @property
    def has_one_price(self) -> bool:
        """At most one pool has a cost, and the choice of pools does not change what accesses cost."""
        priced = sum(self.pools[pool].cost > 0 for pool in self.used_pools)
        return priced <= 1 and self.fixed_traffic is not None

    def candidates(self, unit: int) -> tuple[int, ...]:
        """The numbers of the pools that ``unit`` may use, the preferred first."""
        return self.pool_lists[int(self.pool_list_of[unit])]

    def members_of(self, units: Ints) -> Ints:
        """The numbers of the members of these units, in order."""
        if not self.has_aliases:
            return np.sort(units)
        by_unit, starts = self._members_by_unit
        return np.sort(by_unit[spread(starts[units], starts[units + 1])[1]])

    def member_names(self, members: Ints) -> tuple[str, ...]:
        return tuple(map(columns_of(self.problem).names.__getitem__, self.members.position[members].tolist()))

    def names(self, units: Ints) -> tuple[str, ...]:
        """The names of all buffers in these units."""
        return self.member_names(self.members_of(units))

    def named(self, names: tuple[str, ...]) -> Ints:
        """The units that hold the buffers with these names."""
        positions = ints(map(columns_of(self.problem).positions.__getitem__, names))
        return distinct(self.members.unit[self.members.position.searchsorted(positions)])

    def pool_sizes(self, layout: Layout) -> Ints:
        sizes = np.zeros(len(self.pools), np.int64)
        np.maximum.at(sizes, layout.pools, layout.offsets + self.extents)
        return sizes

    def cost(self, layout: Layout) -> int:
        """The objective of a layout."""
        total = self.penalty(layout)
        for number, (pool, size) in enumerate(zip(self.pools, self.pool_sizes(layout).tolist(), strict=True)):
            total += pool.cost * size
            if pool.access_cost:
                total += pool.access_cost * int(self.accesses[layout.pools == number].sum())
        return total

    def penalty(self, layout: Layout) -> int:
        pairs, amounts = self.penalties
        if not len(amounts):
            return 0
        shared = (layout.pools[pairs.one] == layout.pools[pairs.other]) & pairs.broken_by(layout.offsets)
        return sum(amounts[shared].tolist())

    def per_member(self, layout: Layout) -> tuple[Ints, Ints]:
        """The pool and the offset of each member."""
        return layout.pools[self.members.unit], layout.offsets[self.members.unit] + self.members.shift

    def layout_of(self, plan: Plan) -> Layout:
        """The layout of a plan for the whole problem that is known to be valid."""
        pools, offsets = plan_columns(self.problem, plan)
        members = self.members
        layout = Layout(np.empty(self.count, np.int64), np.empty(self.count, np.int64))
        layout.pools[members.unit] = pools[members.position]
        layout.offsets[members.unit] = offsets[members.position] - members.shift
        return layout

    def plan_of(self, layout: Layout) -> Plan:
        """The plan of a layout of all the problem's units."""
        return plan_from_columns(self.problem, *self.per_member(layout))

    def part(self, kept: Ints) -> "Units":
        """These units alone, given in order, and numbered afresh."""
        rows = self.members_of(kept)
        members = Members(*(column[rows] for column in self.members))
        return replace(
            self,
            members=members._replace(unit=kept.searchsorted(members.unit)),
            extents=self.extents[kept],
            strides=self.strides[kept],
            firsts=self.firsts[kept],
            pinned=self.pinned[kept],
            accesses=self.accesses[kept],
            pool_list_of=self.pool_list_of[kept],
            penalties=self.penalties.among(kept) if len(self.penalties.amounts) else self.penalties,
        )

    @cached_property
    def _members_by_unit(self) -> tuple[Ints, Ints]:
        by_unit = np.argsort(self.members.unit, kind="stable")
        return by_unit, row_starts(self.members.unit[by_unit], self.count)


def units_of(problem: Problem) -> Units:
    """All units of a problem. Raises InputError if the rules of a unit's members contradict each other."""
    columns = columns_of(problem)
    roots, members = _group_aliases(columns)
    extents, accesses = np.zeros(len(roots), np.int64), np.zeros(len(roots), object)
    np.maximum.at(extents, members.unit, members.shift + members.size)
    busy = columns.accesses.nonzero()[0]
    np.add.at(accesses, members.unit[busy], columns.accesses[busy].astype(object))
    offsets = _Offsets(problem, roots, members)
    return Units(
        problem,
        problem.pools,
        members,
        extents,
        offsets.strides,
        offsets.firsts,
        offsets.pinned,
        accesses,
        *offsets.pool_lists(),
        _penalties(columns, members),
    )


def _group_aliases(columns: Columns) -> tuple[Ints, Members]:
    """The buffer of each unit that is no alias, and each buffer's distance from the lowest of its unit."""
    positions = np.arange(len(columns.sizes))
    is_root = columns.alias_targets == ABSENT
    if is_root.all():
        return positions, Members(positions, positions, columns.alias_offsets, columns.sizes)
    roots, shifts = columns.alias_roots
    units = (is_root.cumsum() - 1)[roots]
    lowest = np.zeros(len(positions), np.int64)
    np.minimum.at(lowest, units, shifts)
    return positions[is_root], Members(positions, units, shifts - lowest[units], columns.sizes)


def _penalties(columns: Columns, members: Members) -> Penalties:
    one, other, amounts = columns.penalties.T
    real = (members.size[one] > 0) & (members.size[other] > 0) & (amounts > 0)
    pairs = Pairs(one, other, members.size[one], members.size[other]).where(real)
    return Penalties(pairs.moved(members.unit, members.shift), amounts[real])


class _Offsets:
    """Works out the pools and offsets that suit all the members of each unit."""

    def __init__(self, problem: Problem, roots: Ints, members: Members) -> None:
        self._pools = problem.pools
        self._columns = columns_of(problem)
        self._members = members
        self._lists, list_of = self._candidate_lists()
        self._list_of = list_of[roots]
        table = np.array([[pool in each for pool in range(len(self._pools))] for each in self._lists], bool)
        self._listed = table.reshape(-1, len(self._pools))[self._list_of]
        self.strides = self._columns.alignments[roots]
        bases = np.array([pool.base for pool in self._pools], np.uint64)
        past_boundary = (bases % self.strides[:, None].astype(np.uint64)).astype(np.int64)
        self.firsts = np.where(self._listed, -past_boundary % self.strides[:, None], UNLIMITED)
        self.pinned = np.zeros(len(roots), bool)
        if len(roots) < len(members.unit):
            barred, pools = (~table[list_of]).nonzero()
            self.firsts[members.unit[barred], pools] = UNLIMITED
            self._require_a_pool("they must share a pool, but have no candidate in common")
            self._align_aliases()
        if (self._columns.offsets != ABSENT).any():
            self._pin()

    def pool_lists(self) -> tuple[list[tuple[int, ...]], Ints]:
        """The distinct lists of candidate pools, and each unit's."""
        allowed = self.firsts < UNLIMITED
        added = dict[tuple[int, ...], int]()
        for unit in (allowed != self._listed).any(axis=1).nonzero()[0].tolist():
            pools = tuple(pool for pool in self._lists[self._list_of[unit]] if allowed[unit, pool])
            self._list_of[unit] = len(self._lists) + added.setdefault(pools, len(added))
        return [*self._lists, *added], self._list_of

    def _candidate_lists(self) -> tuple[list[tuple[int, ...]], Ints]:
        """Lists of pool numbers, and each buffer's. The last is for constants that name no pools."""
        numbers = {pool.name: number for number, pool in enumerate(self._pools)}
        workspace = tuple(numbers[pool.name] for pool in self._pools if pool.kind == PoolKind.WORKSPACE)
        constant = tuple(numbers[pool.name] for pool in self._pools if pool.kind == PoolKind.CONSTANT)
        named, list_of = self._columns.pool_lists, self._columns.pool_list_of
        lists = [workspace if names is None else tuple(map(numbers.__getitem__, names)) for names in named]
        if not constant:
            return lists, list_of
        unnamed = np.array([names is None for names in named], bool)[list_of]
        is_constant = self._columns.kinds == KINDS.index(Kind.CONSTANT)
        return [*lists, constant], np.where(unnamed & is_constant, len(lists), list_of)

    def _align_aliases(self) -> None:
        alignments = self._columns.alignments
        _, units, shifts, _ = self._members
        aligned = ((alignments > 1) & (np.bincount(units)[units] > 1)).nonzero()[0]
        rules: dict[int, set[tuple[int, int]]] = {}
        for unit, alignment, shift in np.column_stack([units, alignments, shifts])[aligned].tolist():
            rules.setdefault(unit, set()).add((alignment, shift % alignment))
        for unit, rule in rules.items():
            stride = 1
            for alignment, _ in rule:
                if (stride := math.lcm(stride, alignment)) > MAX_BYTES:
                    self._refuse(unit, f"their alignments together exceed {MAX_BYTES:,} bytes")
            self.strides[unit] = stride
            for number, pool in enumerate(self._pools):
                if self.firsts[unit, number] < UNLIMITED:
                    self.firsts[unit, number] = _first_aligned(pool.base, rule)
        self._require_a_pool("at these distances no offset aligns them all")

    def _pin(self) -> None:
        buffers = (self._columns.offsets != ABSENT).nonzero()[0]
        units = self._members.unit[buffers]
        pins = self._columns.offsets[buffers] - self._members.shift[buffers]
        pin_of = np.zeros(len(self.pinned), np.int64)
        self.pinned[units] = True
        pin_of[units] = pins
        for unit in units[(pins != pin_of[units]) | (pins < 0)][:1].tolist():
            self._refuse(unit, "the pinned offsets disagree with the aliases, or put a buffer below 0")
        is_aligned = self.firsts[units] == (pins % self.strides[units])[:, None]
        self.firsts[units] = np.where(is_aligned, pins[:, None], UNLIMITED)
        self._require_a_pool("the pinned offset breaks the alignment of {stride}")

    def _require_a_pool(self, cause: str) -> None:
        for unit in (self.firsts == UNLIMITED).all(axis=1).nonzero()[0][:1].tolist():
            self._refuse(unit, cause.format(stride=self.strides[unit]))

    def _refuse(self, unit: int, cause: str) -> NoReturn:
        names = [self._columns.names[b] for b in (self._members.unit == unit).nonzero()[0].tolist()]
        raise InputError(f"{'buffer' if len(names) == 1 else 'the aliased buffers'} {listed(names)}: {cause}")


def _first_aligned(base: int, rules: set[tuple[int, int]]) -> int:
    """The least offset that suits each pair of an alignment and a shift, by the Chinese remainder theorem."""
    first, stride = 0, 1
    for alignment, shift in rules:
        missing = -(base + first + shift) % alignment
        common = math.gcd(stride, alignment)
        if missing % common:
            return UNLIMITED
        period = alignment // common
        first += stride * (missing // common * pow(stride // common, -1, period) % period)
        stride *= period
    return first
