"""A plan, which is a pool and an offset for each buffer, and what it takes and costs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from immutabledict import immutabledict

from memplan.model._checks import MAX_ALIGNMENT, MAX_INT64, label, whole
from memplan.model._columns import ABSENT, Ints
from memplan.model._errors import InputError, require
from memplan.model._problem import Problem, candidates_at, columns_of, without_pins
from memplan.model._text import counted

if TYPE_CHECKING:
    import pandas as pd


class Placement(NamedTuple):
    """Where one buffer lies."""

    pool: str
    offset: int


class _Rows(NamedTuple):
    """Placements as arrays. ``pools`` holds positions in ``pool_names``."""

    names: Sequence[str]
    pool_names: Sequence[str]
    pools: Ints
    offsets: Ints


@dataclass(frozen=True, init=False, repr=False)
class Plan:
    """Placements by buffer name, and each pool's size: its largest offset + size.

    A plan is only a claim, and may be wrong; :func:`memplan.validate` judges it.
    It is held in arrays, and makes its ``placements`` when they are first asked for.
    """

    placements: Mapping[str, Placement]
    pool_sizes: Mapping[str, int]

    if TYPE_CHECKING:

        @property
        def _rows(self) -> _Rows: ...
    else:

        @cached_property
        def placements(self):
            names, pool_names, pools, offsets = self._rows
            places = map(Placement, map(pool_names.__getitem__, pools.tolist()), offsets.tolist())
            return immutabledict(zip(names, places, strict=True))

    def __init__(
        self,
        placements: Mapping[str, Placement | tuple[str, int]],
        pool_sizes: Mapping[str, int] | None = None,
    ) -> None:
        places = [_placement(name, place) for name, place in placements.items()]
        rows = _rows(list(placements), [pool for pool, _ in places], [offset for _, offset in places])
        self._fill(rows, pool_sizes or {})

    def _fill(self, rows: _Rows, pool_sizes: Mapping[str, int]) -> Plan:
        sizes = {
            label(pool, "a pool's name"): whole(size, f"the size of pool {pool!r}", -MAX_INT64, MAX_INT64)
            for pool, size in pool_sizes.items()
        }
        vars(self).update(_rows=rows, pool_sizes=immutabledict(sizes))
        return self

    @classmethod
    def from_offsets(
        cls,
        problem: Problem,
        offsets: Mapping[str, int] | Iterable[int],
        pools: Mapping[str, str] | None = None,
    ) -> Plan:
        """The plan with these offsets, given by name or in the problem's order; pool sizes are worked out.

        A list with more offsets than there are buffers is an :class:`InputError`. An iterator, such as a
        running sum, is read only as far as there are buffers. A buffer that ``pools`` leaves out goes to its
        first candidate.
        """
        columns = columns_of(problem)
        if not isinstance(offsets, Mapping):
            if isinstance(offsets, Sized) and len(offsets) > len(columns.names):
                buffers = counted(len(columns.names), "buffer")
                raise InputError(f"the list has {counted(len(offsets), 'offset')} for only {buffers}")
            offsets = dict(zip(columns.names, offsets, strict=False))
        placements = {}
        for name, offset in offsets.items():
            if name not in columns.positions:
                raise InputError(f"there is an offset for the unknown buffer {name!r}")
            pool = (pools and pools.get(name)) or candidates_at(problem, columns.positions[name])[0]
            placements[name] = Placement(pool, offset)
        plan = cls(placements)
        names, pool_names, numbers, starts = plan._rows
        sizes = columns.sizes[[columns.positions[name] for name in names]]
        used = _pool_sizes(pool_names, numbers, starts, sizes)
        return plan._fill(plan._rows, {pool.name: 0 for pool in problem.pools} | used)

    def to_dataframe(self) -> pd.DataFrame:
        """Each buffer's ``pool`` and ``offset``, indexed by name. It needs the extra ``pandas``."""
        pandas = require("pandas", extra="pandas")
        names, pool_names, pools, offsets = self._rows
        columns = {"pool": [pool_names[number] for number in pools.tolist()], "offset": offsets}
        frame: pd.DataFrame = pandas.DataFrame(columns, pandas.Index(names, name="name"), copy=True)
        return frame

    def __repr__(self) -> str:
        return f"<Plan: {len(self._rows.names)} placements, pool sizes {dict(self.pool_sizes)}>"


def _placement(name: str, place: Placement | tuple[str, int]) -> Placement:
    if type(place) is Placement and type(place.offset) is int and abs(place.offset) <= MAX_INT64:
        return place
    try:
        pool, offset = place
    except (TypeError, ValueError):
        raise InputError(f"buffer {name!r}: a placement must be (pool, offset), not {place!r}") from None
    return Placement(
        label(pool, f"buffer {name!r}: the pool"),
        whole(offset, f"buffer {name!r}: the offset", -MAX_INT64, MAX_INT64),
    )


def _rows(names: Sequence[str], pools: Sequence[str], offsets: Sequence[int]) -> _Rows:
    numbers = {pool: number for number, pool in enumerate(dict.fromkeys(pools))}
    return _Rows(
        names,
        list(numbers),
        np.fromiter(map(numbers.__getitem__, pools), np.int64),
        np.array(offsets, np.int64),
    )


def plan_from_fields(
    names: Sequence[str], pools: Sequence[str], offsets: Sequence[int], pool_sizes: Mapping[str, int]
) -> Plan:
    """The plan that a reader found: distinct names, each with a pool's name and an offset."""
    for extreme in (min(offsets), max(offsets)) if names else ():
        position = offsets.index(extreme)
        _placement(names[position], (pools[position], extreme))
    return Plan.__new__(Plan)._fill(_rows(names, pools, offsets), pool_sizes)


