"""Runs the annealing kernel: its arrays, its prices and how it cools."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from memplan.graph.recomputation import _kernel, _timeline
from memplan.graph.recomputation._computation import Computation, Runs
from memplan.graph.recomputation._kernel import Annealing
from memplan.graph.recomputation._timeline import EMPTY, MOST_RUNS, SPANS, Timeline
from memplan.model import MAX_INT64
from memplan.solver import Budget, compiling

# No one setting suits all graphs, so each round draws its own. Temperatures are shares of a repeat's cost.
_FIRST_TEMPERATURES = (0.3, 0.3, 0.05)
_LAST_TEMPERATURE = 0.003
# In each sweep a price rises by a share, or falls by half of it. A round's shares add up to one of these.
_RISES_IN_ROUND = (20, 50, 150)
_MOST_RISE = 0.08
# These three are multiples of the guessed price.
_LEAST_PRICE = 0.05
_MOST_PRICE = 1e9
_PRESSURE = 0.002
_SWEEPS_IN_STEP = 32
_OPERATORS_PER_MOVE_IN_SWEEP = 4
_SLOTS_PER_OPERATOR = 8
_LEAST_SLOTS = 1024
_LEAST_MOVES_IN_SWEEP = 64
_WORK_PER_MOVE = 1.5e-6


class Annealer:
    """Searches for a cheap order whose peak is within a limit. ``price`` is a guess of a byte's worth."""

    def __init__(
        self, computation: Computation, price: float, random: np.random.Generator, budget: Budget
    ) -> None:
        self._computation = computation
        self._budget = budget
        self._random = random
        self._line = _timeline_of(computation)
        # A cut that needs no repeats has a price of nearly nothing, which says little about other moments.
        average = (sum(computation.costs) + 1) / (sum(computation.sizes) + 1)
        self._price = max(price, _LEAST_PRICE * average)
        slots = len(self._line.operator_at)
        self._search = Annealing(
            state=np.zeros(1, _kernel.STATE),
            prices=np.zeros(SPANS),
            pending=np.zeros(_kernel.LONGEST_CHAIN, np.int32),
            order=np.zeros(slots, np.int32),
            best_order=np.zeros(slots, np.int32),
        )
        self._state = self._search.state[0]
        self._state["random"] = random.integers(2**63)
        self._state["most_runs"] = slots // 2
        self._state["least_price"] = _LEAST_PRICE * self._price
        self._state["most_price"] = _MOST_PRICE * self._price
        self._state["pressure"] = _PRESSURE * self._price
        with compiling(budget.clock):
            _kernel.anneal(self._line, self._search, self._begin(range(computation.count)), 0, 0)

    def _begin(self, start: Runs) -> int:
        """Take the order to start from, without the repeats that the arrays have no room for."""
        counts: Counter[int] = Counter()
        runs = 0
        for operator in start:
            counts[operator] += 1
            repeats = runs - len(counts)
            if counts[operator] == 1 or (
                counts[operator] <= MOST_RUNS and repeats < 3 * self._computation.count
            ):
                self._search.order[runs] = operator
                runs += 1
        return runs

    def cool(self, start: Runs, limit: int, amount: float) -> Iterator[Runs]:
        """One round, which cools over this ``amount`` of the budget. It yields each new best order."""
        computation = self._computation
        runs = self._begin(start)
        self._search.prices[:] = self._price
        self._state["limit"] = limit
        self._state["best_peak"] = MAX_INT64
        moves = max(computation.count // _OPERATORS_PER_MOVE_IN_SWEEP, _LEAST_MOVES_IN_SWEEP)
        sweeps = 1 + amount / (moves * _WORK_PER_MOVE)
        rise = min(_MOST_RISE, self._random.choice(_RISES_IN_ROUND) / sweeps)
        self._state["rise"] = 1 + rise
        self._state["fall"] = 1 - rise / 2
        hottest = self._random.choice(_FIRST_TEMPERATURES)
        repeated = [computation.costs[operator] for operator, count in Counter(start).items() if count > 1]
        heat = float(np.mean(repeated or computation.costs)) or 1.0
        part = self._budget.part(amount)
        known = None
        while not part.expired() and not self._budget.expired():
            self._state["temperature"] = (
                heat * hottest * (_LAST_TEMPERATURE / hottest) ** (part.spent / part.total)
            )
            runs = _kernel.anneal(self._line, self._search, runs, _SWEEPS_IN_STEP, moves)
            part.spend(_SWEEPS_IN_STEP * moves * _WORK_PER_MOVE)
            best = self._state[["best_peak", "best_cost", "best_runs"]].item()
            if best != known:
                known = best
                yield self._search.best_order[: self._state["best_runs"]].tolist()


def _timeline_of(computation: Computation) -> Timeline:
    links: list[int] = []

    def linked(members: Sequence[int]) -> tuple[int, int]:
        links.extend(members)
        return len(links) - len(members), len(links)

    operators = [
        (cost, extra_bytes, 0, repeatable, *linked(reads), *linked(makes), *linked(before), *linked(after))
        for cost, extra_bytes, repeatable, reads, makes, before, after in zip(
            computation.costs,
            computation.extra_bytes,
            computation.repeatable,
            computation.reads,
            computation.makes,
            computation.before,
            computation.after,
            strict=True,
        )
    ]
    values = [
        (size, 0, maker, is_output, 0, *linked(readers))
        for size, maker, is_output, readers in zip(
            computation.sizes, computation.makers, computation.is_output, computation.readers, strict=True
        )
    ]
    slots = max(1 << (_SLOTS_PER_OPERATOR * computation.count).bit_length(), _LEAST_SLOTS)
    return Timeline(
        totals=np.zeros(1, _timeline.TOTALS),
        operators=np.array(operators, _timeline.OPERATOR),
        values=np.array(values, _timeline.VALUE),
        links=np.array(links, np.int32),
        slots_of=np.zeros((len(operators), MOST_RUNS), np.int32),
        operator_at=np.full(slots, EMPTY, np.int32),
        born=np.full((len(values), MOST_RUNS), EMPTY, np.int32),
        dies=np.full((len(values), MOST_RUNS), EMPTY, np.int32),
        tree=np.zeros(2 * slots, _timeline.NODE),
        edits=np.zeros(_kernel.MOST_EDITS, _timeline.EDIT),
        # Each end of each copy of a value may move, and each edit has its extra bytes.
        changes=np.zeros(4 * MOST_RUNS * len(values) + 2 * _kernel.MOST_EDITS, _timeline.CHANGE),
        touched=np.zeros(len(values), np.int32),
    )
