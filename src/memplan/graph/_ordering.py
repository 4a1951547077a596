"""The load of each step, and the orders whose peak load is least.

The load counts each live piece of data once, however many views hold it, less what the step may overwrite.
No sharing can go below that, so the least peak over all orders is a bound for every schedule.

What is live between two steps depends on which steps have run, not on their order. Each segment between cut
points is therefore searched on its own, by dynamic programming over the sets of finished steps.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice, product
from typing import Any, NamedTuple

from memplan.analysis import bits_of
from memplan.graph._graph import Order
from memplan.graph._liveness import LiveRanges, ancestors
from memplan.graph._lowering import ENTRY, Scope
from memplan.graph._schedule import PairKind
from memplan.graph._sharing import Offers
from memplan.solver import Budget

# A move is one step tried after one set of finished steps. This many are about a second's work.
MOVES = 300_000
_ALWAYS_AFFORDABLE = 0.025
# A time limit this short asks for nothing but a first plan.
_FIRST_PLAN_ALONE = 0.001
# Sets of steps are bit masks, so a longer segment is searched in windows of this length.
_WINDOW = 4096
_FIRST_WIDTH = 32
_STEPS_TO_BOUND = 8
# Listing all the orders of a segment is given up beyond these.
_LONGEST_TO_LIST = 64
_MOST_DEAD_ENDS = 3000

# Of two ways to finish the same steps with the same peak, the one with the lower sum of these is kept.
TieBreak = Callable[[int, int, int], int]  # (position, step, load)
# Pieces of data, each as the mask of the steps that use it and its size.
_Pieces = list[tuple[int, int]]


def least_load(position: int, step: int, load: int) -> int:
    return load


def nearest_to_given(position: int, step: int, load: int) -> int:
    return abs(position - step)


class Loads:
    """The load of one scope: at its ``entry``, and ``along`` the steps in this ``order``.

    ``inner`` has the peak of each subgraph that it calls. Takes time linear in the steps.
    """

    def __init__(self, offers: Offers, order: Sequence[int], inner: Mapping[Scope, int]) -> None:
        self.offers = offers
        scope = offers.scope
        self.ranges = ranges = LiveRanges(scope, order)
        sizes = offers.piece_sizes
        end = len(order)
        self.first, self.last = [end] * len(sizes), [ENTRY] * len(sizes)
        for name, pieces in offers.pieces.items():
            for piece in pieces:
                self.first[piece] = min(self.first[piece], ranges.first[name])
                self.last[piece] = max(self.last[piece], ranges.last[name])
        # Position ENTRY is the last item of these lists.
        self.made = [0] * (end + 2)
        freed = [0] * (end + 2)
        for size, first, last in zip(sizes, self.first, self.last, strict=True):
            self.made[first] += size
            freed[last] += size
        self.entry = self.made[ENTRY]
        self.before = list(accumulate(self.made[at] - freed[at] for at in range(ENTRY, end)))
        self.passing, self.along = [], []
        for position, index in enumerate(order):
            step = scope.steps[index]
            scratch = sum(map(offers.table.rounded, step.operator.scratch))
            self.passing.append(scratch + max((inner[callee] for callee in step.calls), default=0))
            saving = 0
            for most, spare in self.overwritable(index):
                saving = max(saving, min(most, sum(sizes[p] for p in spare if self.last[p] == position)))
            self.along.append(self.before[position] + self.made[position] + self.passing[position] - saving)
        self.peak = max([self.entry, *self.along])

    def overwritable(self, index: int) -> list[tuple[int, set[int]]]:
        """The ways in which a step can save bytes: at most so many, out of those of these pieces that die."""
        offers = self.offers
        found = []
        for kind in (PairKind.IN_PLACE, PairKind.OVERLAP) if offers.by_step[index] else ():
            if chosen := [offer for offer in offers.by_step[index] if offer.pair.kind is kind]:
                sources = [offer.pair.input for offer in chosen]
                needed = self.pieces_of(n for n in offers.scope.steps[index].uses if n not in sources)
                most = offers.table.sizes[chosen[0].pair.output] - min(offer.offset for offer in chosen)
                # An output overwrites one input in place, but may run into several.
                choices = [sources] if kind is PairKind.OVERLAP else [[name] for name in sources]
                found += [(most, self.pieces_of(names) - needed) for names in choices]
        return found

    def pieces_of(self, names: Iterable[str]) -> set[int]:
        return {piece for name in names for piece in self.offers.pieces.get(name, ())}


def loads_of(offers: Mapping[Scope, Offers], order: Order) -> dict[Scope, Loads]:
    """The loads of every scope. ``offers`` has each scope after those that it calls."""
    loads: dict[Scope, Loads] = {}
    peaks: dict[Scope, int] = {}
    for scope, each in offers.items():
        loads[scope] = Loads(each, order[scope], peaks)
        peaks[scope] = loads[scope].peak
    return loads


class Reordered(NamedTuple):
    """An order, its peak load, and a bound that the peak of no order goes below."""

    order: Order
    peak: int
    bound: int


def grace_of(budget: Budget) -> float:
    """The seconds that a short step may take, even when imports have used up the time limit."""
    return 0.0 if budget.deterministic or budget.total < _FIRST_PLAN_ALONE else _ALWAYS_AFFORDABLE


class OrderSearch:
    """Searches the orders of a graph, whose scopes are the keys of ``offers`` with the main one last.

    ``spent`` counts the moves of the latest search.
    """

    def __init__(self, offers: Mapping[Scope, Offers]) -> None:
        self._offers = offers
        self._bounds = dict.fromkeys(offers, 0)
        self.spent = 0
        self._most_moves = math.inf
        self._budget = Budget.begin()

    def best(
        self,
        moves: int,
        tie_break: TieBreak = least_load,
        *,
        everywhere: bool = False,
        most_moves: float = math.inf,
        budget: Budget | None = None,
    ) -> Reordered:
        """The order of least peak that was found, which is never above that of the given order.

        Only the segments that could hold the peak are searched, unless ``everywhere`` is set. The search
        aims to spend ``moves``, and stops after ``most_moves``, or when ``budget`` ends.
        """
        self.spent = 0
        self._most_moves = most_moves
        self._budget = budget or Budget.begin()
        order: dict[Scope, list[int]] = {}
        peaks: dict[Scope, int] = {}
        for scope, offers in self._offers.items():
            loads = Loads(offers, range(len(scope.steps)), peaks)
            share = moves // len(self._offers)
            order[scope], peaks[scope], bound = self._search(loads, share, tie_break, everywhere)
            # The loads counted the peaks that were found for the subgraphs, which may not be their least.
            slack = max((peaks[c] - self._bounds[c] for step in scope.steps for c in step.calls), default=0)
            self._bounds[scope] = max(self._bounds[scope], bound - slack)
        return Reordered(order, peaks[scope], self._bounds[scope])

    def best_within(
        self, budget: Budget, share: float, tie_break: TieBreak = least_load, *, everywhere: bool = False
    ) -> Reordered:
        """:meth:`best` for this share of the whole budget, counted in moves. The clock is only a backstop."""
        most = max(share * budget.total, grace_of(budget))
        moves = int(min(1, most / 2) * MOVES)
        backstop = budget.part(max(budget.left / 2, most))
        found = self.best(moves, tie_break, everywhere=everywhere, most_moves=most * MOVES, budget=backstop)
        budget.spend(self.spent / MOVES)
        return found

    def all_orders(self, fits: Callable[[int], bool], most: int) -> list[Order] | None:
        """Every order, less some with a load that ``fits`` rejects; None if there are over ``most``."""
        per_scope = []
        count = 1
        for scope, offers in self._offers.items():
            loads = Loads(offers, range(len(scope.steps)), self._bounds)
            per_segment = []
            for steps in scope.segments:
                if len(steps) > _LONGEST_TO_LIST:
                    return None
                orders = _Segment(loads, steps).all_orders(fits, most) if len(steps) > 1 else [list(steps)]
                if orders is None or (count := count * len(orders)) > most:
                    return None
                if not orders:
                    return []
                per_segment.append(orders)
            per_scope.append([list(chain(*parts)) for parts in product(*per_segment)])
        return [dict(zip(self._offers, orders, strict=True)) for orders in product(*per_scope)]

    def _spend(self, moves: int) -> bool:
        self.spent += moves
        return self.spent <= self._most_moves and self._budget.seconds_left > 0

    def _search(
        self, loads: Loads, moves: int, tie_break: TieBreak, everywhere: bool
    ) -> tuple[list[int], int, int]:
        segments = loads.offers.scope.segments
        order = list(loads.ranges.order)
        peak = bound = max([loads.entry, *(loads.along[s.start] for s in segments if len(s) == 1)])
        windows = [
            (max(loads.along[at : min(at + _WINDOW, steps.stop)]), steps[at - steps.start :][:_WINDOW], steps)
            for steps in segments
            for at in steps[::_WINDOW]
            if len(steps) > 1
        ]
        windows = [window for window in windows if everywhere or window[0] > peak]
        width = max(1, moves // max(1, sum(len(window[1]) for window in windows)))
        for given, steps, whole in sorted(windows, key=lambda window: -window[0]):
            if (everywhere or given > peak) and self._spend(len(steps)):
                segment = _Segment(loads, steps)
                found, given, least = segment.best(given, width, tie_break, self._spend)
                order[steps.start : steps.stop] = found
                bound = max(bound, least if steps == whole else 0)
            peak = max(peak, given)
        return order, peak, bound


def heaviest_path(scope: Scope, loads: Sequence[int]) -> list[int]:
    """The steps, each waiting for the one before, whose ``loads`` add up to the most."""
    totals: list[int] = []
    for load, earlier in zip(loads, scope.predecessors, strict=True):
        totals.append(1 + load + max(map(totals.__getitem__, earlier), default=0))
    path = []
    choices = set(range(len(totals)))
    while choices:
        path.append(max(sorted(choices), key=totals.__getitem__))
        choices = scope.predecessors[path[-1]]
    return path[::-1]


class _State(NamedTuple):
    peak: int
    penalty: int
    live: int
    ready: int
    trail: tuple[int, Any] | None  # the last step, and the trail before it


class _Segment:
    """Consecutive steps of the given order, numbered from 0 here so that sets of them are short masks."""

    def __init__(self, loads: Loads, steps: range) -> None:
        scope = loads.offers.scope
        sizes = loads.offers.piece_sizes
        start = steps.start
        self._steps = steps
        self._scope = scope
        self._live = loads.before[start]
        self._made, self._passing = loads.made[start : steps.stop], loads.passing[start : steps.stop]
        self._before = [sum(1 << i - start for i in scope.predecessors[s] if i >= start) for s in steps]
        self._after = [[i - start for i in scope.successors[s] if i in steps] for s in steps]
        self._ready = sum(1 << bit for bit, mask in enumerate(self._before) if not mask)
        touched = [loads.pieces_of((*scope.steps[s].uses, *scope.steps[s].makes)) for s in steps]
        users: dict[int, int] = {}
        for bit, pieces in enumerate(touched):
            users.update((p, users.get(p, 0) | 1 << bit) for p in pieces if loads.last[p] < steps.stop)

        def mortal(pieces: Iterable[int]) -> _Pieces:
            return [(users[piece], sizes[piece]) for piece in pieces if piece in users]

        self._mortal = list(map(mortal, touched))
        self._savings = [[(most, mortal(pieces)) for most, pieces in loads.overwritable(s)] for s in steps]
        self._pieces = [(loads.first[piece] - start, mask, sizes[piece]) for piece, mask in users.items()]

    def best(
        self, peak: int, width: int, tie_break: TieBreak, spend: Callable[[int], bool]
    ) -> tuple[list[int], int, int]:
        """An order, its peak, and a bound for all orders. It is the given one unless another is lower."""
        order = list(range(len(self._steps)))
        bound = 0
        # A narrow pass is quick, and what it finds prunes the wide one.
        for each_width in sorted({min(width, _FIRST_WIDTH), width}):
            if bound < peak:
                bound = max(bound, self._unavoidable(order))
            if bound < peak:
                state, bound = self._search(bound, peak, each_width, tie_break, spend)
                order, peak = (_unwind(state.trail), state.peak) if state else (order, peak)
        return [self._steps[bit] for bit in order], peak, bound

    def all_orders(self, fits: Callable[[int], bool], most: int) -> list[list[int]] | None:
        dead_ends: set[int] = set()

        def extend(done: int, live: int, ready: int) -> Iterator[list[int]]:
            if not ready:
                yield []
            found = not ready
            for bit in bits_of(ready) if done not in dead_ends and len(dead_ends) < _MOST_DEAD_ENDS else ():
                load, after = self._advance(bit, done, live)
                if not fits(load):
                    continue
                finished = done | 1 << bit
                for rest in extend(finished, after, self._now_ready(bit, finished, ready)):
                    found = True
                    yield [self._steps[bit], *rest]
            if not found:
                dead_ends.add(done)

        orders = list(islice(extend(0, self._live, self._ready), most + 1))
        return orders if len(dead_ends) < _MOST_DEAD_ENDS else None

    def _advance(self, bit: int, done: int, live: int) -> tuple[int, int]:
        """The load while a step runs after the steps ``done``, and the bytes that stay live after it."""
        waiting = ~(done | 1 << bit)
        live += self._made[bit]
        load = full = live + self._passing[bit]
        for most, pieces in self._savings[bit]:
            load = min(load, full - min(most, sum(size for users, size in pieces if not users & waiting)))
        for users, size in self._mortal[bit]:
            if not users & waiting:
                live -= size
        return load, live

    def _now_ready(self, bit: int, finished: int, ready: int) -> int:
        return ready & ~finished | sum(1 << i for i in self._after[bit] if not self._before[i] & ~finished)

    def _unavoidable(self, order: list[int]) -> int:
        """What the heaviest steps of this order need in any order."""
        loads = []
        done = 0
        live = self._live
        for bit in order:
            load, live = self._advance(bit, done, live)
            done |= 1 << bit
            loads.append((load, bit))
        masks = ancestors(self._scope, self._steps)
        bound = 0
        for _, bit in heapq.nlargest(_STEPS_TO_BOUND, loads):
            earlier = masks[bit]
            later = sum(1 << other for other, mask in enumerate(masks) if mask >> bit & 1)
            live = self._live + sum(self._made[other] for other in bits_of(earlier))
            for maker, users, size in self._pieces:
                if (maker < 0 or earlier >> maker & 1) and not users & (later | 1 << bit):
                    live -= size
            bound = max(bound, self._advance(bit, ~later, live)[0])
        return bound

    def _search(
        self, bound: int, limit: int, width: int, tie_break: TieBreak, spend: Callable[[int], bool]
    ) -> tuple[_State | None, int]:
        """The best way to finish below ``limit``, if one is found, and a bound for all orders.

        It is exact until a position has more than ``width`` moves to try; then it keeps the lightest: a beam.
        """
        layer = {0: _State(bound, 0, self._live, self._ready, None)}
        least_dropped = math.inf
        for position in range(len(self._steps)):
            if not spend(sum(state.ready.bit_count() for state in layer.values())):
                return None, bound
            layer, dropped = _lightest(self._next_layer(layer, position, limit, tie_break), width)
            least_dropped = min(least_dropped, dropped)
        state = next(iter(layer.values()), None)
        return state, int(min(state.peak if state else limit, least_dropped))

    def _next_layer(
        self, layer: dict[int, _State], position: int, limit: int, tie_break: TieBreak
    ) -> dict[int, _State]:
        following: dict[int, _State] = {}
        for done, state in layer.items():
            for bit, load, live in self._moves(done, state):
                if load >= limit:
                    continue
                finished = done | 1 << bit
                score = max(state.peak, load), state.penalty + tie_break(position, bit, load)
                known = following.get(finished)
                if known is None or score < known[:2]:
                    ready = known.ready if known else self._now_ready(bit, finished, state.ready)
                    following[finished] = _State(*score, live, ready, (bit, state.trail))
        return following

    def _moves(self, done: int, state: _State) -> list[tuple[int, int, int]]:
        moves = []
        for bit in bits_of(state.ready):
            load, live = self._advance(bit, done, state.live)
            # A step that raises neither the peak nor what stays live cannot be better done later.
            if load <= state.peak and live <= state.live:
                return [(bit, load, live)]
            moves.append((bit, load, live))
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
        bit, trail = trail
        order.append(bit)
    return order[::-1]
