"""Choosing the stages and strips that minimise the peak of live bytes plus the runtime's records.

More strips lower the peak, but every copy of an operator adds to the records. So the search has three levels:

1. Given a ceiling on the peak and a stage, each strip is made as tall as fits, which takes the fewest.
2. Given a ceiling, dynamic programming over the cuts between operators covers every operator that passes it
   with stages, for the least overhead within the limit on work.
3. The overhead falls as the ceiling rises, which bounds the total between two ceilings that were tried.
   Branch and bound on that finds the best ceiling.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from memplan.graph._graph import Graph
from memplan.graph.tiling._costs import StageCosts
from memplan.graph.tiling._model import Action, Border, Layer, Network, Stage, TileStep, Tiling
from memplan.graph.tiling._strips import Template
from memplan.solver import Budget

MAX_STAGE_OPERATORS = 32
_QUICK_STAGE_OPERATORS = 6

# To be worth more overhead, a tiling must take at most this share of another's extra work.
_LESS_WORK = 0.9
# For a given size, the first allowance for overhead, and how many times the one before each further one is.
_FIRST_ALLOWANCE = 48
_OVERHEAD_STEP = 1.2
# Work is counted in strips fitted. Working out a template costs this many for each operator.
_TEMPLATE_WORK = 12
# The search's own units of work in one unit of a work limit.
_WORK_PER_UNIT = 80_000


class TilingSearch:
    """Tilings of a network whose operators, untiled, have these ``loads`` of live bytes.

    No tiling has a peak below ``floor``, which the inputs, the outputs or an operator that cannot be split
    sets. ``cut_short`` says whether ``budget`` ran out. What one call learns of a stage serves the later
    ones. The search also ends once nothing can gain more than the share ``tolerance``. If it is ``quick``, it
    tries only short stages, each in one way for each axis.
    """

    def __init__(
        self,
        network: Network,
        loads: Sequence[int],
        budget: Budget,
        tolerance: float = 0.003,
        quick: bool = False,
    ) -> None:
        self.network = network
        self._loads = loads
        self._budget = budget
        self._tolerance = tolerance
        self._quick = quick
        self.untiled = Tiling(0, 0, max(loads, default=0))
        layers, across = network.layers, network.bytes_across
        fixed = (load for layer, load in zip(layers, loads, strict=True) if not layer.windows)
        self.floor = max(across[0], across[len(layers)], *fixed)
        self.cut_short = False
        self._ways: dict[tuple[int, int], list[Stage]] = {}
        self._costs: dict[Stage, StageCosts] = {}
        self._unpaid_work = 0

    def smallest(self, most_work: float, highest_peak: float = math.inf) -> list[Tiling]:
        """Tilings within both limits that gain something, the smallest first.

        Where the untiled peak is past ``highest_peak``, a tiling may even add more than it saves.
        """
        found: list[Tiling] = []
        best = worst = self.untiled.peak * (1 if self.untiled.peak <= highest_peak else 2)
        # Each entry is a range of ceilings, led by the least size that any of them can give.
        ranges = [(self.floor, self.floor, int(min(self.untiled.peak - 1, highest_peak)), 0)]
        while ranges and not self._exhausted():
            bound, low, high, overhead = heapq.heappop(ranges)
            high, slack = min(high, best - overhead), best * self._tolerance
            if bound >= best - slack or low > high:
                continue
            ceiling = (low + high) // 2 if high - low > slack else high
            under = self._under(ceiling, most_work, best - low)
            found += under
            best = min([best, *(each.size for each in under)])
            heapq.heappush(ranges, (ceiling + 1 + overhead, ceiling + 1, high, overhead))
            if under and high - low > slack:
                heapq.heappush(ranges, (low + under[0].overhead, low, under[0].peak - 1, under[0].overhead))
        gains = (each for each in dict.fromkeys(found) if each.size < worst)
        return sorted(gains, key=lambda each: (each.size, each.extra_work))

    def cheapest(self, most_work: float, size: int) -> list[Tiling]:
        """Tilings of at most this size, by rising extra work and then by rising overhead."""
        found: list[Tiling] = []
        overhead = _FIRST_ALLOWANCE
        while (
            size - overhead >= self.floor and all(each.extra_work for each in found) and not self._exhausted()
        ):
            found += self._under(size - overhead, most_work, overhead)
            overhead = math.ceil(overhead * _OVERHEAD_STEP) + 1
        if all(each.extra_work for each in found):
            found += (each for work in (0, most_work) for each in self.smallest(work) if each.size <= size)
        return sorted(dict.fromkeys(found), key=lambda each: (each.extra_work, each.overhead))

    def under(self, most_work: float, ceiling: int) -> list[Tiling]:
        """Tilings whose peak is at most this, by rising overhead."""
        return self._under(ceiling, most_work, self.untiled.peak) if ceiling >= self.floor else []

    def _exhausted(self) -> bool:
        self._budget.spend(self._unpaid_work / _WORK_PER_UNIT)
        self._unpaid_work = 0
        self.cut_short |= self._budget.expired()
        return self.cut_short

    def finished(self, tiling: Tiling, most_work: float) -> Tiling:
        """The tiling made easy to pack: each stage turned the right way, with strips of even load."""
        covered = {position for stage in tiling.stages for position in range(stage.start, stage.stop)}
        rest = (load for position, load in enumerate(self._loads) if position not in covered)
        result, spare_work = Tiling(0, 0, max(rest, default=0)), most_work - tiling.extra_work
        for stage, backwards in zip(tiling.stages, _directions(self.network, tiling.stages), strict=True):
            costs = self._costs_of(stage._replace(boundaries=()))
            found = costs.of(stage.boundaries)
            if backwards:
                costs = self._costs_of(stage._replace(boundaries=(), backwards=True))
            ceiling = self.untiled.peak if backwards else found.peak
            best = costs.lowest(ceiling, found.overhead, found.extra_work + spare_work) or found
            result, spare_work = result.then(best), spare_work + found.extra_work - best.extra_work
        return result

    def _costs_of(self, stage: Stage) -> StageCosts:
        if stage not in self._costs:
            self._costs[stage] = StageCosts(self.network, stage)
            self._unpaid_work += _TEMPLATE_WORK * (stage.stop - stage.start)
        return self._costs[stage]

    def _under(self, ceiling: int, most_work: float, most_overhead: int) -> list[Tiling]:
        """The tilings under a ceiling that no other beats in both overhead and work, by rising overhead."""
        count = len(self._loads)
        reaching: list[list[Tiling]] = [[Tiling(0, 0, 0)]] + [[] for _ in range(count)]
        for start, load in enumerate(self._loads):
            before = _undominated(reaching[start])
            if not before:
                continue
            if load <= ceiling:
                reaching[start + 1] += [each.then(Tiling(0, 0, load)) for each in before]
            for stop in self._stops(start, ceiling):
                for stage in self._fitted(start, stop, ceiling, most_overhead - before[0].overhead):
                    longer = (each.then(stage) for each in before)
                    reaching[stop] += [
                        each
                        for each in longer
                        if each.extra_work <= most_work and each.overhead <= most_overhead
                    ]
        return _undominated(reaching[count])

    def _stops(self, start: int, ceiling: int) -> Iterator[int]:
        """Where a stage from ``start`` may end. It takes in what fits only to reach a narrow cut."""
        across, loads = self.network.bytes_across, self._loads
        end = min(start + (_QUICK_STAGE_OPERATORS if self._quick else MAX_STAGE_OPERATORS), len(loads))
        first = next((position for position in range(start, end) if loads[position] > ceiling), None)
        if first is None or across[start] >= min([ceiling + 1, *across[start + 1 : first + 1]]):
            return
        narrowest = math.inf
        for stop in range(first + 1, end + 1):
            if loads[stop - 1] > ceiling:
                narrowest = ceiling + 1
            if across[stop] < narrowest:
                narrowest = across[stop]
                yield stop

    def _fitted(self, start: int, stop: int, ceiling: int, most_overhead: int) -> list[Tiling]:
        if (start, stop) not in self._ways:
            self._ways[start, stop] = list(_ways(self.network, start, stop, self._quick))
        fitted = []
        for stage in self._ways[start, stop]:
            if not self._is_worth_trying(stage, ceiling, most_overhead) or self._exhausted():
                continue
            costs = self._costs_of(stage)
            self._unpaid_work -= costs.strips_fitted
            if tiling := costs.fit(ceiling, most_overhead):
                fitted.append(tiling)
            self._unpaid_work += costs.strips_fitted
        return _undominated(fitted)

    def _is_worth_trying(self, stage: Stage, ceiling: int, most_overhead: int) -> bool:
        """No, if a second strip costs too much, or a narrower cut lies one operator further out."""
        network, (start, stop, axis) = self.network, stage[:3]
        if sum(layer.overheads[axis] for layer in network.layers[start:stop]) > most_overhead:
            return False
        across = network.bytes_across
        earlier = start > 0 and self._loads[start - 1] > ceiling and across[start - 1] < across[start]
        later = stop < len(self._loads) and self._loads[stop] > ceiling and across[stop + 1] < across[stop]
        return not (
            (earlier and network.can_split(start - 1, stop, axis))
            or (later and network.can_split(start, stop + 1, axis))
        )


def _directions(network: Network, stages: Sequence[Stage]) -> Iterator[bool]:
    """Whether each stage should run backwards.

    A chain of tensors packs best at alternate ends of the memory. A stage whose input lies at the top frees
    it from the inside if it runs forwards, while its output grows from the bottom; and the other way round.
    """
    at_bottom: dict[str, bool] = defaultdict(bool)
    by_start, position = {stage.start: stage for stage in stages}, 0
    while position < len(network.layers):
        stage = by_start.get(position)
        layers = network.layers[position : stage.stop if stage else position + 1]
        inputs = [v for layer in layers for v in layer.inputs if network.made_at.get(v, -1) < position]
        side = at_bottom[max(inputs, key=network.sizes.__getitem__, default="")]
        if stage:
            has_views = network.is_contiguous(layers[-1].output, stage.axis)
            yield side and has_views
            side ^= has_views
        else:
            overwritten = [
                value
                for value in layers[0].overwrites
                if network.last_use[value] == position and value in network.sizes
            ]
            # An output that is smaller than what it overwrites starts where that does, and frees the top.
            shrinks = any(network.sizes[layers[0].output] < network.sizes[value] for value in overwritten)
            side = shrinks or (at_bottom[overwritten[0]] if overwritten else not side)
        at_bottom.update((layer.output, side) for layer in layers)
        position += len(layers)


def _undominated(tilings: list[Tiling]) -> list[Tiling]:
    kept: list[Tiling] = []
    for tiling in sorted(tilings, key=lambda each: each[:3]):
        if not kept or tiling.extra_work < kept[-1].extra_work * _LESS_WORK:
            kept.append(tiling)
    return kept


def _ways(network: Network, start: int, stop: int, quick: bool) -> Iterator[Stage]:
    """The axes along which these operators can run in strips, each with a few choices of rows to keep."""
    layers = network.layers[start:stop]
    tallest = 1
    for axis in sorted(layers[-1].windows):
        if not network.can_split(start, stop, axis):
            continue
        extent = network.shapes[layers[-1].output][axis]
        overlap = any(w.span > w.stride for layer in layers for w in layer.windows[axis].values())
        # An inner axis gives no views, so it can only win by being longer, or as channels, with no overlap.
        if extent > (1 if axis == -1 else tallest):
            tallest = max(tallest, extent)
            trims = _choices_to_trim(network, layers, axis)
            keeps = _choices_to_keep(layers, network.sizes) if overlap else [frozenset[str]()]
            for trimmed, kept in islice(product(trims, keeps), 1 if quick else None):
                yield Stage(start, stop, axis, kept, trimmed)


def _choices_to_trim(network: Network, layers: Sequence[Layer], axis: int) -> list[frozenset[str]]:
    """Trimming needs no padded copy, but computes rows in vain: for the cheap layers, for none, for all."""
    padded = [each for each in layers if each.border is not Border.GIVEN and network.overhangs(each, axis)]
    forced = frozenset(layer.name for layer in padded if layer.border is Border.OTHER)
    by_channel = frozenset(layer.name for layer in padded if layer.windows.get(-1))
    return list(dict.fromkeys([forced | by_channel, forced, frozenset(layer.name for layer in padded)]))


def _choices_to_keep(layers: Sequence[Layer], sizes: Mapping[str, int]) -> list[frozenset[str]]:
    """No rows, those of the values that are narrower than what is made of them, or all."""
    made = frozenset(layer.output for layer in layers[:-1])
    narrow = frozenset(
        value
        for layer in layers
        for value in made.intersection(layer.inputs)
        if sizes[value] < sizes[layer.output]
    )
    return list(dict.fromkeys([frozenset(), narrow, made]))


def tiled_steps(network: Network, stages: Sequence[Stage]) -> list[str | TileStep]:
    """The operators of the tiled graph in order: the name of each that stays, and the new steps."""
    steps: list[str | TileStep] = [layer.name for layer in network.layers]
    for stage in reversed(stages):
        steps[stage.start : stage.stop] = Template(network, stage).steps(stage.boundaries)
    return steps


def with_assumed_sharing(tiled: Graph, steps: Sequence[str | TileStep]) -> Graph:
    """The graph that a front end made of ``steps``, offering only the views and overwrites that they assume.

    The others would lower no peak, and would tie buffers together in shapes that pack badly.
    """
    operators = list(tiled.operators)
    for position, (operator, step) in enumerate(zip(operators, steps, strict=True)):
        if isinstance(step, str):
            continue
        if step.action is Action.JOIN:
            shared = {
                name for name, piece in zip(operator.inputs, step.inputs, strict=True) if piece in step.shared
            }
            operators[position] = replace(
                operator, parts={n: at for n, at in operator.parts.items() if n in shared}
            )
        elif not step.shared:
            operators[position] = replace(operator, slices={}, parts={}, in_place=())
    return replace(tiled, operators=operators)
