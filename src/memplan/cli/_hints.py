"""Mistakes that are often made when a compiler's plan is turned into a CSV file, and the signs of each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from memplan.analysis import Validator, clique_bound
from memplan.model import (
    MAX_INT64,
    Columns,
    Plan,
    Problem,
    columns_of,
    plan_columns,
    problem_from_columns,
)

_Pair = tuple[int, int]

# So many overlaps are enough to show what they have in common.
_MOST_OVERLAPS = 1000
# Offsets below this are not taken for addresses, however small the buffers are.
_LOWEST_ADDRESS = 0x10000


def hints_on_faults(problem: Problem, plan: Plan) -> Iterator[str]:
    """The likely causes for which the offsets in a file are rejected."""
    columns = columns_of(problem)
    pools, offsets = plan_columns(problem, plan)
    overlaps = list(islice(Validator(problem).overlaps(pools, offsets), _MOST_OVERLAPS))
    roots, _ = columns.alias_roots
    siblings = [pair for pair in overlaps if roots[pair[0]] == roots[pair[1]]]
    for pair in siblings[:1]:
        earlier, later = (columns.names[each] for each in _by_start(columns, pair))
        root = columns.names[roots[pair[0]]]
        yield (
            f"{earlier!r} and {later!r} are both aliases of {root!r}, which does not let them overlap each "
            f"other. Chain the aliases: make {later!r} an alias of {earlier!r}"
        )
    others = [pair for pair in overlaps if pair not in siblings]
    touching = [pair for pair in others if _touch(columns, pair)]
    in_place = [pair for pair in touching if offsets[pair[0]] == offsets[pair[1]]]
    for pair in in_place[:1]:
        earlier, later = (columns.names[each] for each in _by_start(columns, pair))
        yield (
            f"{later!r} takes over the offset of {earlier!r} at that one's last step. If the operator works "
            f"in place, add a column 'alias', and write {earlier!r} there in the row of {later!r}"
        )
    if touching and touching == others:
        yield (
            "each overlap lasts for one step, so exclusive ends may have been taken for inclusive ones: "
            "'end' is the last step at which a buffer is live, and 'upper' is the step after it"
        )
    yield from _addresses(problem, plan)


def hints_on_gap(problem: Problem, plan: Plan, lower_bound: int) -> Iterator[str]:
    """Reasons to doubt the gap between the valid offsets in a file and the bound."""
    yield from _addresses(problem, plan)
    inclusive = _with_inclusive_ends(problem, plan)
    bound = clique_bound(inclusive).bound if inclusive else None
    if bound and bound > lower_bound:
        yield (
            f"these offsets also suit lifetimes that are one step longer, for which the bound is {bound:,}. "
            "If the file's ends are inclusive, name their column 'end', not 'upper'"
        )


def _addresses(problem: Problem, plan: Plan) -> Iterator[str]:
    """Offsets are taken for addresses if more bytes lie unused below the buffers than they all take."""
    columns = columns_of(problem)
    _, offsets = plan_columns(problem, plan)
    lowest = int(offsets[columns.sizes > 0].min(initial=MAX_INT64))
    if max(int(columns.sizes.sum()), _LOWEST_ADDRESS) <= lowest < MAX_INT64:
        yield (
            f"these offsets look like addresses, as the lowest is {lowest:#x}, so a gap means nothing. "
            "Count from the start of each block of memory; for PyTorch, check the CUDA snapshot itself"
        )


def _with_inclusive_ends(problem: Problem, plan: Plan) -> Problem | None:
    """The problem whose buffers live one step longer, or None if the plan does not suit it.

    A buffer that hands its very bytes to the next may be overwritten in place, and so keeps its end.
    """
    columns = columns_of(problem)
    pools, offsets = plan_columns(problem, plan)
    places = list(zip(pools.tolist(), offsets.tolist(), columns.sizes.tolist(), strict=True))
    beginnings = set(zip(places, columns.starts.tolist(), strict=True))
    handed_on = np.array([each in beginnings for each in zip(places, columns.ends.tolist(), strict=True)])
    longer = columns.has_lifetime & ~handed_on & (columns.ends < MAX_INT64)
    inclusive = problem_from_columns(replace(columns, ends=columns.ends + longer), problem.pools)
    return None if any(Validator(inclusive).overlaps(pools, offsets)) else inclusive


def _by_start(columns: Columns, pair: _Pair) -> list[int]:
    return sorted(pair, key=lambda buffer: (columns.starts[buffer], columns.ends[buffer]))


def _touch(columns: Columns, pair: _Pair) -> bool:
    """Whether the last step of one buffer is the first of the other."""
    earlier, later = _by_start(columns, pair)
    return bool(columns.has_lifetime[list(pair)].all() and columns.ends[earlier] - 1 == columns.starts[later])
