"""What an engine is, what it is given, and how engines share the threads of a solve."""

import itertools
import logging  # noqa: F401  # Its hook before a fork takes a lock that imports need, so it must run after ours.
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

from memplan.analysis import Instance, Ints, Layout, validate
from memplan.model import MAX_INT64, EngineStatistics, Plan, Problem, whole
from memplan.solver._budget import Budget
from memplan.solver._incumbent import Incumbent

if TYPE_CHECKING:
    from numpy.random import Generator

_THREAD_NAME = "memplan engine"
_POLL_SECONDS = 0.02
# Setting up holds the interpreter lock, so a second thread would only slow a solve this short.
_HEAD_START_SECONDS = 0.01
# How long to wait for a cancelled engine. One that is importing a library is left to end by itself.
_GRACE_SECONDS = 0.06
_JOIN_SECONDS = 0.005
# So that an engine which reports no work still uses up a work limit.
_LEAST_WORK = 1e-6
# An engine's first moments say little of its speed.
_WARM_UP_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Params:
    """Switches for the techniques of the search. They change how soon an answer comes, never its truth.

    Parameters
    ----------
    backjumping
        After a failure, go back to the latest decision that it depends on, not just to the latest.
    nogoods
        Remember the reasons for failures across restarts.
    snug_fit
        Prefer a buffer that touches the wall of its valley, or ends level with it.
    promotion
        Raise the priority of the buffers that a run leaves unplaced.
    slack_reserve
        Keep some of the slack for the top of the plan, when searching below the best plan.
    strict
        Raise an engine's exception or fault, where a solve would otherwise warn and go on without that
        engine. Setting the environment variable ``MEMPLAN_STRICT`` to 1 does the same.
    """

    backjumping: bool = True
    nogoods: bool = True
    snug_fit: bool = True
    promotion: bool = True
    slack_reserve: bool = True
    strict: bool = False


class EngineContext:
    """An engine's view of a running solve: the problem, and the best plan and bound of all engines."""

    def __init__(self, task: "Task") -> None:
        self._task = task

    @property
    def problem(self) -> Problem:
        return self._task.instance.units.problem

    @property
    def random(self) -> "Generator":
        """Random numbers that follow from the solve's seed."""
        return self._task.random

    @property
    def best_plan(self) -> Plan | None:
        best = self._task.incumbent.best
        return best and self._task.instance.units.plan_of(best)

    @property
    def objective(self) -> int | None:
        """The objective of the best plan."""
        return self._task.incumbent.cost

    @property
    def lower_bound(self) -> int:
        return self._task.incumbent.bound

    def offer(self, plan: Plan) -> bool:
        """Share a plan. Returns whether it is the best so far; raises InvalidPlanError if it is not valid."""
        validate(self.problem, plan)
        return self._task.offer(self._task.instance.units.layout_of(plan))

    def prove(self, bound: int) -> None:
        """Share that no plan has an objective below ``bound``. The result names it as this engine's word."""
        self._task.prove(whole(bound, "a bound", 0, MAX_INT64**2))

    def count(self, nodes: int = 0, restarts: int = 0) -> None:
        """Add to this engine's entry in ``Result.statistics``."""
        self._task.nodes += nodes
        self._task.restarts += restarts


class Engine(Protocol):
    """A generator function that improves plans or bounds in short steps. Its ``__name__`` names it.

    After each step it yields the work that the step took, in about seconds. Count that from steps, not from
    the clock, and draw from ``context.random``: then a work limit gives the same result on every run. The
    solve stops an engine only between steps.
    """

    def __call__(self, context: EngineContext, /) -> Iterator[float]: ...


@dataclass(eq=False)
class Task:
    """One engine at work in one thread. memplan's own engines take this, which has the array form.

    ``source`` names the engine in certificates and in the history. ``share`` weighs it against its thread's
    other tasks, and it first runs once they have done about ``delay`` of work and the one named ``after``
    has ended. It may start ``threads``, and is ``alone`` if no other engine runs. If it ``has_short_steps``,
    its first ones may run in the caller's thread.
    """

    name: str
    source: str
    run: Callable[["Task"], Iterator[float]]
    incumbent: Incumbent
    budget: Budget
    params: Params
    seed: tuple[int, ...]
    share: float = 1.0
    delay: float = 0.0
    after: str | None = None
    threads: int = 1
    alone: bool = False
    has_short_steps: bool = False

    def __post_init__(self) -> None:
        self.instance = self.incumbent.instance
        self.seconds = self.work = 0.0
        self.nodes = self.restarts = self.plans = self.bounds = 0
        self._steps: Iterator[float] | None = None

    @cached_property
    def random(self) -> "Generator":
        from numpy.random import default_rng

        return default_rng(self.seed)

    @property
    def turn(self) -> float:
        """The task with the least runs next."""
        return (
            self.delay
            + (self.work if self.budget.deterministic else max(self.work, self.seconds)) / self.share
        )

    @property
    def speed(self) -> float:
        """The work that one unit of the budget buys. On a slow or busy machine, a second buys less."""
        if self.budget.deterministic:
            return 1.0
        return min(1.0, (self.work + _WARM_UP_SECONDS) / (self.seconds + _WARM_UP_SECONDS))

    @property
    def statistics(self) -> EngineStatistics:
        return EngineStatistics(
            self.name, self.seconds, self.nodes, self.restarts, self.plans, self.bounds, self.work
        )

    def offer(self, layout: Layout, ties: bool = False) -> bool:
        """See :meth:`Incumbent.offer`."""
        kept = self.incumbent.offer(layout, self.source, ties)
        self.plans += kept
        return kept

    def prove(self, bound: int | None, subset: Ints | None = None) -> None:
        """See :meth:`Incumbent.prove`."""
        self.bounds += self.incumbent.prove(bound, self.source, subset)

    def step(self) -> bool:
        """Run one step. Returns False once the engine has ended or failed."""
        started = self.budget.clock.now()
        try:
            self._steps = self._steps or iter(self.run(self))
            work = max(float(next(self._steps)), _LEAST_WORK)
        except StopIteration:
            return False
        except Exception as error:
            if not self.budget.cancelled[0]:
                cause = f"{type(error).__name__}: {error}"
                self.incumbent.fault(f"the engine {self.name} failed and was left out: {cause}", error)
            return False
        finally:
            self.seconds += self.budget.clock.now() - started
        self.work += work
        self.budget.spend(work)
        return True


