"""The one way to run CP-SAT: under a budget, and believed only within the numbers that it gets right."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from ortools.sat.python import cp_model

from memplan.solver._budget import Budget
from memplan.solver.engines._cpsat._range import (
    MOST_SUM,
    Minimised,
    Solution,
    is_within_range,
    largest_values,
)

# Both have proved false bounds on large numbers. Here are the parameters that switch them off.
FAULTY_RULES = {"presolve_inclusion_work_limit": 0, "auto_detect_greater_than_at_least_one_of": False}
# With a larger variable, NoOverlap can spend minutes raising the starts in a cycle by a few bytes each time.
_MOST_WITHOUT_ORDER_LITERALS = 2**16
# Seconds of one core for a unit of CP-SAT's deterministic time, on these models.
_WORK_PER_TICK = 4.0
# It ends this much before the deadline, so that its last bound still counts.
_HANDOVER_SECONDS = 0.02
# Under a work limit it is also stopped after this much processor time, as some of its loops count no work.
_STALL_SECONDS = 1.0
_STALL_SECONDS_PER_WORK = 5.0
_WORK_TO_START = 0.002
_WORK_PER_VARIABLE = 5e-5

# Some of CP-SAT's parameters, by name.
Tuning = Mapping[str, object]
_NO_TUNING: Tuning = {}
# Going straight to cuts on the whole linear relaxation soonest raises the bound of many knapsack rows.
CUTS_FIRST: Tuning = {
    "cp_model_presolve": False,
    "add_lp_constraints_lazily": False,
    "cp_model_probing_level": 0,
    "symmetry_level": 0,
    "root_lp_iterations": 100_000,
    "max_cut_rounds_at_level_zero": 10,
}


class Verdict(NamedTuple):
    """``bound`` is None if the model has no solution, and 0 if nothing is proven.

    ``closed`` says that another run would add nothing. ``reported_bound`` is CP-SAT's own figure, which
    has a sign and a direction, if it can be believed.
    """

    bound: int | None
    closed: bool
    work: float
    branches: int = 0
    reported_bound: float | None = None


class _Relay(cp_model.CpSolverSolutionCallback):
    def __init__(self, on_solution: Callable[[Solution], object]) -> None:
        super().__init__()
        self._on_solution = on_solution

    def on_solution_callback(self) -> None:
        self._on_solution(self)


def minimise(
    objective: Minimised,
    budget: Budget,
    on_solution: Callable[[Solution], object],
    workers: int = 1,
    seed: int = 0,
    work: float = math.inf,
    tuning: Tuning = _NO_TUNING,
) -> Verdict:
    """As :func:`run_cpsat`, with a bound on the sum itself.

    If the objective is rounded, its leading digits are minimised first, and then its last digits.
    """
    model = objective.model
    latest: list[int] = []

    def note(solution: Solution) -> None:
        if objective.is_rounded:
            latest[:] = solution.response_proto.solution
        on_solution(solution)

    first = run_cpsat(model, budget, note, workers, seed, work, tuning)
    if first.bound is None:
        return first
    bound = objective.constant + objective.divisor * first.bound
    if not (objective.is_rounded and first.closed and first.reported_bound is not None):
        return first._replace(bound=bound)
    model.proto.clear_solution_hint()
    model.proto.solution_hint.vars.extend(range(len(latest)))
    model.proto.solution_hint.values.extend(latest)
    rest = objective.last_digits(first.bound)
    last = minimise(rest, budget, on_solution, workers, seed, work - first.work, tuning)
    spent = first.work + last.work
    return Verdict(max(bound, last.bound or 0), last.closed, spent, first.branches + last.branches)


def run_cpsat(
    model: cp_model.CpModel,
    budget: Budget,
    on_solution: Callable[[Solution], object],
    workers: int = 1,
    seed: int = 0,
    work: float = math.inf,
    tuning: Tuning = _NO_TUNING,
) -> Verdict:
    """Solve ``model`` for at most ``work``, or what is left of the budget, passing on each solution."""
    values = largest_values(model)
    believed = is_within_range(model, values)
    solver = _solver_for(max(values, default=0), tuning)
    parameters = solver.parameters
    parameters.num_workers = workers
    parameters.random_seed = seed % 2**31
    if believed:  # CP-SAT scales an objective of floats to whole numbers, up to this power of two.
        parameters.mip_max_activity_exponent = MOST_SUM.bit_length() - 2
    if budget.deterministic:
        work = max(0.0, min(work, budget.work_left))
        parameters.max_deterministic_time = work / _WORK_PER_TICK
    else:
        parameters.max_time_in_seconds = max(0.0, min(work, budget.seconds_left - _HANDOVER_SECONDS))
    patience = _STALL_SECONDS + _STALL_SECONDS_PER_WORK * work
    watch = _stopped_after(patience, solver.stop_search) if budget.deterministic else nullcontext()
    with budget.stopping(solver.stop_search), watch:
        if budget.expired():
            return Verdict(0, False, 0.0)
        status = solver.solve(model, _Relay(on_solution))
    spent = _WORK_TO_START + _WORK_PER_VARIABLE * len(model.proto.variables)
    if status == cp_model.MODEL_INVALID:
        if overflows(reason := model.validate() or solver.solution_info()):
            return Verdict(0, True, spent)
        raise RuntimeError(f"CP-SAT refused the model: {reason}")
    closed = status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    # A run that stalled has counted little, and has still used up its work.
    is_content = closed or (parameters.stop_after_first_solution and status == cp_model.FEASIBLE)
    spent += max(
        solver.deterministic_time * _WORK_PER_TICK, work if budget.deterministic and not is_content else 0
    )
    if status == cp_model.OPTIMAL:
        on_solution(solver)
    if not believed:
        return Verdict(0, closed, spent, solver.num_branches)
    if status == cp_model.INFEASIBLE:
        return Verdict(None, True, spent, solver.num_branches)
    bound = solver.best_objective_bound
    # Every objective is whole, but the presolve's scaling can leave a bound of 1 at 0.999...
    proven = round(bound) if 0 < bound < MOST_SUM else 0
    return Verdict(proven, closed, spent, solver.num_branches, bound)


def _solver_for(largest_value: int, tuning: Tuning) -> cp_model.CpSolver:
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    parameters.absolute_gap_limit = 0  # So that OPTIMAL is a proof.
    parameters.catch_sigint_signal = False  # Its handler would replace Python's for good.
    for name, value in {**tuning, **FAULTY_RULES}.items():
        setattr(parameters, name, value)
    parameters.use_strong_propagation_in_disjunctive = largest_value > _MOST_WITHOUT_ORDER_LITERALS
    return solver


def overflows(reason: str) -> bool:
    """Whether CP-SAT refused a model because of the size of its numbers."""
    return "overflow" in reason or "int64" in reason


@contextmanager
def _stopped_after(seconds: float, stop: Callable[[], None]) -> Iterator[None]:
    """Calls ``stop`` once this thread has computed for that long, however busy the machine is."""
    clock: Callable[[], float] = time.process_time
    if hasattr(time, "pthread_getcpuclockid"):
        clock = partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    end = clock() + seconds
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.05):
            if clock() > end:
                stop()

    watcher = threading.Thread(target=watch, name="memplan stall watch", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
