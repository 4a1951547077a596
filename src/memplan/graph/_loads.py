"""The bytes that are live at each step of any order, with sharing counted."""

from collections.abc import Iterable, Mapping

from memplan.graph._graph import Graph
from memplan.graph._scopes import Scope
from memplan.graph._sharing import Groups, Rules


class Loads:
    """The loads of one scope. What is live between steps depends on which have run, not on their order."""

    def __init__(self, graph: Graph, scope: Scope, rules: Rules, inner_peaks: Mapping[Scope, int]) -> None:
        self.groups = groups = Groups(graph, scope, rules)
        inputs = [block for block in scope.inputs if block in scope.local]
        self.entry = sum(groups.sizes[block] for block in inputs)
        self.start = sum(groups.sizes[b] for b in inputs if groups.users[b] or b in groups.kept)
        self._makers = dict.fromkeys(inputs, 0)
        self._made, self._passing, self._mortal = [], [], []
        for index, step in enumerate(scope.steps):
            self._makers.update((b, 1 << index) for b in step.makes if groups.group[b] == b)
            self._made.append(sum(groups.sizes[b] for b in step.makes if groups.group[b] == b))
            scratch = sum(map(graph._storage.rounded, step.operator.scratch))
            self._passing.append(scratch + max((inner_peaks[callee] for callee in step.calls), default=0))
            touched = {groups.group[b] for b in scope.local.intersection((*step.uses, *step.makes))}
            self._mortal.append([(groups.users[b], groups.sizes[b]) for b in touched - groups.kept])

    def advance(self, index: int, done: int, live: int) -> tuple[int, int]:
        """The load while a step runs after the steps ``done``, and the bytes that stay live after it."""
        live += self._made[index]
        load = live + self._passing[index]
        if self.groups.offers[index] and (offer := self.groups.offer_taken(index, done)):
            load -= offer.saving
        waiting = ~(done | 1 << index)
        for users, size in self._mortal[index]:
            if not users & waiting:
                live -= size
        return load, live

    def unavoidable(self, index: int, earlier: int, later: int) -> int:
        """The least load of a step that has the steps ``earlier`` before it and ``later`` after it."""
        groups, bit = self.groups, 1 << index
        load = self._passing[index] + sum(
            groups.sizes[block]
            for block, maker in self._makers.items()
            if not maker & ~(earlier | bit)
            if block in groups.kept or (groups.users[block] | maker) & (later | bit)
        )
        offer = groups.offer_taken(index, ~later)
        return load - offer.saving if offer else load

    def along(self, order: Iterable[int], done: int, live: int) -> tuple[list[int], int]:
        """The load at each of these steps, and the bytes that stay live after the last."""
        loads = []
        for index in order:
            load, live = self.advance(index, done, live)
            done |= 1 << index
            loads.append(load)
        return loads, live


def peak_load(graph: Graph, rules: Rules) -> int:
    """The most bytes of intermediates and scratch live at once. No plan for this order is smaller."""
    peaks: dict[Scope, int] = {}
    for scope in graph._scopes:
        loads = Loads(graph, scope, rules, peaks)
        peaks[scope] = max([loads.entry, *loads.along(range(len(scope.steps)), 0, loads.start)[0]])
    return peaks[graph._lowered.main]
