"""Tiling a TFLite model: search, write and plan the most promising tilings, and keep the best.

The search only estimates a tiling's arena. What counts is the arena of the written file with its plan.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.frontends import ModelOptions, SavedPlan
from memplan.frontends.tflite._model import TfliteModel
from memplan.frontends.tflite._plan import TflitePlan, TfliteSource
from memplan.frontends.tflite._planning import plan_tflite
from memplan.frontends.tflite.targets import ANY
from memplan.frontends.tflite.tiling._costs import Costs
from memplan.frontends.tflite.tiling._summary import summary_of
from memplan.frontends.tflite.tiling._windows import describe
from memplan.frontends.tflite.tiling._writer import write_tiled
from memplan.graph._internal import (
    Graph,
    Network,
    Overrides,
    Rules,
    TileStep,
    Tiling,
    TilingSearch,
    lightest_everywhere,
    peak_load,
    step_loads,
    tiled_steps,
    with_assumed_sharing,
)
from memplan.model import MemplanWarning, Status, with_origin
from memplan.solver import Budget, Solving

# Shares of what is left of the limit.
_UNTILED_SHARE = 0.15
_SEARCH_SHARE = 0.5
_PLAN_SHARE = 0.4  # For each tiling that is planned.
_WRITING_SHARE = 0.4  # For writing the tilings with higher estimates.
# The most work that the search takes, and that a hint takes, in the units of a work limit.
_MOST_WORK = 18.75
_HINT_WORK = 0.15
_WRITING_WORK = 1e-3  # For each operator of a tiled file.

_MOST_PLANNED = 5
# A tiling is planned only if its estimate is below this share of the best arena, and hinted at likewise.
_CLEARLY_LESS = 0.997
_WORTH_A_HINT = 0.97
_HINT_TOLERANCE = 0.02
# An estimate can be too high, as it does not count on overlap. So tilings of these relative sizes get a try.
_LARGER_SIZES = (1.02, 1.05, 1.1, 1.15, 1.2)
_MOST_LARGER = 48
# This share of what other builds may need beyond the minimised arena is left to their scratch.
_SPARE_SHARE = 0.8


class _Choice(NamedTuple):
    """A tiling of the operators of ``search.network``."""

    search: TilingSearch
    tiling: Tiling


class _Draft(NamedTuple):
    """A tiling that is written and not yet planned. No plan for it has an arena below ``least``."""

    choice: _Choice
    file: TfliteModel
    graph: Graph
    least: int


def plan_tiled(source: TfliteSource, solving: Solving, starts: Sequence[SavedPlan]) -> TflitePlan:
    """The tiling with the smallest arena, or with the option ``arena`` the least extra work that fits.

    The model is first planned without tiling, from ``starts``, and the result is never larger than that.
    """
    return _Tiler(source, solving, starts).run()


def tiling_hint(planned: TflitePlan, budget: Budget) -> int | None:
    """About the arena that tiling would reach, if that is clearly smaller. No file is written or planned."""
    if planned.arena is None:
        return None
    file = planned._file.on_neediest_build()
    options = planned._model.options
    budget = budget.capped(_HINT_WORK)
    network, loads = _network(file, file.graph.with_order(planned.schedule.order), options)
    most_work = Costs(file, options).limit(planned._original)
    sizes = []
    # A small model leaves enough of the work for a search of all the ways.
    for quick in (True, False):
        search = TilingSearch(network, loads, budget, _HINT_TOLERANCE, quick)
        sizes += [planned.arena.tail + each.size for each in search.smallest(most_work)]
    return min((size for size in sizes if size < _WORTH_A_HINT * planned.arena.size), default=None)


def _network(file: TfliteModel, graph: Graph, options: ModelOptions) -> tuple[Network, Sequence[int]]:
    """The model in this graph's order as the search sees it, and the live bytes at each operator."""
    loads = step_loads(graph, Rules(options.in_place, options.overlap))
    return Network(graph, describe(file, Costs(file, options)), options.in_place), loads


