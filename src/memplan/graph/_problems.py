"""The schedules that some rules allow for a graph, the Problem of each, and relaxations that cover many."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from memplan.graph._graph import Graph, Order, given_order, names_of, order_of
from memplan.graph._liveness import UNUSED, Liveness, LiveRanges, ParallelRanges, scratch_names
from memplan.graph._lowering import ENTRY, Scope, Step
from memplan.graph._ordering import MOVES, Loads, OrderSearch, heaviest_path, loads_of
from memplan.graph._schedule import Copy, Pair, PairKind, Rules, Schedule, origin_of, with_copies
from memplan.graph._sharing import VIEWS, Groups, Offer, Offers
from memplan.model import (
    ALWAYS_LIVE,
    DEFAULT_POOLS,
    Alias,
    Buffer,
    InputError,
    Kind,
    Plan,
    Pool,
    PoolKind,
    Problem,
    labels,
    listed,
    with_origin,
)

_WITH_CONSTANTS = (*DEFAULT_POOLS, Pool("constants", kind=PoolKind.CONSTANT))
# An estimate must not cost as much as the search that it stands in for.
_QUICK_MOVES = MOVES // 10

# Keywords of Buffer, by the buffer's name.
_Fields = dict[str, dict[str, Any]]


def to_problem(
    graph: Graph,
    *,
    in_place: bool = False,
    overlap: bool = False,
    parallel: bool = False,
    pools: Iterable[Pool] | None = None,
) -> Problem:
    """The buffers that ``graph`` needs: its tensors and cells in the order declared, then its scratch.

    Parameters
    ----------
    in_place
        Views, slices and parts lie inside each other, and outputs overwrite inputs that die there, wherever
        the operators allow. :func:`solve_graph` chooses among these pairs instead.
    overlap
        Outputs may run partly into inputs that die there, as operators allow.
    parallel
        Give conflicts instead of lifetimes, so that a plan is safe under every schedule.
    pools
        By default ``main``, and the read-only pool ``constants`` if the graph has any. If a pool has an
        access cost, each buffer's uses and accesses are counted from the graph.
    """
    space = ScheduleSpace(graph, Rules(in_place, overlap, parallel=parallel), pools)
    return space.problem(space.greedy(space.given_order))


def first_schedule(graph: Graph, rules: Rules) -> Schedule:
    """A schedule without a solve: the given order or that of a quick search, sharing wherever it can."""
    space = ScheduleSpace(graph, rules)
    return space.greedy(space.quick_order())


def schedule_problem(graph: Graph, schedule: Schedule, pools: Iterable[Pool] | None = None) -> Problem:
    """The problem of one schedule. Raises InputError if its order or one of its pairs is not allowed."""
    return ScheduleSpace(graph, schedule.rules, pools, schedule.copies).problem(schedule)


def schedule_of_plan(
    graph: Graph, rules: Rules, plan: Plan, order: Iterable[str] | None = None, copies: Sequence[Copy] = ()
) -> Schedule:
    """The schedule that shares just where the offsets of ``plan`` do, as far as ``rules`` allow."""
    space = ScheduleSpace(graph, rules, None, copies)
    steps = space.given_order if order is None else order_of(space.graph, labels(order, "an operator order"))
    return space.schedule(steps, {offer.pair for offer in space.choices if is_placed(offer, plan)})


def peak_load(graph: Graph, rules: Rules) -> int:
    """The least bytes of intermediates and scratch live at the peak, with any sharing that ``rules`` allow.

    It is for the given order, in linear time, or with ``rules.reorder`` for that of a quick search.
    """
    space = ScheduleSpace(graph, rules)
    return space.loads(space.quick_order())[space.main].peak


def step_loads(graph: Graph, rules: Rules) -> list[int]:
    """What :func:`peak_load` counts, for each operator of the main graph in the given order."""
    space = ScheduleSpace(graph, rules)
    return space.loads(space.given_order)[space.main].along


def lightest_everywhere(graph: Graph, rules: Rules) -> Graph:
    """The graph in an order with a low peak in each of its parts, as tiling may remove the highest."""
    space = ScheduleSpace(graph, replace(rules, reorder=True))
    return graph.with_order(names_of(graph, space.quick_order(everywhere=True)))


def is_placed(offer: Offer, plan: Plan) -> bool:
    """Whether ``plan`` has the pair in one pool, at the distance at which it shares."""
    ours, theirs = plan.placements.get(offer.pair.output), plan.placements.get(offer.pair.input)
    return ours is not None and theirs is not None and ours == (theirs.pool, theirs.offset + offer.offset)


class ScheduleSpace:
    """The schedules of ``graph``, which is the given one with the copies added.

    ``choices`` are the offers that a schedule may take or leave, and ``pairs`` are their pairs.
    Every method takes about linear time.
    """

    def __init__(
        self, given: Graph, rules: Rules, pools: Iterable[Pool] | None = None, copies: Sequence[Copy] = ()
    ) -> None:
        if not isinstance(given, Graph):
            raise InputError(f"a Graph is needed, not {type(given).__name__}")
        self._given = given
        self.rules = rules
        self.copies = tuple(copies)
        self.graph = graph = with_copies(given, self.copies)
        self.main = graph._lowered.main
        self.given_order = given_order(graph)
        # In parallel, a call holds all the buffers of its subgraphs at once.
        inner_rules = Rules() if rules.parallel else rules
        self.offers = {
            scope: Offers(graph._table, scope, rules if scope is self.main else inner_rules)
            for scope in graph._scopes
        }
        self.choices = [
            o for each in self.offers.values() for o in each if o.pair.kind is not PairKind.OVERLAP
        ]
        self.pairs = frozenset(offer.pair for offer in self.choices)
        self.can_reorder = rules.reorder and any(len(s.segments) < len(s.steps) for s in graph._scopes)
        self.requests = dict(self._requests())
        constants = any(request["kind"] is Kind.CONSTANT for request in self.requests.values())
        self.pools = Problem([], _WITH_CONSTANTS if pools is None and constants else pools).pools
        self.counts_traffic = any(pool.access_cost for pool in self.pools)
        self._latest: tuple[Order, dict[Scope, Loads]] | None = None

    def quick_order(self, *, everywhere: bool = False) -> Order:
        if not self.can_reorder:
            return self.given_order
        search = OrderSearch(self.offers)
        return search.best(_QUICK_MOVES, everywhere=everywhere, most_moves=4 * _QUICK_MOVES).order

    def loads(self, order: Order) -> dict[Scope, Loads]:
        """The loads of every scope. Those of the latest order are kept, as callers often ask again."""
        if self._latest is None or self._latest[0] is not order:
            self._latest = order, loads_of(self.offers, order)
        return self._latest[1]

    def schedule(self, order: Order, wanted: Container[Pair], widest: float = math.inf) -> Schedule:
        """The schedule that shares the ``wanted`` pairs where that is safe, and allows every safe overlap."""
        pairs = tuple(offer.pair for each in self.groups(order, wanted, widest) for offer in each.taken)
        return Schedule(names_of(self.graph, order), pairs, self.copies, self.rules.parallel)

    def greedy(self, order: Order, wanted: Container[Pair] | None = None) -> Schedule:
        """As :meth:`schedule`, by default for all pairs, but with no group wider than the peak load.

        Slices and parts can chain without end, as when each strip keeps rows of the one before.
        """
        widest = math.inf
        if any(offer.offset for offer in self.choices):
            sizes = self.graph._table.sizes
            widest = max(self.loads(order)[self.main].peak, *(sizes[o.pair.output] for o in self.choices))
        return self.schedule(order, self.pairs if wanted is None else wanted, widest)

    def groups(self, order: Order, wanted: Container[Pair], widest: float = math.inf) -> list[Groups]:
        def ranges(scope: Scope) -> LiveRanges:
            in_parallel = self.rules.parallel and scope is self.main
            return self._parallel if in_parallel else LiveRanges(scope, order[scope])

        return [
            Groups(each, ranges(s), wanted, widest) for s, each in self.offers.items() if any(each.by_step)
        ]

    def problem(self, schedule: Schedule, *, spilling: bool = False) -> Problem:
        """The problem of one schedule. For ``spilling`` it always has uses, and constants may move."""
        if spilling:
            self._check_written_once()
        order = order_of(self.graph, schedule.order)
        pairs = set(schedule.pairs)
        groups = self.groups(order, pairs)
        taken = [offer for each in groups for offer in each.taken if offer.pair in pairs]
        if unsafe := pairs.difference(offer.pair for offer in taken):
            raise InputError(f"{listed(sorted(p.output for p in unsafe))} cannot share bytes in this order")
        fields = _aliases(groups)
        origin = origin_of(schedule, self._given)
        for offer in taken:
            if offer.pair.kind is PairKind.OVERLAP:
                fields[offer.pair.output].setdefault("clearances", {})[offer.pair.input] = offer.offset
        liveness = Liveness(self.graph, order)
        if self.rules.parallel:
            self._add_conflicts(fields, self._parallel.conflicts())
        else:
            self._add_lifetimes(fields, liveness.lifetimes, UNUSED)
            running = tuple(operator.name if operator else "" for operator in liveness.running)
            origin = replace(origin, operators=running)
        if self.counts_traffic or spilling:
            self._add_accesses(fields, pairs, liveness)
        return with_origin(self._problem(fields, spilling), origin)

    def relaxation(self, order: Order | None, tied: Set[Pair], apart: Set[Pair]) -> Problem | None:
        """A problem whose optimum is no higher than that of any schedule that shares all the pairs ``tied``
        and none of those ``apart``, in this order or, for None, in any. None if there is no such schedule.

        For any order, time is a path through the dependencies, and a buffer is live where it must be. Of the
        buffers that could hold one piece of data, one at a time counts as live. An output that could
        overwrite its input may start anywhere below it.
        """
        groups = self.groups(order, tied) if order else []
        order = order or self._heaviest_paths()
        # Further pairs can put a part in its place, but mend no other refusal.
        if any(pair.kind is not PairKind.PART for each in groups for pair in each.refused):
            return None
        fields = _aliases(groups)
        if self.rules.parallel:
            self._add_conflicts(fields, self._sure_conflicts(apart))
        else:
            liveness = Liveness(self.graph, order, first_calls_only=True)
            group_of = {name: group for each in groups for name, group in each.group.items()}
            for scope in liveness.times:
                _relax_sharing(self.offers[scope], liveness, group_of, apart, fields)
            self._add_lifetimes(fields, liveness.lifetimes, (0, 0))
        if self.counts_traffic:
            self._add_accesses(fields, self.pairs - apart, None)
        return self._problem(fields, spilling=False)

    def spilling_relaxation(self) -> Problem:
        """A problem to spill that needs no more traffic than any schedule.

        With reordering it has only the steps of one path. No two of its buffers could share bytes: each step
        has a second half, in which an output that could overwrite an input is written, and a view is left out
        if its data could be in use under another name.
        """
        liveness = Liveness(self.graph, self._heaviest_paths() if self.can_reorder else self.given_order)
        counted: _Fields = defaultdict(dict)
        self._add_accesses(counted, self.pairs, liveness)
        on_path = liveness.ranges[self.main].position
        views = {o.pair.output for o in self.choices if o.pair.kind in VIEWS}
        overwriting = {o.pair.output for o in self.choices if o.step in on_path} - views
        fields: _Fields = defaultdict(dict)
        self._add_lifetimes(fields, {}, (0, 0))
        held_until: dict[int, int] = defaultdict(int)
        used = {name: sorted(each["uses"]) for name, each in counted.items() if "uses" in each}
        for name in sorted(used, key=lambda name: liveness.lifetimes.get(name, UNUSED)):
            uses = [2 * step for step in used[name]]
            uses[0] += name in overwriting
            pieces = self.offers[self.main].pieces.get(name, ())
            if name in views and (self.can_reorder or any(held_until[piece] > uses[0] for piece in pieces)):
                continue
            fields[name]["uses"] = uses
            if "lifetime" in fields[name]:
                # What is made off the path may as well be made by its first use on it.
                end = max(2 * liveness.lifetimes[name][1] - 1, uses[-1] + 1)
                fields[name]["lifetime"] = (uses[0], end)
                held_until.update({piece: max(end, held_until[piece]) for piece in pieces})
        return self._problem(fields, spilling=True)

    def first_loads(self) -> int:
        """The traffic that no schedule avoids: what starts in a slow pool must be read from it once."""
        fields: _Fields = defaultdict(dict)
        self._add_accesses(fields, self.pairs, None)
        slow = {pool.name for pool in self.pools if pool.capacity is None}
        return sum(
            request["size"]
            for name, request in self.requests.items()
            if request["kind"] in (Kind.INPUT, Kind.CONSTANT)
            and fields[name]
            and slow.issuperset(request["pools"] or ())
        )

    def _heaviest_paths(self) -> Order:
        loads = self.loads(self.given_order)
        return {scope: heaviest_path(scope, loads[scope].along) for scope in self.offers}

    @cached_property
    def _parallel(self) -> ParallelRanges:
        return ParallelRanges(self.main)

    def _sure_conflicts(self, apart: Set[Pair]) -> Iterator[tuple[str, str]]:
        """The parallel conflicts that no sharing without the pairs ``apart`` could remove."""
        offers = self.offers[self.main]
        pieces = offers.pieces_without(apart)
        overwritten = defaultdict(set)
        for offer in offers:
            if offer.pair.kind not in VIEWS and offer.pair not in apart:
                overwritten[offer.pair.output].update(pieces[offer.pair.input])
        for name, other in self._parallel.conflicts():
            theirs = set(pieces.get(other, ()))
            spare = theirs & overwritten[name] and self._parallel.ends_by(other, self.main.makers[name])
            if not spare and theirs.isdisjoint(pieces.get(name, ())):
                yield name, other

    def _check_written_once(self) -> None:
        """Refuse changed buffers and calls, as spilling stores a buffer once and runs each transfer once."""
        for step in self.main.steps:
            if step.calls:
                raise step.operator._error("spilling cannot plan transfers around a call of a subgraph")
            if changed := step.changes.intersection(self.main.makers):
                raise step.operator._error(f"it changes {min(changed)!r}, which spilling does not allow")

    def _requests(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The name of each buffer, with its size, kind and pools."""
        table = self.graph._table
        roles = dict.fromkeys(self.main.inputs, Kind.INPUT) | dict.fromkeys(self.main.outputs, Kind.OUTPUT)
        for name in filter(table.is_planned, table.owners):
            kind = Kind(table.owners[name].kind)
            kind = kind if kind in ALWAYS_LIVE else roles.get(name, kind)
            yield name, {"size": table.sizes[name], "kind": kind, "pools": table.owners[name].pools}
        for operator in self.graph._all_operators:
            for name, size in zip(scratch_names(operator), operator.scratch, strict=True):
                if name in table.owners:
                    raise operator._error(f"its scratch buffer has the name of the value {name!r}")
                if size:
                    yield name, {"size": table.rounded(size), "kind": Kind.INTERMEDIATE, "pools": None}

    def _transient(self) -> Iterator[str]:
        return (name for name, request in self.requests.items() if request["kind"] not in ALWAYS_LIVE)

    def _add_lifetimes(
        self, fields: _Fields, lifetimes: Mapping[str, tuple[int, int]], default: tuple[int, int]
    ) -> None:
        for name in self._transient():
            fields[name]["lifetime"] = lifetimes.get(name, default)

    def _add_conflicts(self, fields: _Fields, conflicts: Iterable[tuple[str, str]]) -> None:
        for name in self._transient():
            fields[name]["conflicts"] = []
        for name, other in conflicts:
            if name in self.requests and other in self.requests:
                fields[name]["conflicts"].append(other)

    def _add_accesses(self, fields: _Fields, shared: Container[Pair], liveness: Liveness | None) -> None:
        """Count the bytes read and written in one run; with ``liveness``, at its steps, which are listed."""
        runs = Counter({self.main: 1})
        for scope in reversed(self.graph._scopes):
            views = [[o.pair for o in each if o.pair.kind in VIEWS] for each in self.offers[scope].by_step]
            copied_in = () if scope is self.main else scope.inputs
            moved = {ENTRY: {name: self.graph._table.sizes[name] for name in copied_in}}
            for index, step in enumerate(scope.steps):
                moved[index] = self._bytes_moved(step, [pair for pair in views[index] if pair in shared])
                for callee in step.calls:
                    runs[callee] += runs[scope]
            for index, each in moved.items():
                if liveness and index != ENTRY and index not in liveness.ranges[scope].position:
                    continue
                for name, count in each.items():
                    if count > 0:
                        fields[name]["accesses"] = fields[name].get("accesses", 0) + count * runs[scope]
                    if count > 0 and liveness:
                        position = liveness.ranges[scope].position.get(index, ENTRY)
                        fields[name].setdefault("uses", []).extend(liveness.times[scope][position])

    def _bytes_moved(self, step: Step, shared: list[Pair]) -> dict[str, int]:
        """The bytes of each buffer that the operator reads or writes. It need not copy a view that shares."""
        operator, table = step.operator, self.graph._table
        named = {n for of in operator.aliases.values() for n in ([of] if isinstance(of, str) else of)}
        read = table.holders(
            name for name in operator.inputs if name not in named or name in operator.mutates
        )
        touched = [*read, *table.leaves(operator.outputs), *scratch_names(operator)]
        moved = {name: self.requests[name]["size"] for name in touched if name in self.requests}
        only_slices = operator.slices and operator.slices.keys() == set(operator.outputs)
        if only_slices and operator.inputs[0] in moved:
            moved[operator.inputs[0]] = sum(table.sizes.get(name, 0) for name in operator.slices)
        for _, output, source in shared:
            for name in (output, source):
                moved[name] = moved.get(name, 0) - min(table.sizes[output], table.sizes[source])
        return moved

    def _problem(self, fields: _Fields, spilling: bool) -> Problem:
        # Where traffic counts, a constant that has no pool of its own stays where it starts: in the slowest.
        stays = self.counts_traffic and not spilling and all(p.kind is PoolKind.WORKSPACE for p in self.pools)
        slowest = max(reversed(self.pools), key=lambda pool: pool.access_cost).name
        buffers = []
        for name, request in self.requests.items():
            if stays and request["kind"] is Kind.CONSTANT and request["pools"] is None:
                fields[name]["pools"] = [slowest]
            if spilling and request["kind"] is Kind.OUTPUT and name in self.main.inputs:
                fields[name]["kind"] = Kind.INPUT  # An output would be taken to be written at its first use.
            buffers.append(Buffer(name, alignment=self.graph.alignment, **(request | fields[name])))
        return Problem(buffers, self.pools, name=self.graph.name)


