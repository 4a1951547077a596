"""A lower bound on the extra cost, from a minimum cut at the moment when one operator first runs.

At that moment each value that is needed later is either live, or has to be made later. With a price on a
byte, the cheapest choice is a minimum cut, whose source side holds the claims that are true. The maximum flow
proves it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ortools.graph.python import max_flow

from memplan.analysis import Flags, Ints
from memplan.graph._lowering import ENTRY
from memplan.graph.recomputation._computation import Computation, Runs
from memplan.graph.recomputation._result import Claim, Flow, FlowCertificate
from memplan.graph.recomputation._stages import Stage, order_of_stages
from memplan.solver import Budget

# The finite capacities add up to at most this, and an arc that may not be cut has twice as much.
_MOST_CAPACITY = 2**60
_MOST_PRICES = 40
_WORK_PER_ARC = 3e-7
_FULLEST_MOMENTS = 48
_MANY_MOMENTS = 8


class Cut(NamedTuple):
    """What one choice recomputes and keeps, and the flow that shows it to be the cheapest at its price."""

    cost: int
    kept_bytes: int
    is_true: Flags  # for each node
    cost_scale: int
    byte_price: int
    flows: Ints  # for each arc

    @property
    def price(self) -> float:
        return self.byte_price / self.cost_scale

    def bound(self, room: int) -> int:
        """The least extra cost if at most ``room`` bytes can be kept."""
        return self.cost - self.byte_price * (room - self.kept_bytes) // self.cost_scale


class Moment:
    """The flow network for the first run of ``operator``.

    Its first arcs are one for each operator, which is cut if that runs again, and one for each value, which
    is cut if that is kept. The other arcs say that one claim implies another.
    """

    def __init__(self, computation: Computation, operator: int) -> None:
        self.operator = operator
        self.operand_bytes = computation.operand_bytes(operator)
        self._computation = computation
        self._not_yet_run = computation.count
        self._needed_later = 2 * computation.count
        self._source = self._needed_later + len(computation.sizes)
        self._sink = self._source + 1
        self._arcs = np.array([*self._priced_arcs(), *self._implications()], np.int32)
        self._costs = np.array(computation.costs, np.int64)
        self._sizes = np.array(computation.sizes, np.int64)
        # The operator's own operands are live in any case.
        self._sizes[[*computation.reads[operator], *computation.makes[operator]]] = 0
        self.work = 0.0

    def _priced_arcs(self) -> Iterator[tuple[int, int]]:
        for operator in range(self._computation.count):
            yield operator, self._not_yet_run + operator
        for value, maker in enumerate(self._computation.makers):
            yield self._needed_later + value, self._sink if maker == ENTRY else maker

    def _implications(self) -> Iterator[tuple[int, int]]:
        computation = self._computation
        for operator in range(computation.count):
            yield self._not_yet_run + operator, operator
            for earlier in computation.before[operator]:
                yield self._not_yet_run + earlier, self._not_yet_run + operator
            for value in computation.reads[operator]:
                yield operator, self._needed_later + value
        for value in np.flatnonzero(computation.is_output).tolist():
            yield self._source, self._needed_later + value
        for later in computation.after[self.operator]:
            yield self._source, self._not_yet_run + later
        yield self._not_yet_run + self.operator, self._sink

    def cut(self, cost_scale: int, byte_price: int) -> Cut:
        """The choice with the least ``cost_scale`` times its cost plus ``byte_price`` times its bytes."""
        uncut = 2 * _MOST_CAPACITY
        priced = len(self._costs) + len(self._sizes)
        capacities = np.full(len(self._arcs) + 1, uncut)
        capacities[: len(self._costs)] = np.where(
            self._computation.repeatable, cost_scale * self._costs, uncut
        )
        capacities[len(self._costs) : priced] = byte_price * self._sizes
        # One arc feeds the source, so that the capacities out of it cannot add up to an overflow.
        tap = self._sink + 1
        tails, heads = np.vstack([self._arcs, [tap, self._source]]).astype(np.int32).T
        network = max_flow.SimpleMaxFlow()
        arcs = network.add_arcs_with_capacity(tails, heads, capacities)
        if (status := network.solve(tap, self._sink)) != network.OPTIMAL:
            raise RuntimeError(f"the maximum flow failed: {status}")
        self.work += _WORK_PER_ARC * len(arcs)
        is_true = np.zeros(tap + 1, bool)
        is_true[network.get_source_side_min_cut()] = True
        is_cut = is_true[tails[:priced]] & ~is_true[heads[:priced]]
        cost = int(self._costs[is_cut[: len(self._costs)]].sum())
        kept_bytes = int(self._sizes[is_cut[len(self._costs) :]].sum())
        return Cut(cost, kept_bytes, is_true, cost_scale, byte_price, network.flows(arcs[:-1]))

    def cut_at(self, price: float) -> Cut:
        """The cut at about this cost per byte, scaled to whole numbers that are as large as is safe."""
        half = _MOST_CAPACITY // 2
        most_scale = half // max(int(self._costs.sum()), 1)
        most_price = half // max(int(self._sizes.sum()), 1)
        if price * most_scale <= most_price:
            return self.cut(most_scale, max(int(price * most_scale), 1))
        return self.cut(max(int(most_price / price), 1), most_price)

    def least_bytes(self) -> Cut:
        """The cut that keeps least, whatever it costs."""
        return self.cut(0, 1)

    def cuts_around(self, room: int, small: Cut) -> tuple[Cut, Cut]:
        """The cut whose price gives the best bound, and the cheapest cut seen that keeps within ``room``.

        Each cut's cost is a line in the price. The next price is where the line of a cut that keeps too much
        meets that of one that does not, of which ``small`` is the first.
        """
        best = large = self.cut_at(0)
        if large.kept_bytes <= room:
            return large, large
        for _ in range(_MOST_PRICES):
            cut = self.cut_at((small.cost - large.cost) / (large.kept_bytes - small.kept_bytes))
            best = max(best, cut, key=lambda each: each.bound(room))
            if not small.kept_bytes <= cut.kept_bytes < large.kept_bytes or cut[:2] == small[:2]:
                break
            if cut.kept_bytes > room:
                large = cut
            else:
                small = cut
        return best, small

    def order(self, cut: Cut) -> list[int]:
        """An order that makes the cut's choice at this moment. Other moments may need more memory."""
        count = self._computation.count
        runs_later = cut.is_true[:count]
        not_yet_run = cut.is_true[count : 2 * count]
        early = [other for other in np.flatnonzero(~not_yet_run).tolist() if other != self.operator]
        late = Stage(np.flatnonzero(not_yet_run).tolist(), np.flatnonzero(runs_later).tolist())
        return order_of_stages(self._computation, [Stage([*early, self.operator]), late])

    def certificate(self, cut: Cut, bound: int | None) -> FlowCertificate:
        names = self._computation.operator_names
        nodes = [
            *((Claim.RUNS_LATER, name) for name in names),
            *((Claim.NOT_YET_RUN, name) for name in names),
            *((Claim.NEEDED_LATER, name) for name in self._computation.value_names),
            (Claim.SOURCE, ""),
            (Claim.SINK, ""),
        ]
        used = cut.flows > 0
        arcs = zip(self._arcs[used].tolist(), cut.flows[used].tolist(), strict=True)
        flows = tuple(Flow(nodes[tail], nodes[head], amount) for (tail, head), amount in arcs)
        return FlowCertificate(bound, names[self.operator], cut.cost_scale, cut.byte_price, flows)


def with_tightest(
    computation: Computation, limit: int, moments: list[int], runs: Runs, price: float, budget: Budget
) -> list[int]:
    """These moments, and those of an order's fullest whose cuts prove most at this price.

    A moment adds little to one that directly follows or precedes it. Only the first, which matters most, may
    have such neighbours.
    """
    ordered = computation.ordered_with(moments)
    fullest = [operator for operator, _ in computation.fullest_moments(runs) if operator in ordered]
    bounds = {}
    for operator in fullest[:_FULLEST_MOMENTS]:
        if budget.expired():
            break
        moment = Moment(computation, operator)
        bounds[operator] = moment.cut_at(price).bound(limit - moment.operand_bytes)
        budget.spend(moment.work)
    chosen = list(moments)
    for operator in sorted(bounds, key=bounds.__getitem__, reverse=True):
        is_apart = {*computation.before[operator], *computation.after[operator]}.isdisjoint(chosen[1:])
        if len(chosen) < _MANY_MOMENTS and is_apart and operator in computation.ordered_with(chosen):
            chosen.append(operator)
    return chosen
