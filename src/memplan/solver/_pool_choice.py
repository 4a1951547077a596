"""Pools first, offsets second: CP-SAT shares the units out, and the search packs each pool."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count

import numpy as np

from memplan.analysis._arrays import Ints
from memplan.analysis._units import Layout
from memplan.heuristics._greedy import Packer, by_traffic
from memplan.model._errors import NoPlanError
from memplan.solver._budget import Budget
from memplan.solver._cpsat._assignment import Assignment
from memplan.solver._cpsat._running import run_cpsat
from memplan.solver._ledger import Ledger
from memplan.solver._skyline._searcher import EXACT, Outcome, Searcher
from memplan.solver._skyline._strip import Strip

_FIRST_WORK = 0.5
# A pool that is filled to the brim may not pack, so it is also tried with these shares of it left empty.
_MARGINS = (0.0, 0.01, 0.03)
_DESCENTS = 30


def choose_pools(ledger: Ledger, budget: Budget, random: np.random.Generator) -> Iterator[float]:
    capacities = ledger.instance.units.capacities
    for attempt in count():
        margin = _MARGINS[attempt % len(_MARGINS)]
        model = Assignment(ledger.instance, capacities - (capacities * margin).astype(np.int64), ledger.best)
        found: list[Layout] = []
        work = _FIRST_WORK * 2 ** (attempt // len(_MARGINS))
        verdict = run_cpsat(model, budget, found.append, 1, int(random.integers(2**31)), work)
        if not margin:
            ledger.prove(verdict.bound, "cpsat")
        yield verdict.work
        if found:
            yield from _pack(ledger, found[-1], budget.halted, random)


def _pack(ledger: Ledger, layout: Layout, halted: Ints, random: np.random.Generator) -> Iterator[float]:
    """Pack each pool, and then find room by first fit for the units that stick out of theirs."""
    instance, units = ledger.instance, ledger.instance.units
    for pool in np.unique(layout.pools).tolist():
        strip = Strip.of(instance, {}, pool).part(np.flatnonzero(layout.pools == pool))
        addresses = yield from _squeeze(Searcher(strip, EXACT, halted, random))
        if addresses is None:
            return
        layout.offsets[strip.members] = addresses
    inside = layout.offsets + units.extents <= units.capacities[layout.pools]
    packer, order = Packer(instance), by_traffic(instance)
    packer.keep(layout, inside)
    with suppress(NoPlanError):
        ledger.offer(packer.pack(order[~inside[order]]), "pool-choice")


def _squeeze(searcher: Searcher) -> Generator[float, None, Ints | None]:
    """The lowest plan found at the peak load, or else under limits that rise from it."""
    strip, slack = searcher.strip, 0
    while True:
        limit = min(searcher.peak + slack, strip.instance.units.stacked_size)
        outcome = yield from searcher.decide(limit, _DESCENTS * len(strip.members))
        yield searcher.take_work()
        if outcome is Outcome.FOUND:
            return searcher.addresses
        if limit == strip.instance.units.stacked_size:
            return None
        slack = 2 * slack or searcher.peak // 200 + 1
