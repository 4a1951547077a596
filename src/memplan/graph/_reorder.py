"""Operator orders that need less memory."""

import math
from collections import Counter
from typing import NamedTuple

from memplan.graph._dependencies import predecessors
from memplan.graph._graph import Graph
from memplan.graph._loads import Loads
from memplan.graph._order_search import OrderSearch, TieBreak, stretches
from memplan.graph._scopes import Scope
from memplan.graph._sharing import Rules

# The moves that one search may try, over all positions: about a second's work.
MOVES = 300_000


def least_load(position: int, step: int, load: int) -> int:
    return load


def nearest_to_given(position: int, step: int, load: int) -> int:
    return abs(position - step)


class Reordered(NamedTuple):
    """``exact`` means that no order has a lower peak load."""

    graph: Graph
    exact: bool


def reorder(
    graph: Graph,
    rules: Rules,
    tie_break: TieBreak = least_load,
    *,
    moves: int = MOVES,
    deadline: float = math.inf,
) -> Reordered:
    """The order of least peak load that was found, which is never above that of the given order.

    Each stretch between cut points is searched on its own, called subgraphs first.
    """
    before = {scope: predecessors(scope) for scope in graph._scopes}
    parts = {scope: list(stretches(masks)) for scope, masks in before.items()}
    free_steps = sum(len(steps) for each in parts.values() for steps in each if len(steps) > 1)
    width = max(1, moves // max(free_steps, 1))
    peaks: dict[Scope, int] = {}
    rank: dict[str, int] = {}
    exact = _loads_are_exact(graph)
    for scope in graph._scopes:
        loads = Loads(graph, scope, rules, peaks)
        search = OrderSearch(loads, before[scope], tie_break, deadline)
        live, peak, bound = loads.start, loads.entry, loads.entry
        for steps in parts[scope]:
            found = search.best(steps, live, width)
            _, live = loads.along(steps, (1 << steps.start) - 1, live)
            peak, bound = max(peak, found.peak), max(bound, found.bound)
            rank.update(zip((scope.steps[index].operator.name for index in found.order), steps, strict=True))
        peaks[scope] = peak
        exact = exact and peak == bound
    order = [
        name
        for each in graph._bodies
        for name in sorted((operator.name for operator in each.operators), key=lambda name: rank.get(name, 0))
    ]
    return Reordered(graph.with_order(order), exact)


def _loads_are_exact(graph: Graph) -> bool:
    """Loads leave out what a subgraph holds between two calls, and outputs that nothing makes."""
    steps = [step for scope in graph._scopes for step in scope.steps]
    calls = Counter(callee for step in steps for callee in step.calls)
    made = sum(len(step.makes) for step in steps) + sum(
        len(s.local.intersection(s.inputs)) for s in graph._scopes
    )
    return max(calls.values(), default=0) <= 1 and made == sum(len(scope.local) for scope in graph._scopes)
