"""Better plans from the dive and the search, with no claim that there is none better."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from memplan.analysis._arrays import UNLIMITED, Floats, Ints
from memplan.solver._ledger import Ledger
from memplan.solver._skyline._diver import Diver
from memplan.solver._skyline._goal import Goal, random_goal
from memplan.solver._skyline._searcher import P, Outcome, Ramp, Searcher, luby, restart_lengths

_DIVES_PER_CLIMB = 40
_RUNS_PER_GOAL = 6
_SECONDS_PER_GOAL = 1e-3


def first_dive(goal: Goal, halted: Ints) -> Iterator[float]:
    diver = Diver(goal.strip, halted)
    _dive(goal, diver, diver.priorities()[0])
    yield diver.work


def keep_diving(goal: Goal, halted: Ints, random: np.random.Generator) -> Iterator[float]:
    """Dive under each priority, and then climb from each in turn, the best first."""
    diver = Diver(goal.strip, halted)
    starts = []
    for priorities in diver.priorities():
        starts.append((_dive(goal, diver, priorities), priorities))
        yield diver.work
    starts = sorted((start for start in starts if start[0] < UNLIMITED), key=lambda start: start[0])
    for (_, priorities), patience in zip(cycle(starts[:P.get("starts", 3)]), luby()):
        yield from _climb(goal, diver, priorities, P.get("pat", _DIVES_PER_CLIMB) * patience, random)


def _dive(goal: Goal, diver: Diver, priorities: Floats) -> int:
    height = diver.dive(priorities)
    if height <= goal.highest:
        goal.offer(diver.addresses, "dive")
    return height


def _climb(
    goal: Goal, diver: Diver, priorities: Floats, patience: int, random: np.random.Generator
) -> Iterator[float]:
    """Favour the units that are live while the plan is high; keep the change unless more sticks out."""
    least, stalled, trial = np.inf, 0, priorities
    while stalled < patience:
        height, stalled = _dive(goal, diver, trial), stalled + 1
        if (excess := diver.excess(goal.lowest)) <= least:
            stalled *= excess > 0.99 * least or excess == least
            least, priorities, culprits = excess, trial, diver.culprits((goal.lowest + height) // 2)
        trial = priorities + culprits * random.random(len(culprits)) * 10 ** random.uniform(*P.get("amp", [-1.3, 0.2]))
        yield diver.work


def search_below_best(goal: Goal, halted: Ints, random: np.random.Generator) -> Iterator[float]:
    """Ask for a height between the best and halfway to the bound, with a fresh ramp each time."""
    searcher, step = Searcher(goal.strip, halted, random), goal.strip.step
    for nodes in restart_lengths(len(goal.strip.members)):
        lowest, highest = max(goal.lowest, searcher.peak), goal.highest
        if highest < lowest:
            return
        limit = highest - int(random.uniform(0, P.get("reach", 0.5)) * (highest - lowest)) // step * step
        held = random.uniform(*P.get("held", [0.5, 1])) * (random.random() < P.get("ramp", .8))
        ramp = Ramp((limit - lowest) * held, random.choice(P.get("bend", [0, 1])))
        if searcher.run(limit, min(nodes, P.get("cap", 32) * 4 * len(goal.strip.members)) * P.get("ilen", 1), ramp) is Outcome.FOUND:
            if P.get("log"): print(searcher.last, round(held, 2), ramp.bend, searcher._state.run["nodes"], searcher.height / lowest)
            goal.offer(searcher.addresses, "search")
        yield searcher.take_work()


def search_pool_by_pool(ledger: Ledger, halted: Ints, random: np.random.Generator) -> Iterator[float]:
    """For objectives that no one strip describes: several pools with a price, or a cost per access."""
    for patience in luby():
        yield _SECONDS_PER_GOAL
        yield from islice(search_below_best(random_goal(ledger, random), halted, random), _RUNS_PER_GOAL * patience)