class TimeShare(NamedTuple):
    """An engine's ``share`` of a worker's time, and how much work the worker does before it first runs.

    It also waits until the engine named ``after`` has ended, if that runs on the same worker.
    """

    share: float
    delay: float = 0.0
    after: str | None = None


@dataclass(frozen=True)
class WorkerView:
    """What an engine looks at to say how much of one worker's time it wants.

    Work that needs doing once goes to the ``first`` worker or to the ``last``, which may be the same.
    ``engines`` names the built-in engines that take part in the solve.
    """

    instance: Instance
    first: bool
    last: bool
    engines: frozenset[str]

    @property
    def count(self) -> int:
        return self.instance.units.count

    @cached_property
    def by_height(self) -> bool:
        """The objective follows from the height of one address space."""
        return self.instance.units.has_one_price and not len(self.instance.units.penalties.amounts)


class BuiltIn(NamedTuple):
    """How one of memplan's own engines presents itself. The module that holds this must be quick to import.

    ``source`` is its name in certificates and the history. Only ``run`` imports Numba or OR-Tools.
    ``time_share`` returns None where the engine does not suit the problem, or is not wanted on that worker.
    An engine ``has_short_steps`` if, on a small problem, its first steps take milliseconds and load nothing.
    """

    name: str
    source: str
    run: Callable[[Task], Iterator[float]]
    time_share: Callable[[WorkerView], TimeShare | None]
    needs_kernels: bool = True
    uses_cpsat: bool = False
    has_short_steps: bool = False


def luby() -> Iterator[int]:
    """1, 1, 2, 1, 1, 2, 4, ...: within a logarithm of the best schedule of restarts, whatever that is."""
    for round_ in itertools.count(1):
        yield from (1 << power for power in range((round_ & -round_).bit_length()))


def run_workers(workers: Iterable[list[Task]], tick: Callable[[], None]) -> None:
    """Run each list of tasks in a thread, until their incumbent is done, their budget ends, or all have.

    The caller's thread stays free for Ctrl-C, and calls ``tick`` now and then. It takes only the first short
    steps itself, since changing threads would add a quarter to a quick solve. The lists after the first are
    asked for only once they are needed.
    """
    busy = filter(None, workers)
    if not (first := next(busy, None)):
        return
    incumbent = first[0].incumbent
    budget = first[0].budget
    finished = threading.Semaphore(0)
    threads: list[threading.Thread] = []

    def start(tasks: list[Task]) -> None:
        threads.append(threading.Thread(target=_work, name=_THREAD_NAME, args=(list(tasks), finished)))
        threads[-1].start()

    try:
        head_start_end = min(budget.clock.now() + _HEAD_START_SECONDS, budget.deadline)
        _take_turns(first, lambda task: task.has_short_steps and budget.clock.now() < head_start_end)
        if incumbent.done:
            return
        start(first)
        ended = finished.acquire(timeout=max(0.0, head_start_end - budget.clock.now()))
        for tasks in () if incumbent.done else busy:
            start(tasks)
        running = len(threads) - ended
        while running and not (budget.seconds_left <= 0 or (incumbent.done and not budget.deterministic)):
            running -= finished.acquire(timeout=min(_POLL_SECONDS, budget.seconds_left))
            tick()
    finally:
        _cancel(threads, budget)


def engines_are_running() -> bool:
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())


def _work(tasks: list[Task], finished: threading.Semaphore) -> None:
    try:
        _take_turns(tasks, lambda task: True)
    finally:
        finished.release()


def _take_turns(tasks: list[Task], may_run: Callable[[Task], bool]) -> None:
    """Run a step of the task whose turn it is, for as long as it may. One that ends leaves the list."""
    while tasks and not tasks[0].incumbent.done and not tasks[0].budget.expired():
        names = {task.name for task in tasks}
        task = min((task for task in tasks if task.after not in names), key=lambda task: task.turn)
        if not may_run(task):
            return
        if not task.step():
            tasks.remove(task)


def _cancel(threads: list[threading.Thread], budget: Budget) -> None:
    budget.cancel()
    for _ in range(round(_GRACE_SECONDS / _JOIN_SECONDS)):
        if not (alive := [thread for thread in threads if thread.is_alive()]):
            return
        alive[0].join(_JOIN_SECONDS)
        budget.cancel()  # Again, as CP-SAT ignores a stop that comes just before it starts.
    _left_behind[:] = [thread for thread in (*_left_behind, *threads) if thread.is_alive()]


def _wait_for_left_behind() -> None:
    """A child process would inherit a half-imported library, but not the thread that would finish it."""
    while _left_behind:
        if (thread := _left_behind.pop()) is not threading.current_thread():
            thread.join()


# Threads of finished solves that had not ended when their solve returned.
_left_behind: list[threading.Thread] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_left_behind)
