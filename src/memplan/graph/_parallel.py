"""Conflicts that cover every schedule which keeps the dependencies, with any number of operators at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from memplan.graph._dependencies import ancestors, members, predecessors
from memplan.graph._graph import Graph
from memplan.graph._liveness import scratch_names
from memplan.graph._scopes import Scope, Step
from memplan.graph._sharing import Groups, Rules, Sharing


class PartialOrder:
    """The main graph's dependency order. A call counts as one step that holds all its subgraphs' buffers."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._main = main = graph._lowered.main
        self._direct = predecessors(main)
        self._users: dict[str, int] = defaultdict(int)
        self._makers: dict[str, int] = {}
        inner: dict[Scope, set[str]] = {}
        for scope in graph._lowered.called.values():
            inner[scope] = set(scope.local).union(*(_made_by(step, inner) for step in scope.steps))
        for index, step in enumerate(main.steps):
            for name in _made_by(step, inner):
                self._makers.setdefault(name, index)
                self._users[name] |= 1 << index
            for name in step.uses:
                self._users[name] |= 1 << index

    def sharing(self, rules: Rules) -> Sharing:
        sharing = Sharing()
        sharing.add(self._main, Groups(self._graph, self._main, rules), ancestors(self._direct))
        return sharing

    def conflicts(self, names: Sequence[str]) -> dict[str, list[str]]:
        """For each buffer, the earlier ones of ``names`` that some schedule has live together with it."""
        made_after = self._made_after(names)
        outputs = set(self._main.outputs)
        # For each buffer, those that are only made once all its users have finished.
        followers = []
        for name in names:
            mask = 0 if name in outputs else made_after[-1]
            for user in members(self._users[name]):
                mask &= made_after[user]
            followers.append(mask)
        conflicts: dict[str, list[str]] = {}
        for rank, name in enumerate(names):
            earlier = members(((1 << rank) - 1) & ~followers[rank])
            conflicts[name] = [names[other] for other in earlier if not followers[other] >> rank & 1]
        return conflicts

    def _made_after(self, names: Sequence[str]) -> list[int]:
        """Per step, a mask of the buffers made only after it; last, those made by any step."""
        masks = [0] * (len(self._direct) + 1)
        made = masks.copy()
        for rank, name in enumerate(names):
            if name in self._makers:
                made[self._makers[name]] |= 1 << rank
        for index in reversed(range(len(self._direct))):
            for earlier in (*members(self._direct[index]), -1):
                masks[earlier] |= masks[index] | made[index]
        return masks


def _made_by(step: Step, inner: dict[Scope, set[str]]) -> Iterator[str]:
    yield from step.makes
    yield from scratch_names(step.operator)
    for scope in step.calls:
        yield from inner[scope]
