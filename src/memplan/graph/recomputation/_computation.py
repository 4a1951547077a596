"""A graph as the search for recomputation sees it: numbered operators that read and make numbered values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from memplan.graph._graph import Graph
from memplan.graph._lowering import ENTRY
from memplan.graph._nodes import ValueKind
from memplan.graph.recomputation._repeats import repeatable_steps
from memplan.model import MAX_TOTAL_BYTES, InputError

# The operators in the order in which they run, each once for every run.
Runs = Sequence[int]


@dataclass(frozen=True)
class Computation:
    """Operators are numbered in the given order. Only the values that take bytes are listed."""

    operator_names: list[str]
    costs: list[int]
    repeatable: list[bool]
    extra_bytes: list[int]  # each operator's scratch, and the state, which is always live
    reads: list[list[int]]
    makes: list[list[int]]
    before: list[list[int]]  # the operators that must have run before each one can
    value_names: list[str]
    sizes: list[int]
    makers: list[int]  # ENTRY for an input
    is_output: list[bool]
    entry_bytes: int  # what is live before the first operator runs

    @classmethod
    def of(cls, graph: Graph) -> "Computation":
        scope = graph._lowered.main
        table = graph._table
        _check_supported(graph)
        names = [name for name in scope.makers if table.sizes[name]]
        numbers = {name: number for number, name in enumerate(names)}
        state = sum(size for name, size in table.sizes.items() if table.owners[name].kind == ValueKind.STATE)
        outputs = set(scope.outputs)
        return cls(
            operator_names=[step.operator.name for step in scope.steps],
            costs=[step.operator.cost for step in scope.steps],
            repeatable=repeatable_steps(graph),
            extra_bytes=[state + sum(map(table.rounded, step.operator.scratch)) for step in scope.steps],
            reads=[[numbers[name] for name in step.uses if name in numbers] for step in scope.steps],
            makes=[[numbers[name] for name in step.makes if name in numbers] for step in scope.steps],
            before=[sorted(earlier) for earlier in scope.predecessors],
            value_names=names,
            sizes=[table.sizes[name] for name in names],
            makers=[scope.makers[name] for name in names],
            is_output=[name in outputs for name in names],
            entry_bytes=state + sum(table.sizes[name] for name in names if scope.makers[name] == ENTRY),
        )

    @property
    def count(self) -> int:
        return len(self.costs)

    @cached_property
    def readers(self) -> list[list[int]]:
        return _inverted(self.reads, len(self.sizes))

    @cached_property
    def after(self) -> list[list[int]]:
        return _inverted(self.before, self.count)

    def ancestors(self, operator: int) -> set[int]:
        return _reached(self.before, operator)

    def descendants(self, operator: int) -> set[int]:
        return _reached(self.after, operator)

    def ordered_with(self, moments: Sequence[int]) -> set[int]:
        """The operators that first run in a known order with each of these, as one depends on the other."""
        return set.intersection(*(self.ancestors(each) | self.descendants(each) for each in moments))

    def operand_bytes(self, operator: int) -> int:
        """What is live while an operator runs, whatever the order."""
        operands = [*self.reads[operator], *self.makes[operator]]
        return self.extra_bytes[operator] + sum(self.sizes[value] for value in operands)

    def extra_cost(self, runs: Runs) -> int:
        return sum(self.costs[operator] for operator in runs) - sum(self.costs)

    def loads(self, runs: Runs) -> list[int]:
        """The bytes that are live during each run."""
        live = list(self.is_output)
        held = sum(size for size, is_live in zip(self.sizes, live, strict=True) if is_live)
        loads = []
        for operator in reversed(runs):
            for value in (*self.reads[operator], *self.makes[operator]):
                if not live[value]:
                    live[value] = True
                    held += self.sizes[value]
            loads.append(held + self.extra_bytes[operator])
            for value in self.makes[operator]:
                live[value] = False
                held -= self.sizes[value]
        return loads[::-1]

    def fullest_moments(self, runs: Runs) -> list[tuple[int, int]]:
        """Each operator with the highest load of its first run and the repeats just before, highest first."""
        loads: dict[int, tuple[int, bool]] = {}
        load_of_repeats = 0
        for operator, load in zip(runs, self.loads(runs), strict=True):
            if operator in loads:
                load_of_repeats = max(load_of_repeats, load)
            else:
                # Of two operators with the same load, the one that has it itself says more.
                loads[operator] = max((load, True), (load_of_repeats, False))
                load_of_repeats = 0
        return [(each, loads[each][0]) for each in sorted(loads, key=loads.__getitem__, reverse=True)]

    def peak(self, runs: Runs) -> int:
        return max([self.entry_bytes, *self.loads(runs)])


def _inverted(lists: Sequence[Sequence[int]], count: int) -> list[list[int]]:
    inverse: list[list[int]] = [[] for _ in range(count)]
    for owner, members in enumerate(lists):
        for member in members:
            inverse[member].append(owner)
    return inverse


def _reached(neighbours: Sequence[Sequence[int]], start: int) -> set[int]:
    reached: set[int] = set()
    frontier = {start}
    while frontier:
        frontier = {other for each in frontier for other in neighbours[each]} - reached
        reached |= frontier
    return reached


def _check_supported(graph: Graph) -> None:
    scope = graph._lowered.main
    for step in scope.steps:
        if step.calls:
            raise step.operator._error("it calls a subgraph, which `max_peak` does not support")
    for name, maker in scope.makers.items():
        if maker == len(scope.steps):
            raise InputError(f"no operator makes the output {name!r}, which `max_peak` does not support")
    scratch = sum(sum(step.operator.scratch) for step in scope.steps)
    if (total := scratch + sum(graph._table.sizes.values())) > MAX_TOTAL_BYTES:
        raise InputError(f"the values add up to {total:,} bytes; the limit is {MAX_TOTAL_BYTES:,}")
