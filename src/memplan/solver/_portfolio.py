"""Scheduling: a first plan for each part of a problem, and then the engines on the workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from memplan.analysis import Instance, Layout, ints
from memplan.heuristics import with_earlier_pools
from memplan.model import InputError, listed
from memplan.solver._budget import Budget
from memplan.solver._engine import (
    BuiltIn,
    Engine,
    EngineContext,
    Params,
    Task,
    TimeShare,
    WorkerView,
    run_workers,
)
from memplan.solver._incumbent import Incumbent
from memplan.solver.engines._cliques import CLIQUES
from memplan.solver.engines._cpsat import CPSAT
from memplan.solver.engines._dive import DIVE
from memplan.solver.engines._first_fit import FIRST_FIT, first_fit_is_quick, first_fit_seconds
from memplan.solver.engines._loading import kernels_loaded, load_and_dive, load_kernels
from memplan.solver.engines._pairs import PAIRS
from memplan.solver.engines._penalties import PENALTIES
from memplan.solver.engines._pools import POOL_CHOICE, POOL_CPSAT
from memplan.solver.engines._skyline import (
    BLOCKS,
    SEARCH_AT_BOUND,
    SEARCH_BELOW_BEST,
    SUBSETS,
    TOLERANT_BLOCKS,
)
from memplan.solver.engines._windows import WINDOWS

_OVERTIME_SECONDS = 0.05
_AMPLE_SECONDS = 0.5
_MOST_BUFFERS_IF_SMALL = 1000
_MOST_CONFLICTS_IF_SMALL = 30_000
_USERS_ENGINE = TimeShare(2)
_ALONE = TimeShare(1)

_BUILT_IN = {
    engine.name: engine
    for engine in (
        FIRST_FIT,
        CLIQUES,
        DIVE,
        BLOCKS,
        TOLERANT_BLOCKS,
        SEARCH_AT_BOUND,
        SEARCH_BELOW_BEST,
        SUBSETS,
        WINDOWS,
        PAIRS,
        PENALTIES,
        POOL_CHOICE,
        POOL_CPSAT,
        CPSAT,
    )
}
DEFAULT_ENGINES: tuple[str, ...] = tuple(_BUILT_IN)
METHODS = {
    "auto": DEFAULT_ENGINES,
    "search": tuple(name for name, engine in _BUILT_IN.items() if not engine.uses_cpsat),
    "cpsat": (FIRST_FIT.name, CPSAT.name),
}


def checked_engines(engines: Iterable[str | Engine]) -> tuple[str | Engine, ...]:
    if isinstance(engines, str) or not isinstance(engines, Iterable):
        raise InputError(f"engines must be a list of names and generator functions, not {engines!r}")
    engines = tuple(engines)
    for engine in engines:
        if not (callable(engine) or engine in DEFAULT_ENGINES):
            known = listed(DEFAULT_ENGINES, len(DEFAULT_ENGINES))
            raise InputError(f"there is no engine {engine!r}; the built-in ones are {known}")
    return engines


@dataclass
class Portfolio:
    """Runs engines on incumbents. ``tasks`` gathers every task that it makes, for their statistics."""

    engines: Sequence[str | Engine]
    params: Params
    workers: int
    seed: int
    tick: Callable[[], None] = lambda: None
    tasks: list[Task] = field(default_factory=list)

    def solve(self, incumbents: Sequence[Incumbent], budget: Budget) -> None:
        """Give each incumbent a first plan, even past the limit, and then an equal share of the budget."""
        for incumbent in incumbents:
            self._find_first_plan(incumbent, budget)
        unsolved = [incumbent for incumbent in incumbents if not incumbent.done]
        if unsolved and self._needs_kernels and not (kernels_loaded.is_set() or budget.expired()):
            loading = Budget(budget.clock, budget.deadline)
            run_workers(
                [[Task("loading", "", load_kernels, unsolved[0], loading, self.params, (0,))]], self.tick
            )
        for done, incumbent in enumerate(unsolved):
            if not budget.expired():
                share = budget.share(1 / (len(unsolved) - done))
                count = 1 if budget.deterministic else self.workers
                run_workers(
                    (self._tasks_of(incumbent, share, worker, count) for worker in range(count)), self.tick
                )
        for incumbent in incumbents:
            self._finish(incumbent, budget)

    def ask(self, instance: Instance, budget: Budget) -> Incumbent:
        """Solve a side question. Its plans are not validated, as they are never returned."""
        answer = Incumbent(instance, None, strict=self.params.strict)
        self.solve([answer], budget)
        answer.close()
        if answer.error:
            raise answer.error
        return answer

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(engine for engine in self.engines if isinstance(engine, str))

    @property
    def _needs_kernels(self) -> bool:
        return any(_BUILT_IN[name].needs_kernels for name in self._names)

    def _find_first_plan(self, incumbent: Incumbent, budget: Budget) -> None:
        """By first fit where that is quick and spares loading the kernels, and else by one dive.

        Under a work limit, the choice must not depend on whether the kernels happen to be loaded.
        """
        instance = incumbent.instance
        if not instance.units.count:
            incumbent.offer(Layout(ints(()), ints(())), "first-fit")
        elif not first_fit_is_quick(instance) and self._names & {"first-fit", "dive"}:
            if incumbent.best is None and not incumbent.done:
                dive = self._task("dive", "dive", load_and_dive, incumbent, Budget(budget.clock))
                run_workers([[dive]], self.tick)
        elif kernels_loaded.is_set() and not budget.deterministic and _dive_suits(instance, self._names):
            # With time in hand, the engines may well find an optimal plan before any other is needed.
            if incumbent.just_fit or budget.seconds_left < _AMPLE_SECONDS:
                self._run_now("dive", load_and_dive, incumbent, budget)
        elif "first-fit" in self._names:
            self._run_now("first-fit", FIRST_FIT.run, incumbent, budget)

    def _finish(self, incumbent: Incumbent, budget: Budget) -> None:
        """Run first fit if it has had no turn and is brief, and move units to pools that they prefer."""
        brief = incumbent.best is None or first_fit_seconds(incumbent.instance) < _OVERTIME_SECONDS
        if "first-fit" in self._names and brief and not incumbent.done and self._first_fit_is_due(incumbent):
            self._run_now("first-fit", FIRST_FIT.run, incumbent, budget)
        if incumbent.best and len(incumbent.instance.units.used_pools) > 1:
            end = budget.deadline + _OVERTIME_SECONDS
            if moved := with_earlier_pools(
                incumbent.instance, incumbent.best, lambda: budget.clock.now() > end
            ):
                incumbent.offer(moved, "preference", ties=True)

    def _run_now(
        self, name: str, run: Callable[[Task], Iterator[float]], incumbent: Incumbent, budget: Budget
    ) -> None:
        """Run a short engine to its end in this thread, whatever is left of the budget."""
        task = self._task(name, name, run, incumbent, Budget(budget.clock))
        while not incumbent.done and task.step():
            pass

    def _first_fit_is_due(self, incumbent: Incumbent) -> bool:
        ran = any(
            task.name == "first-fit" and task.work and task.incumbent is incumbent for task in self.tasks
        )
        return not ran and first_fit_is_quick(incumbent.instance)

    def _tasks_of(self, incumbent: Incumbent, budget: Budget, worker: int, workers: int) -> list[Task]:
        view = WorkerView(incumbent.instance, worker == 0, worker == workers - 1, self._names)
        tasks = []
        is_small = _is_small(incumbent.instance)
        for each in self.engines:
            engine = _BUILT_IN[each] if isinstance(each, str) else _users(each)
            is_due = engine is not FIRST_FIT or self._first_fit_is_due(incumbent)
            if is_due and (wanted := engine.time_share(view)):
                task = self._task(engine.name, engine.source, engine.run, incumbent, budget, worker, wanted)
                task.has_short_steps = engine.has_short_steps and is_small
                tasks.append(task)
        if len(self.engines) - ("first-fit" in self._names) == 1 and view.last and tasks:
            tasks[-1].alone = True
            tasks[-1].threads = workers
        return tasks

    def _task(
        self,
        name: str,
        source: str,
        run: Callable[[Task], Iterator[float]],
        incumbent: Incumbent,
        budget: Budget,
        worker: int = 0,
        time_share: TimeShare = _ALONE,
    ) -> Task:
        seed = self.seed, worker, *name.encode()
        self.tasks.append(Task(name, source, run, incumbent, budget, self.params, seed, *time_share))
        return self.tasks[-1]


def _is_small(instance: Instance) -> bool:
    conflicts = instance.member_conflicts
    return conflicts.owners <= _MOST_BUFFERS_IF_SMALL and conflicts.count <= _MOST_CONFLICTS_IF_SMALL


def _dive_suits(instance: Instance, engines: frozenset[str]) -> bool:
    return "dive" in engines and len(instance.units.used_pools) == 1


def _users(engine: Engine) -> BuiltIn:
    """A user's engine, which runs on the last worker."""
    name = getattr(engine, "__name__", type(engine).__name__)
    return BuiltIn(
        name,
        name,
        lambda task: engine(EngineContext(task)),
        lambda view: _USERS_ENGINE if view.last else None,
    )
