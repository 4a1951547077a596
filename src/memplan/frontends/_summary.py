"""The lines and figures that ``solve``, ``check`` and the maps share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from memplan import analysis
from memplan.frontends._report import Line, labelled, percent, saving
from memplan.model import (
    ABSENT,
    Plan,
    Problem,
    Result,
    SpillPlan,
    SpillResult,
    Status,
    columns_of,
    counted,
    pool_sizes,
    relative_gap,
)
from memplan.solver import Audit

if TYPE_CHECKING:
    from memplan.frontends._scoring import Holder

_MOST_HOLDERS = 8
_SOLVED_BOUND = "a solve of the same buffers gave this bound"
_EVIDENCE = {
    "clique": "checked by addition: buffers that all conflict need this much",
    "subset": "checked by solving the certificate's buffers again, with other code",
    "prices": "checked by addition, from a price on the fast memory at each step",
    "engine": "not checked: {claim}, which rests on one engine's word alone",
    "none": "not checked: {claim}, and gives no evidence at all",
}


def sizes_of(problem: Problem, plan: Plan | SpillPlan) -> dict[str, int]:
    """The size of every pool under a valid plan, whether or not the plan states it."""
    if isinstance(plan, SpillPlan):
        if len(plan.pool_sizes) == len(problem.pools):
            return {pool.name: plan.pool_sizes[pool.name] for pool in problem.pools}
        occupied = analysis.occupancy(problem, plan)
        return pool_sizes(occupied.problem, occupied.plan)
    return pool_sizes(problem, plan)


def plan_lines(problem: Problem, plan: Plan | SpillPlan, objective: int, lower_bound: int) -> Iterator[Line]:
    sizes = sizes_of(problem, plan)
    for pool in problem.pools:
        limit = "" if pool.capacity is None else f" of {pool.capacity:,}"
        yield f"pool {pool.name}", f"{sizes[pool.name]:,}{limit} bytes"
    if isinstance(plan, SpillPlan):
        if plan.transfers is not None:
            kinds = Counter(transfer.kind for transfer in plan.transfers)
            staged = "; staged, so operators touch only the fast pool" if plan.staged else ""
            yield "transfers", f"{counted(kinds['store'], 'store')}, {counted(kinds['load'], 'load')}{staged}"
        yield "objective", f"{objective:,} (traffic)"
    elif sizes.keys() != {"main"} or objective != sizes["main"]:
        yield "objective", f"{objective:,}{_terms(problem)}"
    yield "lower bound", f"{lower_bound:,} (gap {percent(relative_gap(objective, lower_bound))})"


def _terms(problem: Problem) -> str:
    """What the objective adds up, where that is more than the pools' sizes."""
    parts = {
        "pool sizes": any(pool.cost for pool in problem.pools),
        "traffic": any(pool.access_cost for pool in problem.pools),
        "penalties": len(columns_of(problem).penalties),
    }
    terms = [term for term, counts in parts.items() if counts]
    return "" if terms in ([], ["pool sizes"]) else f" ({' + '.join(terms)})"


def search_lines(result: Result | SpillResult, limit: str = "limit") -> Iterator[Line]:
    """What the status rests on, where that is less than a finished search and checked evidence."""
    if result.certificate and (engine := result.certificate.unchecked_engine):
        claim = "that nothing fits" if result.status is Status.INFEASIBLE else "the lower bound"
        yield "evidence", f"{claim} rests on one engine's word ({engine}); no other code has checked it"
    if result.cut_short and not result.interrupted:
        yield "search", f"cut short before the gap was closed; a higher {limit} may narrow it"


def pinned_count(problem: Problem) -> int:
    return int(np.count_nonzero(columns_of(problem).offsets != ABSENT))


def pin_lines(problem: Problem) -> Iterator[Line]:
    """Say that the file's offsets pinned buffers, since a user may have meant them as a plan to check."""
    pinned = pinned_count(problem)
    count = len(columns_of(problem).sizes)
    if pinned == count > 0:
        yield "pins", "every buffer is pinned by an offset in the file, so there was nothing to choose"
        yield (
            "",
            "'memplan check FILE' gives those offsets' gap to the optimum; --ignore-offsets plans afresh",
        )
    elif pinned:
        which = (
            f"{pinned:,} of {count:,} buffers {'is' if pinned == 1 else 'are'} pinned by offsets in the file"
        )
        yield "pins", f"{which}; the status and the bound hold for those pins (--ignore-offsets drops them)"


def best_line(objective: int, best: int, lower_bound: int) -> Line:
    """What memplan's own plan saves against the one that is checked."""
    return "optimum" if best == lower_bound else "best found", f"{best:,} ({saving(objective, best)})"


def evidence_line(kind: str, claim: str = _SOLVED_BOUND) -> Line:
    """How a bound was checked. If it was not, ``claim`` says where it comes from."""
    return "evidence", _EVIDENCE[kind].format(claim=claim)


def audit_lines(problem: Problem, plan: Plan | SpillPlan | None, found: Audit) -> Iterator[Line]:
    """The status and the figures of a plan that was checked."""
    if plan is None or found.objective is None or found.lower_bound is None:
        yield "status", f"{found.status}: the file holds no plan"
    else:
        yield "status", f"valid, {found.status}"
        yield from plan_lines(problem, plan, found.objective, found.lower_bound)


def holder_lines(holders: Sequence["Holder"]) -> Iterator[Line]:
    """The largest holders of a peak, each with its share, and then the sum of the rest."""
    rows = [
        (
            holder.bytes,
            f"{holder.source} ({holder.buffers:,} buffers)" if holder.buffers > 1 else holder.source,
        )
        for holder in holders[:_MOST_HOLDERS]
    ]
    if rest := holders[_MOST_HOLDERS:]:
        others = counted(sum(holder.buffers for holder in rest), "other buffer")
        rows.append((sum(holder.bytes for holder in rest), others))
    peak = sum(holder.bytes for holder in holders)
    width = len(f"{peak:,}")
    return labelled("held by", (f"{size:>{width},} {size / peak:4.0%}  {source}" for size, source in rows))
