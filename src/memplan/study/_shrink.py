"""Shrinking an instance on which a planner loses, by delta debugging."""

import time
from dataclasses import dataclass
from random import Random

from memplan.analysis._bounds import clique_bound
from memplan.heuristics._registry import ENGINES, Planner, find_planner
from memplan.model._errors import InputError
from memplan.model._plan import Plan
from memplan.model._problem import Problem
from memplan.model._result import relative_gap
from memplan.solver._solve import solve
from memplan.study._grid import check_seconds
from memplan.study._measure import Measurement, attempt
from memplan.study._reductions import with_dense_steps, with_small_sizes, without
from memplan.study._rows import Outcome

_LOSSES = (Outcome.VALID, Outcome.INVALID, Outcome.NO_PLAN)
# A loss must stay this large, or as large as it began, so that it is still plain to see.
_VISIBLE_GAP = 0.01
_SECONDS_PER_SOLVE = 0.2
# Each start removes buffers in another order, and may end at another local minimum.
_STARTS = 12
_FEW_ENOUGH = 4


@dataclass(frozen=True)
class CounterExample:
    """A problem, the planner's ``plan`` for it (None if it gave up), and a valid plan that is ``better``."""

    problem: Problem
    plan: Plan | None
    better: Plan
    message: str


def shrink(problem: Problem, planner: str | Planner, *, time_limit: float = 30.0) -> CounterExample:
    """A few of ``problem``'s buffers on which ``planner`` still loses, with steps and sizes made small.

    To lose is to return a plan that memplan beats, to return an invalid one, or to give up where a plan
    exists; the way of losing is kept. Unless time runs out, no single buffer of the answer can be left out.
    Raises :class:`InputError` if the planner does not lose.
    """
    check_seconds(time_limit, "the time limit")
    if planner in ENGINES:
        raise InputError(f"{planner!r} is what planners are measured against; name a heuristic")
    shrinker = _Shrinker(problem, find_planner(planner), time_limit)
    best = shrinker.original
    for start in range(_STARTS):
        found = shrinker.drop_buffers(Random(start) if start else None)
        best = min(best, found, key=lambda example: len(example.problem.buffers))
        if len(best.problem.buffers) <= _FEW_ENOUGH:
            break
    return shrinker.tidy(best)


class _Shrinker:
    def __init__(self, problem: Problem, planner: Planner, time_limit: float) -> None:
        self.planner = planner
        found, plan = attempt(problem, planner)
        if found.outcome not in _LOSSES:
            raise InputError(f"the planner does not run on this problem: {found.message}")
        result = solve(problem, time_limit=time_limit / 3)
        self.interrupted = result.interrupted
        self.deadline = time.monotonic() + time_limit - result.seconds
        if result.plan is None or result.objective is None:
            raise InputError(f"there is no plan for the planner to lose to: {result.message}")
        if found.objective is not None and found.objective <= result.objective:
            verdict = "is optimal" if found.objective == result.lower_bound else "was not beaten in time"
            raise InputError(f"the planner does not lose: its objective of {found.objective:,} {verdict}")
        self.outcome = found.outcome
        self.least_gap = min(_VISIBLE_GAP, relative_gap(found.objective or 0, result.objective))
        self.original = CounterExample(problem, plan, result.plan, _explain(found, result.objective))

    def drop_buffers(self, random: Random | None) -> CounterExample:
        """Drop runs of buffers, long ones first. They are neighbours in time unless ``random`` is given."""
        example = self.original
        names = [b.name for b in sorted(example.problem.buffers, key=lambda b: b.lifetime or (0, 0))]
        if random:
            random.shuffle(names)
        length = max(1, len(names) // 2)
        while self.has_time():
            before, first = len(names), 0
            while first < len(names) and self.has_time():
                if smaller := self.loss(without(example.problem, set(names[first : first + length]))):
                    example = smaller
                    del names[first : first + length]
                else:
                    first += length
            if length == 1 and len(names) == before:
                break
            length = max(1, min(length, len(names)) // 2)
        return example

    def tidy(self, example: CounterExample) -> CounterExample:
        example = self.loss(with_dense_steps(example.problem)) or example
        scaled = (self.loss(problem) for problem in with_small_sizes(example.problem) if self.has_time())
        return next(filter(None, scaled), example)

    def has_time(self) -> bool:
        return not self.interrupted and time.monotonic() < self.deadline

    def loss(self, problem: Problem) -> CounterExample | None:
        found, plan = attempt(problem, self.planner)
        if found.outcome is not self.outcome or not self._beats(clique_bound(problem).bound, found):
            return None
        try:
            result = solve(problem, time_limit=_SECONDS_PER_SOLVE, workers=1)
        except InputError:  # Buffers that overlapped by right, through an alias now dropped, may clash.
            return None
        self.interrupted |= result.interrupted
        if result.plan is None or result.objective is None or not self._beats(result.objective, found):
            return None
        return CounterExample(problem, plan, result.plan, _explain(found, result.objective))

    def _beats(self, objective: int | None, found: Measurement) -> bool:
        if objective is None or found.objective is None:
            return objective is not None
        return relative_gap(found.objective, objective) >= self.least_gap


def _explain(found: Measurement, better: int) -> str:
    if found.objective is not None:
        excess = relative_gap(found.objective, better)
        return f"The planner needs {found.objective:,} where {better:,} is enough: {excess:.1%} more."
    if found.outcome is Outcome.INVALID:
        return f"The planner's plan is invalid: {found.message}."
    return f"The planner gives up ({found.message}), though there is a plan of {better:,}."