def _aliases(groups: Iterable[Groups]) -> _Fields:
    """Each group as one chain of aliases, since only an alias and its targets may overlap in a Problem."""
    fields: _Fields = defaultdict(dict)
    for each in groups:
        for members in each.members():
            for earlier, name in pairwise(members):
                fields[name]["alias"] = Alias(earlier, each.offset[name] - each.offset[earlier])
    return fields


def _shorten_views(
    ranges: LiveRanges,
    pieces: Mapping[str, list[int]],
    groups: Mapping[str, object],
    lifetimes: dict[str, tuple[int, int]],
) -> None:
    """Delay each buffer until no earlier one holds a piece of its data, unless the two are in one group."""
    made = [name for name in ranges.first if name in lifetimes]
    # For each piece, the two groups that hold it the longest, and until when.
    holders: dict[int, dict[object, int]] = defaultdict(dict)
    for name in sorted(made, key=lambda name: (lifetimes[name][0], ranges.scope.makers[name])):
        start, end = lifetimes[name]
        group = groups.get(name, name)
        others = (until for p in pieces[name] for other, until in holders[p].items() if other != group)
        start = min(end, max(start, max(others, default=start)))
        lifetimes[name] = start, end
        for held in (holders[piece] for piece in pieces[name] if start < end):
            held[group] = max(end, held.get(group, end))
            if len(held) > 2:
                del held[min(held, key=held.__getitem__)]


def _relax_sharing(
    offers: Offers, liveness: Liveness, groups: Mapping[str, object], apart: Set[Pair], fields: _Fields
) -> None:
    """Shorten lifetimes and add clearances, so that no conflict is left which sharing could remove."""
    pieces = offers.pieces_without(apart)
    ranges = liveness.ranges[offers.scope]
    lifetimes = liveness.lifetimes
    _shorten_views(ranges, pieces, groups, lifetimes)
    holds_from = {name: lifetimes[name][0] for name in ranges.first if name in lifetimes}
    for (kind, output, source), index, offset in (o for o in offers if o.pair not in apart):
        if kind in VIEWS or index not in ranges.position or not ranges.ends_by(source, index):
            continue
        [now] = liveness.times[offers.scope][ranges.position[index]]
        others = (p for n in offers.scope.steps[index].uses if n != source for p in pieces.get(n, ()))
        if holds_from[source] <= now and set(pieces[source]).isdisjoint(others):
            clearances = fields[output].setdefault("clearances", {})
            clearances[source] = min(offset, clearances.get(source, offset))
        else:
            # Another buffer holds the input's data at this step, and may be overwritten along with it.
            lifetimes[output] = max(lifetimes[output][0], now + 1), lifetimes[output][1]
