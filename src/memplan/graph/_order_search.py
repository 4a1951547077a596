"""The order of least peak between two cut points, by dynamic programming over the sets of finished steps."""

import heapq
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from memplan.graph._dependencies import ancestors, members
from memplan.graph._loads import Loads

# Of two ways to finish the same steps with the same peak, the one with the lower sum of these is kept.
TieBreak = Callable[[int, int, int], int]  # (position, step, load)

_FIRST_WIDTH = 32
_STEPS_TO_BOUND = 8


class _State(NamedTuple):
    peak: int
    penalty: int
    live: int
    ready: int
    trail: tuple[int, Any] | None  # the last step, and the trail before it


class Found(NamedTuple):
    """An order, its peak, and a bound that no order of these steps goes below."""

    order: list[int]
    peak: int
    bound: int


def stretches(before: list[int]) -> Iterator[range]:
    """Split the steps at the cut points: places where every earlier step must precede every later one."""
    closed = ancestors(before)
    cuts, common = [len(before)], -1
    for index in reversed(range(len(before))):
        common &= closed[index]
        if common == (1 << index) - 1:
            cuts.append(index)
    cuts.reverse()
    return map(range, cuts, cuts[1:])


class OrderSearch:
    """Exact until a position has more than ``width`` moves to try; then it keeps the lightest: a beam."""

    def __init__(self, loads: Loads, before: list[int], tie_break: TieBreak, deadline: float) -> None:
        self._loads, self._before, self._tie_break, self._deadline = loads, before, tie_break, deadline
        self._ancestors = ancestors(before)
        self._after: list[list[int]] = [[] for _ in before]
        for index, mask in enumerate(before):
            for earlier in members(mask):
                self._after[earlier].append(index)

    def best(self, steps: range, live: int, width: int) -> Found:
        """The best order found for one stretch; the given one unless another has a lower peak."""
        done = (1 << steps.start) - 1
        given = max(self._loads.along(steps, done, live)[0])
        found = Found(list(steps), given, given if len(steps) == 1 else 0)
        # A narrow pass is quick, and what it finds prunes the wide one.
        for each_width in sorted({min(width, _FIRST_WIDTH), width}):
            if found.bound < found.peak:
                found = found._replace(bound=max(found.bound, self._bound(found.order, done, live)))
            if found.bound < found.peak:
                found = self._improve(found, steps, live, each_width)
        return found

    def _bound(self, order: list[int], done: int, live: int) -> int:
        """What the heaviest steps of this order need in any order."""
        loads, _ = self._loads.along(order, done, live)
        bound = 0
        for _, index in heapq.nlargest(_STEPS_TO_BOUND, zip(loads, order, strict=True)):
            later = sum(1 << step for step, earlier in enumerate(self._ancestors) if earlier >> index & 1)
            bound = max(bound, self._loads.unavoidable(index, self._ancestors[index], later))
        return bound

    def _improve(self, known: Found, steps: range, live: int, width: int) -> Found:
        done = (1 << steps.start) - 1
        ready = sum(1 << index for index in steps if not self._before[index] & ~done)
        layer = {done: _State(known.bound, 0, live, ready, None)}
        least_dropped = math.inf
        for position in steps:
            if time.monotonic() > self._deadline:
                return known
            layer, dropped = _lightest(self._next_layer(layer, position, steps.stop, known.peak), width)
            least_dropped = min(least_dropped, dropped)
        order, peak = known.order, known.peak
        for state in layer.values():
            order, peak = _unwind(state.trail), state.peak
        return Found(order, peak, int(min(peak, least_dropped)))

    def _next_layer(
        self, layer: dict[int, _State], position: int, stop: int, limit: int
    ) -> dict[int, _State]:
        following: dict[int, _State] = {}
        for done, state in layer.items():
            for index, load, live in self._moves(done, state):
                if load >= limit:
                    continue
                finished = done | 1 << index
                score = max(state.peak, load), state.penalty + self._tie_break(position, index, load)
                if (known := following.get(finished)) is None:
                    freed = (i for i in self._after[index] if i < stop and not self._before[i] & ~finished)
                    ready = state.ready & ~finished | sum(1 << i for i in freed)
                elif score < known[:2]:
                    ready = known.ready
                else:
                    continue
                following[finished] = _State(*score, live, ready, (index, state.trail))
        return following

    def _moves(self, done: int, state: _State) -> list[tuple[int, int, int]]:
        moves = []
        for index in members(state.ready):
            load, live = self._loads.advance(index, done, state.live)
            # A step that raises neither the peak nor what stays live cannot be better done later.
            if load <= state.peak and live <= state.live:
                return [(index, load, live)]
            moves.append((index, load, live))
        return moves


def _lightest(layer: dict[int, _State], width: int) -> tuple[dict[int, _State], float]:
    """The states whose moves fill the width, and the least peak among the others."""
    kept: dict[int, _State] = {}
    for done, state in sorted(layer.items(), key=lambda entry: (entry[1].peak, entry[1].live)):
        if width <= 0:
            return kept, state.peak
        kept[done] = state
        width -= state.ready.bit_count()
    return kept, math.inf


def _unwind(trail: tuple[int, Any] | None) -> list[int]:
    order = []
    while trail:
        index, trail = trail
        order.append(index)
    return order[::-1]