class _Tiler:
    def __init__(self, source: TfliteSource, solving: Solving, starts: Sequence[SavedPlan]) -> None:
        self._source = source
        self._file = file = source.file
        self._options = source.options
        self._solving = solving
        self._starts = starts
        self._most_work = Costs(file, self._options).limit(source.original)
        self._untiled_tail = 0 if file.split else file.arena_around(0).tail
        self._capacity = math.inf if self._options.capacity is None else self._options.capacity
        self._interrupted = False
        self._searches: list[TilingSearch] = []
        self._written: set[Tiling] = set()
        # The least size of a tiling that was passed over because another build then needs more.
        self._passed_over = math.inf
        self._untiled = self._best = self._solve(file, self._options, _UNTILED_SHARE, starts)
        # What the best plan was made from, if it is tiled.
        self._choice: _Choice | None = None

    def run(self) -> TflitePlan:
        looser_arena = None
        try:
            if not self._done:
                self._begin_searches(self._file)
                self._just_fit()
            if not self._done:
                choices = self._choices()
                self._fit(choices)
                self._minimise(choices)
                self._mind_other_builds()
                self._try_larger(choices)
                self._finish_untiled()
                looser_arena = self._looser_arena()
        except KeyboardInterrupt:
            self._interrupted = True
        best = self._best
        network, stages = (
            (self._choice.search.network, self._choice.tiling.stages) if self._choice else (None, ())
        )
        cut_short = any(each.cut_short for each in self._searches)
        return replace(
            best,
            result=replace(best.result, interrupted=self._interrupted, seconds=self._solving.budget.seconds),
            tiling=summary_of(best, self._untiled, network, stages, cut_short, looser_arena),
        )

    def _size(self, planned: TflitePlan) -> float:
        """What is minimised. With no target and nothing to fit, it is the arena on the reference kernels."""
        if planned.arena is None:
            return math.inf
        if self._file.target is ANY and self._options.arena is None:
            return planned.arenas[self._file.build.name].limited
        return planned.arena.limited

    @property
    def _done(self) -> bool:
        if self._options.arena is not None:
            return self._interrupted or bool(self._best.fits)
        return self._interrupted or (self._solving.just_fit and self._best.arena is not None)

    def _begin_searches(self, file: TfliteModel) -> None:
        options = self._options
        orders = [file.graph]
        if options.reorder:
            orders.append(lightest_everywhere(orders[0], Rules(options.in_place, options.overlap)))
        # A stage is a run of consecutive operators, so each order of them has its own search.
        graphs = {graph.operator_order: graph for graph in orders}.values()
        budget = self._solving.budget.share(_SEARCH_SHARE)
        work = min(budget.work_left, _MOST_WORK) / len(graphs)
        self._searches = [
            TilingSearch(*_network(file, graph, options), budget.capped(work)) for graph in graphs
        ]

    def _choices(self) -> list[_Choice]:
        choices = [
            _Choice(search, tiling)
            for search in self._searches
            for tiling in search.smallest(self._most_work, self._capacity)
        ]
        if self._options.arena is not None:
            room = self._options.arena - self._untiled_tail
            # The second aims lower, in case the first packs worse than estimated.
            choices += self._cheapest([room, room - room // 32])
        return choices

    def _cheapest(self, sizes: Iterable[int]) -> list[_Choice]:
        return [
            _Choice(search, tiling)
            for size in sizes
            for search in self._searches
            for tiling in search.cheapest(self._most_work, size)
            if tiling.peak <= self._capacity
        ]

    def _estimate(self, choice: _Choice) -> int:
        return self._untiled_tail + choice.tiling.size

    def _just_fit(self) -> None:
        """Where any plan within the capacity will do, plans the tilings under it that add the least work."""
        capacity = self._options.capacity
        if capacity is None or not self._solving.just_fit or self._options.arena is not None:
            return
        for ceiling in capacity, capacity - capacity // 32:
            for search in self._searches:
                tilings = [] if self._done else search.under(self._most_work, ceiling)
                if tilings:
                    self._plan(_Choice(search, tilings[-1]))

    def _fit(self, choices: list[_Choice]) -> None:
        """Plans the cheapest tilings that should fit the arena, aiming lower each time that one does not."""
        if (arena := self._options.arena) is None:
            return
        highest = float(arena)
        tries = 0
        for choice in sorted(choices, key=lambda each: (each.tiling.extra_work, each.tiling.overhead)):
            estimate = self._estimate(choice)
            if estimate <= highest and tries < _MOST_PLANNED - 1 and not self._done:
                highest = estimate - min(self._plan(choice) - arena, estimate / 16)
                tries += 1

    def _minimise(self, choices: list[_Choice]) -> None:
        # Tilings with about the same peak tend to have the same stages there, which would pack no better.
        tried: list[range] = []
        passed_over = self._passed_over
        for choice in sorted(choices, key=lambda each: (each.tiling.size, each.tiling.extra_work)):
            peak = choice.tiling.peak
            estimate = self._estimate(choice)
            spent = len(tried) == _MOST_PLANNED or (tried and not self._solving.budget.left)
            if (
                self._done
                or spent
                or self._passed_over < passed_over
                or estimate >= _CLEARLY_LESS * self._size(self._best)
            ):
                return
            if not any(peak in near for near in tried) and (size := self._plan(choice)) < math.inf:
                margin = int(min(max(size - estimate, 0), peak)) // 3
                tried.append(range(peak - margin, peak + margin + 1))

    def _mind_other_builds(self) -> None:
        """Search again, counting the part of the other builds' scratch that their arena has no room for."""
        untiled = self._untiled.arena
        if untiled and self._passed_over < self._size(self._best) and not self._done:
            spare = int(_SPARE_SHARE * (untiled.limited - self._passed_over))
            self._begin_searches(
                replace(self._file, build=self._file.target.envelope(self._file.build, spare))
            )
            self._minimise(self._choices())

    def _try_larger(self, choices: list[_Choice]) -> None:
        """An estimate can be far too high, so tilings with higher ones may be smaller, or fit and be faster.

        Their files are written first, as that is quick and tells which of them are worth planning.
        """
        arena = self._options.arena
        if self._best.arena is None or not self._may_gain:
            return
        reached = max(self._size(self._best), arena or 0)
        larger = self._cheapest(int(share * reached) - self._untiled_tail for share in _LARGER_SIZES)
        near = [each for each in (*choices, *larger) if self._estimate(each) <= _LARGER_SIZES[-1] * reached]
        if self._choice and self._best.fits:
            near = [each for each in near if each.tiling.extra_work < self._choice.tiling.extra_work]
        budget = self._solving.budget
        kept_for_planning = (1 - _WRITING_SHARE) * budget.left
        drafts: list[_Draft] = []
        for choice in sorted(dict.fromkeys(near), key=self._estimate):
            if len(drafts) < _MOST_LARGER and budget.left > kept_for_planning:
                drafts += filter(None, [self._write(choice)])
        for draft in sorted(drafts, key=lambda each: (max(each.least, arena or 0), each.file.instructions)):
            if budget.left and not self._interrupted:
                self._plan_draft(draft)

    @property
    def _may_gain(self) -> bool:
        """Overlap upsets the estimates, the model does not fit yet, or it fits but might run faster."""
        if self._options.arena is None:
            return self._options.overlap and not self._done
        is_slowed = self._options.max_slowdown is not None and self._choice is not None
        return not self._interrupted and (is_slowed or not self._best.fits)

    def _finish_untiled(self) -> None:
        """The model without tiling had only a share of the limit, so it gets the rest if it could yet win."""
        first = self._untiled
        undecided = first.status in (Status.FEASIBLE, Status.UNKNOWN)
        if undecided and not self._done and self._untiled_tail + first.lower_bound < self._size(self._best):
            starts = (
                [SavedPlan(self._source, first.graph, first.result.plan)]
                if first.result.plan
                else self._starts
            )
            self._untiled = min(self._solve(self._file, self._options, 1, starts), first, key=self._size)
            if self._size(self._untiled) <= self._size(self._best):
                self._best = self._untiled
                self._choice = None

    def _looser_arena(self) -> int | None:
        """If the model does not fit, about the arena with any amount of work, where that is clearly less."""
        if self._best.fits is not False or any(search.cut_short for search in self._searches):
            return None
        search = self._searches[0]
        within = min(each.size for each in [search.untiled, *search.smallest(self._most_work)])
        size = min(each.size for each in [search.untiled, *search.smallest(math.inf)])
        return self._untiled_tail + size if size < _WORTH_A_HINT * within else None

    def _plan(self, choice: _Choice) -> float:
        """Write and plan a tiling. Returns what :meth:`_plan_draft` does, or infinity if it is of no use."""
        draft = self._write(choice)
        return self._plan_draft(draft) if draft else math.inf

    def _write(self, choice: _Choice) -> _Draft | None:
        """None if the tiling has been written before, is wrong on the target, or is too slow."""
        search = choice.search
        tiling = search.finished(choice.tiling, self._most_work)
        if tiling in self._written:
            return None
        self._written.add(tiling)
        steps = tiled_steps(search.network, tiling.stages)
        self._solving.budget.spend(_WRITING_WORK * len(steps))
        options = self._options
        tiled = self._file.rewritten(write_tiled(self._file, steps, quick=options.max_slowdown is not None))
        tiled = replace(tiled, scratch=_renamed(self._file, tiled, steps))
        if tiled.wrong_strip() or self._is_too_slow(tiled):
            return None
        graph = with_assumed_sharing(tiled.graph, steps)
        least = tiled.arena_around(peak_load(graph, Rules(options.in_place, options.overlap))).limited
        return _Draft(_Choice(search, tiling), tiled, graph, least)

    def _plan_draft(self, draft: _Draft) -> float:
        """Keep its plan if that is the best yet. Returns its arena, or a bound that shows it cannot win."""
        if not self._would_win(draft.least, draft.file):
            return draft.least
        options = replace(self._options, reorder=False)
        if options.arena is None and self._untiled.arena:
            # On the other builds too, the plan should need no more than without tiling.
            options = replace(options, arena=self._untiled.arena.limited)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MemplanWarning)
            planned = self._solve(draft.file, options, _PLAN_SHARE, tiled=draft.graph)
        if not self._would_win(self._size(planned), draft.file):
            return self._size(planned)
        if self._needs_more_elsewhere(planned):
            self._passed_over = min(self._passed_over, self._size(planned))
        else:
            self._best = _marked(planned, reordered=draft.choice.search is not self._searches[0])
            self._choice = draft.choice
        return self._size(planned)

    def _would_win(self, size: float, tiled: TfliteModel) -> bool:
        """Until a plan fits the arena, the smaller wins. After that, a faster one that fits too."""
        if self._options.arena is not None and self._best.fits:
            return size <= self._options.arena and tiled.instructions < self._best._file.instructions
        return size < self._size(self._best)

    def _is_too_slow(self, tiled: TfliteModel) -> bool:
        """The search counts the added operators only roughly."""
        limited = self._options.max_slowdown is not None
        return limited and tiled.instructions > self._file.instructions + self._most_work

    def _needs_more_elsewhere(self, planned: TflitePlan) -> bool:
        untiled = self._untiled.arena
        return bool(planned.arena and untiled and planned.arena.limited > untiled.limited)

    def _solve(
        self,
        file: TfliteModel,
        options: ModelOptions,
        share: float,
        starts: Sequence[SavedPlan] = (),
        tiled: Graph | None = None,
    ) -> TflitePlan:
        planned = plan_tflite(self._source, file, options, self._solving.share(share), starts, tiled)
        self._interrupted |= planned.result.interrupted
        return planned


def _marked(planned: TflitePlan, reordered: bool) -> TflitePlan:
    """Says in the result that it is of a tiled graph, and what its status then holds for."""
    origin = replace(planned.problem.origin, tiled=True)
    if reordered:
        origin = replace(origin, operator_order=planned.graph.operator_order)
    scope = "this tiling alone, in its order and with the sharing that it was made for"
    return replace(planned, problem=with_origin(planned.problem, origin), scope=scope)


def _renamed(original: TfliteModel, tiled: TfliteModel, steps: Sequence[str | TileStep]) -> Overrides:
    """Scratch that the user gave for an operator holds for each copy of it."""
    scratch = original.scratch or {}
    old_names = {operator.name for operator in original.graph.operators}
    renamed = {key: sizes for key, sizes in scratch.items() if key not in old_names}
    for new_name, step in zip(tiled.steps, steps, strict=False):
        if (name := step if isinstance(step, str) else step.operator) in scratch:
            renamed[new_name] = scratch[name]
    return renamed
