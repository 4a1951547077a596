"""The best itinerary and the best bound so far, and the result that they make."""

from collections import defaultdict
from dataclasses import replace
from math import inf

import numpy as np

from memplan.analysis import occupancy, validate
from memplan.heuristics import Itinerary, Visits
from memplan.model import (
    Certificate,
    Evidence,
    InvalidPlanError,
    Objective,
    Plan,
    Price,
    Problem,
    Residence,
    Shortfall,
    SpillPlan,
    SpillResult,
    Status,
    collector_paused,
    columns_of,
    counted,
    listed,
)
from memplan.solver._options import Solving
from memplan.solver.engines._load_model import SCALE
from memplan.solver.spilling._packing import placed_homes


class Incumbent:
    """``message`` says why there is no plan, for as long as there is none."""

    def __init__(self, problem: Problem, visits: Visits, staged: bool) -> None:
        self.problem = problem
        self.visits = visits
        self.staged = staged
        self.best: Itinerary | None = None
        self.traffic: float = inf
        self.certificate = Certificate(
            Evidence.PRICES, 0, scale=SCALE, objective=Objective.of_spilling(staged)
        )
        self.message = "No plan was found within the limit, and none was ruled out."
        self._shortfall: Shortfall | None = None

    @property
    def bound(self) -> float:
        return inf if self.certificate.bound is None else self.certificate.bound

    @property
    def proven(self) -> bool:
        return self.traffic <= self.bound

    def offer(self, itinerary: Itinerary | None) -> float:
        """Keep the itinerary if it is the best so far. Returns its traffic."""
        if itinerary is None or (self.visits.needed & ~itinerary.present).any():
            return inf
        traffic = self.visits.traffic(itinerary)
        if traffic < self.traffic:
            self.best = itinerary
            self.traffic = traffic
        return traffic

    def start_from(self, plan: Plan) -> None:
        """Offer a static plan. Raises InvalidPlanError if it is not valid, or breaks a rule of spilling."""
        visits = self.visits
        validate(self.problem, plan)
        layout = visits.units.layout_of(plan)
        present = layout.pools[visits.owners] == visits.fast
        if names := visits.names(np.flatnonzero(visits.needed & ~present)):
            raise InvalidPlanError(f"{listed(names)} must be in pool {visits.pool.name!r} at each use")
        self.offer(Itinerary(present, present & visits.pauses, layout.offsets[visits.owners]))

    def prove(self, bound: int, engine: str | None) -> None:
        """Record a bound. Without an ``engine``, the certificate's prices add up to it."""
        if bound > self.bound:
            self.certificate = replace(self.certificate, bound=bound, engine=engine, confirmed=False)

    def rule_out_by_load(self, step: int, missing: int, names: tuple[str, ...]) -> None:
        """Record that these buffers must be in the fast pool at this step, and overfill it."""
        pool = self.visits.pool
        operators = self.problem.origin.operators
        operator = f"the operator {operators[step]!r}" if 0 <= step < len(operators) else "the operator"
        self._shortfall = Shortfall(missing, names, (pool.name,))
        self.certificate = replace(self.certificate, bound=None, prices=(Price(pool.name, 1, step),), scale=1)
        self.message = (
            f"It does not fit: {operator} at step {step} needs {self.visits.capacity + missing} bytes "
            f"of pool {pool.name!r} at once, for {listed(names)}, and the pool holds {pool.capacity}, "
            f"so {missing} byte{'s are' if missing > 1 else ' is'} missing."
        )

    def rule_out_by_offsets(self, names: tuple[str, ...]) -> None:
        self.certificate = Certificate(
            Evidence.ENGINE, None, engine="search", objective=self.certificate.objective
        )
        self.message = (
            f"It does not fit: {listed(names)} must be in pool {self.visits.pool.name!r}, where their sizes "
            "would fit, but no offsets keep them apart, aligned and at their pins."
        )

    @collector_paused()
    def result(self, solving: Solving) -> SpillResult:
        """The result, with a plan that the replay has accepted."""
        certificate = self.certificate
        bound = certificate.bound or 0
        if self.best is None:
            status = Status.INFEASIBLE if certificate.bound is None else Status.UNKNOWN
            return SpillResult(
                status, None, None, bound, certificate, (), self._shortfall, self.message, staged=self.staged
            )
        plan = self._plan(self.best, solving)
        replayed = occupancy(self.problem, plan)
        traffic = sum(replayed.traffic.values())
        if traffic != self.traffic or self.bound > traffic:
            raise RuntimeError(
                f"the replay counts {traffic} bytes, against {self.traffic} and a bound of {self.bound}"
            )
        plan = replace(plan, transfers=tuple(replayed.transfers))
        status = Status.OPTIMAL if traffic == bound else Status.FEASIBLE
        return SpillResult(
            status,
            plan,
            traffic,
            bound,
            certificate,
            message=_summary(plan, traffic),
            traffic_by_buffer=replayed.traffic,
            staged=self.staged,
        )

    def _plan(self, itinerary: Itinerary, solving: Solving) -> SpillPlan:
        visits = self.visits
        columns = columns_of(self.problem)
        buffers, stays, starts, ends = visits.pieces(itinerary)
        offsets = itinerary.origins[itinerary.arrivals][stays] + visits.units.members.shift[buffers]
        residences: dict[str, list[Residence]] = defaultdict(list)
        for buffer, *residence in np.column_stack([buffers, starts, ends, offsets]).tolist():
            residences[columns.names[buffer]].append(Residence(*residence))
        homes = placed_homes(visits, itinerary, solving)
        sizes = {**homes.pool_sizes, visits.pool.name: int((offsets + columns.sizes[buffers]).max(initial=0))}
        by_name = {name: tuple(each) for name, each in residences.items()}
        return SpillPlan(by_name, dict(homes.placements), None, self.staged, sizes)


def _summary(plan: SpillPlan, traffic: int) -> str:
    transfers = plan.transfers or ()
    stores = sum(transfer.kind == "store" for transfer in transfers)
    moved = sum(transfer.size for transfer in transfers)
    direct = f", and operators use {traffic - moved} more in a slow pool" if traffic > moved else ""
    counts = f"{counted(stores, 'store')} and {counted(len(transfers) - stores, 'load')}"
    return f"{counts} move {moved} bytes{direct}."
