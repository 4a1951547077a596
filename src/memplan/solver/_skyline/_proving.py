"""Search at the lower bound: either a plan meets it, or a few units show that it must rise."""

from collections.abc import Generator, Iterator

import numpy as np

from memplan.analysis._arrays import Ints
from memplan.solver._skyline._goal import Goal
from memplan.solver._skyline._searcher import EXACT, Outcome, Searcher, restart_lengths
from memplan.solver._skyline._strip import Strip

# Decisions allowed for one question about a core, and for all attempts to shrink it.
_CORE_NODES = 20_000
_SHRINKING_NODES = 100_000
_NODES_PER_NEW_SEARCHER = 300


def search_at_bound(goal: Goal, halted: Ints, random: np.random.Generator) -> Iterator[float]:
    """A tight limit prunes hardest, so the bound is often easier to meet than anything above it."""
    searcher = Searcher(goal.strip, EXACT, halted, random)
    for nodes in restart_lengths(len(goal.strip.members)):
        limit = min(goal.lowest, goal.highest)
        outcome = searcher.run(limit, nodes)
        if outcome is Outcome.FOUND and not goal.offer(searcher.addresses, "search"):
            return
        yield searcher.take_work()
        if outcome is Outcome.REFUTED:
            core = goal.strip.part(searcher.core)
            if not (goal.whole and core.loses_no_plan):
                return
            core, limit = yield from _raise_limit(goal, Searcher(core, EXACT, halted, random), limit)
            core = yield from _shrink(core, limit, halted, random)
            goal.refute(limit, core.members)


def _raise_limit(goal: Goal, searcher: Searcher, refuted: int) -> Generator[float, None, tuple[Strip, int]]:
    """Bisect for the greatest height that a core is seen not to fit in."""
    step, core, limit = goal.strip.step, searcher.strip, goal.highest
    undecided = limit
    while refuted < undecided:
        outcome = yield from searcher.decide(limit, _CORE_NODES)
        if outcome is Outcome.REFUTED:
            refuted, core = limit, searcher.strip.part(searcher.core)
        else:
            undecided = (min(limit, searcher.height) if outcome is Outcome.FOUND else limit) - step
        limit = undecided - (undecided - refuted) // (2 * step) * step
        yield searcher.take_work()
    return core, refuted


def _shrink(
    core: Strip, limit: int, halted: Ints, random: np.random.Generator
) -> Generator[float, None, Strip]:
    """Leave out each unit, smallest first, without which the others still do not fit."""
    allowance = _SHRINKING_NODES
    for unit in core.members[np.argsort(core.extents, kind="stable")]:
        others = np.flatnonzero(core.members != unit)
        if allowance > 0 and 0 < len(others) < len(core.members):
            searcher = Searcher(core.part(others), EXACT, halted, random)
            if (yield from searcher.decide(limit, min(allowance, _CORE_NODES))) is Outcome.REFUTED:
                core = searcher.strip.part(searcher.core)
            allowance -= searcher.nodes + _NODES_PER_NEW_SEARCHER
            yield searcher.take_work()
    return core
