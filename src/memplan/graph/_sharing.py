"""Which outputs take the bytes of an input: views, overwriting in place, and partial overlap."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.graph._graph import Graph
from memplan.graph._scopes import Scope, Step


@dataclass(frozen=True)
class Rules:
    """The sharing that is allowed. ``permits(output, input)`` can veto putting a pair at one offset."""

    in_place: bool = False
    overlap: bool = False
    permits: Callable[[str, str], bool] = lambda output, source: True

    @property
    def names(self) -> list[str]:
        return [name for name, on in (("in-place", self.in_place), ("overlap", self.overlap)) if on]


class Offer(NamedTuple):
    """If ``source`` dies at a step, ``output`` may overwrite it, or lie ``clearance`` bytes below it."""

    output: str
    source: str
    clearance: int | None
    saving: int


class Groups:
    """What a scope may share whatever its order. A group is a block and its views, named after the block."""

    def __init__(self, graph: Graph, scope: Scope, rules: Rules) -> None:
        self._storage, self._rules = graph._storage, rules
        self.sizes = {name: self._storage.blocks[name].size for name in scope.local}
        self.group = {name: name for name in scope.local}
        changed = {block for step in scope.steps for block in step.changes}
        for step in scope.steps:
            if self._is_view(step, changed):
                self.group[step.operator.outputs[0]] = self.group[step.operator.inputs[0]]
        self.kept = {self.group[block] for block in scope.outputs if block in scope.local}
        self.users: dict[str, int] = defaultdict(int)
        for index, step in enumerate(scope.steps):
            for block in scope.local.intersection(step.uses):
                self.users[self.group[block]] |= 1 << index
        self.offers = [sorted(self._offers(step), key=lambda offer: -offer.saving) for step in scope.steps]

    def offer_taken(self, index: int, done: int) -> Offer | None:
        """The best offer of a step whose source has no user left once the steps ``done`` have run."""
        finished = done | 1 << index
        return next((o for o in self.offers[index] if not self.users[self.group[o.source]] & ~finished), None)

    def _is_view(self, step: Step, changed: set[str]) -> bool:
        if not (self._rules.in_place and step.operator.view):
            return False
        output, source = step.operator.outputs[0], step.operator.inputs[0]
        same_size = 0 < self.sizes.get(source, 0) == self.sizes.get(output)
        return same_size and changed.isdisjoint((output, source)) and self._rules.permits(output, source)

    def _offers(self, step: Step) -> Iterator[Offer]:
        operator = step.operator
        output = operator.outputs[0] if operator.outputs else ""
        if step.calls or not self.sizes.get(output) or self.group[output] != output:
            return
        size = self.sizes[output]
        for source in operator.in_place if self._rules.in_place else ():
            fits = self._is_spare(step, source, set(operator.in_place)) and size <= self.sizes[source]
            if fits and self._rules.permits(output, source):
                yield Offer(output, source, None, size)
        for source, distance in operator.overlaps.items() if self._rules.overlap else ():
            clearance = self._storage.rounded(max(distance, 1))
            if clearance < size and self._is_spare(step, source, {source}):
                yield Offer(output, source, clearance, min(size - clearance, self.sizes[source]))

    def _is_spare(self, step: Step, source: str, safe: set[str]) -> bool:
        """Whether ``source`` is no result of the scope, and the step reads it only as ``safe`` operands."""
        if not self.sizes.get(source) or self.group[source] in self.kept or source in step.changes:
            return False
        others = [name for name in step.operator.inputs if name not in safe or name not in self.sizes]
        return all(self.group.get(block) != self.group[source] for block in self._storage.holders(others))


@dataclass
class Sharing:
    """Per block, the block whose offset it takes, and the blocks that may start within it."""

    aliases: dict[str, str] = field(default_factory=dict)
    clearances: dict[str, dict[str, int]] = field(default_factory=dict)

    def add(self, scope: Scope, groups: Groups, done_before: list[int]) -> None:
        """Take every offer, given for each step the steps that are sure to have finished before it."""
        # Buffers at one offset form a chain, as only an alias and its targets may overlap.
        chain_of: dict[str, list[str]] = {}
        for index, step in enumerate(scope.steps):
            offer = groups.offer_taken(index, done_before[index])
            ties = [(block, groups.group[block]) for block in step.makes if groups.group[block] != block]
            if offer and offer.clearance is not None:
                self.clearances[offer.output] = {offer.source: offer.clearance}
            elif offer:
                ties.append((offer.output, groups.group[offer.source]))
            for output, source in ties:
                chain = chain_of[output] = chain_of.setdefault(source, [source])
                self.aliases[output] = chain[-1]
                chain.append(output)


def sequential_sharing(graph: Graph, rules: Rules) -> Sharing:
    sharing = Sharing()
    for scope in graph._scopes if rules.names else ():
        sharing.add(
            scope, Groups(graph, scope, rules), [(1 << index) - 1 for index in range(len(scope.steps))]
        )
    return sharing
