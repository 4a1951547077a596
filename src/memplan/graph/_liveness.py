"""When each buffer is live if operators run one at a time. The clock is that of TFLite Micro."""

from collections.abc import Iterable

from memplan.graph._graph import Graph
from memplan.graph._nodes import Operator
from memplan.graph._scopes import Scope

UNUSED = (-1, 0)


def scratch_names(operator: Operator) -> list[str]:
    return [f"{operator.name}/scratch{index}" for index in range(len(operator.scratch))]


class Timeline:
    """Half-open ``lifetimes`` by buffer name, and the operator running at each step.

    Inputs are live at step 0. Each operator takes a step, and so does the entry to each subgraph.
    A subgraph that is called twice has one lifetime per buffer, from the first call to the second.
    """

    def __init__(self, graph: Graph) -> None:
        self.lifetimes: dict[str, tuple[int, int]] = {}
        self.running: list[Operator | None] = [None]
        self._visit(graph._lowered.main)

    def _visit(self, scope: Scope) -> None:
        self._touch(scope.inputs)
        for step in scope.steps:
            self.running.append(step.operator)
            written = [*step.makes, *scratch_names(step.operator)]
            self._touch(written)
            for callee in step.calls:
                self.running.append(step.operator)
                self._visit(callee)
            self._touch([*step.uses, *written])
        self._touch(scope.outputs)

    def _touch(self, names: Iterable[str]) -> None:
        end = len(self.running)
        for name in names:
            start, _ = self.lifetimes.get(name, (end - 1, end))
            self.lifetimes[name] = start, end
