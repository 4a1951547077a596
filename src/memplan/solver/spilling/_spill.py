"""The entry point for plans in which buffers may leave the fast pool between their uses."""

import warnings
from dataclasses import replace
from typing import Unpack

import numpy as np

from memplan.analysis import check_aliases
from memplan.heuristics import EVICTION_BASELINES, evicting, visits_of
from memplan.model import (
    InputError,
    InvalidPlanError,
    MemplanWarning,
    NoPlanError,
    Plan,
    Problem,
    SpillResult,
    fast_pool,
    listed,
)
from memplan.solver._options import Limits, Solving
from memplan.solver.spilling._incumbent import Incumbent
from memplan.solver.spilling._load_model import SpillModel
from memplan.solver.spilling._search import Search

# In seconds or units of work. Placing the homes and replaying the plan come after the search.
_FIRST_PLAN_PER_VISIT = 4e-6
_CLOSING_PER_VISIT = 1.2e-5


def spill(
    problem: Problem,
    *,
    staged: bool = False,
    method: str = "auto",
    warm_start: Plan | None = None,
    **limits: Unpack[Limits],
) -> SpillResult:
    """Plan for the least traffic when buffers may leave the fast pool between their ``uses``.

    The fast pool is the one with a capacity. A buffer is stored the first time that it leaves, and loaded
    each time that it returns. Inputs and constants start in a slow pool. The keywords of
    :class:`Limits`, and Ctrl-C, work as in :func:`solve`.

    Parameters
    ----------
    staged
        Operators touch only the fast pool. By default they may also use a slow one, at a transfer's price.
    method
        ``auto``, or one of the baselines ``furthest-next-use`` and ``least-recently-used``.
    warm_start
        A static plan, as from :func:`solve`. The result has no more traffic than that plan has by the rules
        of spilling. One that is invalid or breaks those rules is set aside with a warning.

    Raises
    ------
    InputError
        If an option is malformed, no buffer has uses, there is not exactly one pool with a capacity beside
        one without, or buffers are tied by more than their lifetimes.
    """
    return spill_within(problem, Solving.begin(method=method, **limits), staged, warm_start)


def spill_within(
    problem: Problem, solving: Solving, staged: bool, warm_start: Plan | None = None
) -> SpillResult:
    """:func:`spill` as one step of a longer call, whose budget it spends."""
    fast = fast_pool(problem)
    method = str(solving.method)
    if method != "auto" and method not in EVICTION_BASELINES:
        raise InputError(
            f"there is no method {method!r} for spilling; use one of auto, {', '.join(EVICTION_BASELINES)}"
        )
    check_aliases(problem)
    budget = solving.budget.share(1)
    visits = visits_of(problem, fast, staged)
    for visit in np.flatnonzero(visits.needed & visits.barred)[:1]:
        names = listed(visits.names(np.array([visit])))
        raise InputError(f"buffer {names} may not use pool {fast.name!r}, so its uses cannot be staged")
    closing = _CLOSING_PER_VISIT * visits.count
    budget.deadline -= closing
    budget.spend(closing + _FIRST_PLAN_PER_VISIT * visits.count)
    incumbent = Incumbent(problem, visits, bool(staged))
    if warm_start is not None:
        try:
            incumbent.start_from(warm_start)
        except InvalidPlanError as error:
            warnings.warn(
                f"the warm start is invalid and was not used: {error}", MemplanWarning, stacklevel=3
            )
    interrupted = False
    try:
        _plan(incumbent, method, solving.within(budget))
    except KeyboardInterrupt:
        interrupted = True
    result = incumbent.result(solving.within(budget.part(0)))
    return replace(result, interrupted=interrupted, seconds=budget.seconds, searched=solving.searches)


def _plan(incumbent: Incumbent, method: str, solving: Solving) -> None:
    model = SpillModel(incumbent.visits)
    if overload := model.overload():
        incumbent.rule_out_by_load(*overload)
        return
    try:
        ranks = EVICTION_BASELINES["furthest-next-use" if method == "auto" else method]
        incumbent.offer(evicting(incumbent.visits, ranks))
    except NoPlanError as error:
        if method != "auto":
            incumbent.message = f"{method} found no plan, which does not show that there is none: {error}."
    incumbent.prove(incumbent.visits.least_traffic, None)
    if method == "auto" and not incumbent.proven:
        Search(incumbent, model, solving).run()
