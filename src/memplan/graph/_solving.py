"""Choosing a graph's order, sharing and offsets together."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real
from typing import Any

from memplan.graph._candidates import Candidate, Candidates
from memplan.graph._graph import Graph
from memplan.graph._loads import peak_load
from memplan.graph._sharing import Rules
from memplan.model._buffer import ALWAYS_LIVE
from memplan.model._errors import InputError
from memplan.model._plan import Plan
from memplan.model._pool import Pool
from memplan.model._problem import Problem
from memplan.model._result import Result, Status
from memplan.solver._solve import solve

# A solve this short still runs the heuristics.
_SHORTEST_SOLVE = 0.01
_ORDER_SEARCH_SHARE = 0.4


@dataclass(frozen=True)
class GraphResult:
    """``result`` solves ``problem``, which is that of ``graph`` in the order chosen.

    Its status and bound hold for this order and this sharing. ``order_search`` is ``"given"`` without
    reordering, ``"exact"`` if no order has fewer bytes live at its peak, and otherwise ``"bounded"``.
    """

    graph: Graph
    problem: Problem
    result: Result
    order_search: str


def solve_graph(
    graph: Graph,
    *,
    reorder: bool = False,
    in_place: bool = False,
    overlap: bool = False,
    parallel: bool = False,
    pools: Iterable[Pool] | None = None,
    warm_start: Plan | None = None,
    **options: Any,
) -> GraphResult:
    """Plan a graph. With ``reorder``, the best few orders are solved, the given one among them.

    ``warm_start`` is a plan for the given order. The other keywords are those of :func:`to_problem`
    and :func:`memplan.solve`, whose time limit here covers everything.
    """
    rules = Rules(in_place, overlap)
    starts = [Candidate.of_plan(graph, rules, warm_start)] if warm_start else []
    return Contest(graph, options, pools, parallel=parallel).run(rules, reorder, starts)


class Budget:
    """Shares one limit, of time or of work, among several solves."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.started = time.monotonic()
        self._key = "time_limit" if options.get("work_limit") is None else "work_limit"
        limit = options.get(self._key, 10.0)
        if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
            raise InputError(f"the {self._key.replace('_', ' ')} must be a number from 0 up, not {limit!r}")
        self._limit = math.inf if limit is None else float(limit)
        self._work_spent = 0.0

    @property
    def left(self) -> float:
        spent = self._work_spent if self._key == "work_limit" else time.monotonic() - self.started
        return self._limit - spent

    def deadline(self, share: float) -> float:
        return math.inf if self._key == "work_limit" else self.started + share * self._limit

    def take(self, share: float) -> dict[str, float]:
        """The keyword that limits a solve to this share of what is left."""
        limit = max(share * self.left if share else 0, min(_SHORTEST_SOLVE, self._limit))
        self._work_spent += limit
        return {self._key: limit}


class Contest:
    """Solves candidates in turn, skipping any whose load already rules it out, and keeps the best."""

    def __init__(
        self, graph: Graph, options: dict[str, Any], pools: Iterable[Pool] | None, *, parallel: bool = False
    ) -> None:
        self._graph, self._options, self._parallel = graph, options, parallel
        self._pools = None if pools is None else tuple(pools)
        self.budget = Budget(options)
        self._best: GraphResult | None = None
        self._interrupted = False

    def run(self, rules: Rules, reorder: bool, starts: Sequence[Candidate] = ()) -> GraphResult:
        if reorder and self._parallel:
            raise InputError(
                "reorder and parallel exclude each other: a parallel plan is safe in every order"
            )
        self._order_search = "bounded" if reorder else "given"
        try:
            self._try_all(rules, reorder, starts)
        except KeyboardInterrupt:
            self._interrupted = True
        best = self._best or self._solve(Candidate(self._graph, rules), share=0)
        seconds = time.monotonic() - self.budget.started
        return replace(best, result=replace(best.result, seconds=seconds, interrupted=self._interrupted))

    def _try_all(self, rules: Rules, reorder: bool, starts: Sequence[Candidate]) -> None:
        deadline = self.budget.deadline(_ORDER_SEARCH_SHARE)
        candidates = Candidates(self._graph, rules, reordering=reorder, deadline=deadline)
        self._order_search = candidates.order_search
        share = 0.6 if reorder or rules.in_place or starts else 1.0
        for candidate in chain(starts, candidates):
            if self._could_win(candidate):
                self._keep(self._solve(candidate, share))
            fits = self._best is not None and self._best.result.plan is not None
            if self._interrupted or (fits and self._options.get("just_fit")):
                return
            if candidate.plan is None and not self._could_win(Candidate(candidates.best, rules)):
                return

    def _could_win(self, candidate: Candidate) -> bool:
        if self._best is None or self._best.result.objective is None:
            return True
        problem = self._best.problem
        always = sum(buffer.size for buffer in problem.buffers if buffer.kind in ALWAYS_LIVE)
        cheapest = min(pool.cost for pool in problem.pools)
        return cheapest * (peak_load(candidate.graph, candidate.rules) + always) < self._best.result.objective

    def _solve(self, candidate: Candidate, share: float) -> GraphResult:
        problem = candidate.problem(self._graph, self._pools, parallel=self._parallel)
        result = solve(problem, **{**self._options, **self.budget.take(share), "warm_start": candidate.plan})
        self._interrupted |= result.interrupted
        return GraphResult(candidate.graph, problem, result, self._order_search)

    def _keep(self, found: GraphResult) -> None:
        if self._best is None or _standing(found.result) < _standing(self._best.result):
            self._best = found


def _standing(result: Result) -> tuple[float, bool]:
    """Lower is better. Nothing is called infeasible while some candidate is undecided."""
    if result.objective is None:
        return math.inf, result.status is Status.INFEASIBLE
    return result.objective, False