def plan_from_columns(problem: Problem, pools: Ints, offsets: Ints) -> Plan:
    """The plan with this pool number and this offset for each buffer, in the problem's order."""
    columns = columns_of(problem)
    pool_names = [pool.name for pool in problem.pools]
    rows = _Rows(columns.names, pool_names, np.array(pools, np.int64), np.array(offsets, np.int64))
    return Plan.__new__(Plan)._fill(rows, _pool_sizes(pool_names, rows.pools, rows.offsets, columns.sizes))


def plan_columns(problem: Problem, plan: Plan) -> tuple[Ints, Ints]:
    """Each buffer's pool number and offset, in new arrays.

    Raises KeyError for a missing buffer or an unknown pool. Placements of other buffers are passed over.
    """
    names, pool_names, pools, offsets = plan._rows
    wanted = columns_of(problem).names
    if names is not wanted and names != wanted:
        row_of = dict(zip(names, range(len(names)), strict=True))
        order = np.fromiter(map(row_of.__getitem__, wanted), np.int64)
        pools, offsets = pools[order], offsets[order]
    known = {pool.name: number for number, pool in enumerate(problem.pools)}
    numbers = np.array([known.get(name, ABSENT) for name in pool_names], np.int64)[pools]
    if (unknown := numbers == ABSENT).any():
        raise KeyError(pool_names[pools[unknown.argmax()]])
    return numbers, offsets.copy()


def placed_names(plan: Plan) -> Sequence[str]:
    """The keys of ``plan.placements``, without the cost of making it."""
    return plan._rows.names


def sole_pool(problem: Problem, name: str) -> str:
    """The pool of a placement that names none. It is never guessed."""
    # A buffer that the problem lacks is the validator's to report.
    if len(problem.pools) == 1 or name not in columns_of(problem).positions:
        return problem.pools[0].name
    pool, *others = candidates_at(problem, columns_of(problem).positions[name])
    if others:
        raise InputError(f"buffer {name!r} may use several pools, so the plan must say which")
    return pool


def split_dump(problem: Problem) -> tuple[Problem, Plan] | None:
    """The problem without its pins, and the plan that they spell out.

    None unless there are buffers, and each has an offset and only one pool that it may use.
    """
    columns = columns_of(problem)
    numbers = {pool.name: number for number, pool in enumerate(problem.pools)}
    if not len(columns.names) or (columns.offsets == ABSENT).any():
        return None
    # Buffers with the same list of pools and the same kind have the same candidates.
    alike = columns.kinds * len(columns.pool_lists) + columns.pool_list_of
    _, firsts, groups = np.unique(alike, return_index=True, return_inverse=True)
    candidates = [candidates_at(problem, position) for position in firsts.tolist()]
    if any(len(names) > 1 for names in candidates):
        return None
    pools = np.array([numbers[name] for (name,) in candidates], np.int64)[groups]
    unpinned = without_pins(problem)
    return unpinned, plan_from_columns(unpinned, pools, columns.offsets)


def pool_sizes(problem: Problem, plan: Plan) -> dict[str, int]:
    """Each pool's largest offset + size under a valid plan, whatever ``plan.pool_sizes`` says."""
    names = [pool.name for pool in problem.pools]
    return _pool_sizes(names, *plan_columns(problem, plan), columns_of(problem).sizes)


def _pool_sizes(names: Sequence[str], pools: Ints, offsets: Ints, sizes: Ints) -> dict[str, int]:
    tops = np.zeros(len(names), np.int64)
    # An offset near 2^63 is invalid anyway, but must not wrap round to a small size.
    np.maximum.at(tops, pools, np.minimum(offsets, MAX_INT64 - sizes) + sizes)
    return dict(zip(names, tops.tolist(), strict=True))


def objective(problem: Problem, plan: Plan) -> int:
    """What ``plan`` costs: each pool's cost times its size, the cost of accesses, and the penalties.

    The sizes come from the placements, not from ``plan.pool_sizes``. The plan must be valid.
    """
    columns = columns_of(problem)
    pools, offsets = plan_columns(problem, plan)
    sizes = _pool_sizes([pool.name for pool in problem.pools], pools, offsets, columns.sizes)
    total = 0
    for number, pool in enumerate(problem.pools):
        total += pool.cost * sizes[pool.name]
        if pool.access_cost:
            total += pool.access_cost * sum(columns.accesses[pools == number].tolist())
    if len(columns.penalties):
        one, other, penalties = columns.penalties.T
        tops = offsets + columns.sizes
        shared = np.minimum(tops[one], tops[other]) - np.maximum(offsets[one], offsets[other])
        total += sum(penalties[(pools[one] == pools[other]) & (shared > 0)].tolist())
    return total


class Region(NamedTuple):
    """``size`` bytes at an address that leaves ``remainder`` when divided by ``alignment``."""

    size: int
    alignment: int
    remainder: int


def pool_regions(problem: Problem, plan: Plan) -> dict[str, Region]:
    """For each pool, the memory in which every buffer of a valid ``plan`` has an aligned address."""
    sizes = pool_sizes(problem, plan)
    pools, _ = plan_columns(problem, plan)
    regions = {}
    for number, pool in enumerate(problem.pools):
        alignment = 1
        for each in np.unique(columns_of(problem).alignments[pools == number]).tolist():
            alignment = math.lcm(alignment, each)
            if alignment > MAX_ALIGNMENT:
                raise InputError(
                    f"pool {pool.name!r}: its buffers' alignments have no common multiple up to 2^32"
                )
        regions[pool.name] = Region(sizes[pool.name], alignment, pool.base % alignment)
    return regions
