"""The search for the cheapest order within a peak: cuts, then exact methods beside annealing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from memplan.graph.recomputation._computation import Computation, Runs
from memplan.graph.recomputation._cuts import Moment, with_tightest
from memplan.graph.recomputation._exact import ExactSearch
from memplan.graph.recomputation._result import FlowCertificate
from memplan.model import Progress
from memplan.solver import Solving

if TYPE_CHECKING:
    from memplan.solver import Solution

# The search ends this close to its bound. No cost is known so well that the rest would matter.
CLOSE_ENOUGH = 1e-4
MOST_FOR_EXACT = 32  # operators

_MOST_CUTS = 12
_MOST_MOMENTS = 5
_EXACT_SHARE = 0.5
_CPSAT_SHARE = 0.45
_CPSAT_WORK_PER_OPERATOR = 0.02
_LARGE_GAIN = 0.05
_WIDE_GAP = 0.2
_MANY_MOMENTS_SHARE = 0.7
# With less left, many moments would give no bound, and leave annealing too little to find an order.
_LEAST_WORK_PER_OPERATOR_FOR_MANY = 0.02
# Each round of annealing takes twice as long as the one before, from the first figure up to the second.
# Several rounds of that length beat one that is longer still.
_FIRST_WORK_PER_OPERATOR = 2e-4
_MOST_WORK_PER_OPERATOR = 0.005
_POLISHING_SHARE = 0.2
_LONGEST_LAST_ROUND = 1.5
_IDLE_ROUNDS = 24
_DIVE_SHARE = 0.3
_POLL_SECONDS = 0.05


class Search:
    """Holds the best order and the best bound, which several threads improve.

    While no order fits, ``best`` is the one with the lowest peak. ``floor`` is a peak that none goes below.
    """

    def __init__(self, computation: Computation, limit: int, solving: Solving) -> None:
        self._computation = computation
        self._limit = limit
        self._solving = solving
        self._budget = solving.budget
        self._lock = threading.RLock()
        self.history: list[Progress] = []
        self.interrupted = False
        self.best: Runs = range(computation.count)
        self.peak = computation.peak(self.best)
        self.cost = 0
        self.bound = 0
        self.prover = "cut"
        self.floor = computation.entry_bytes
        self.infeasible = self.floor > limit
        self.certificate = FlowCertificate(None, None, 0, 0, ()) if self.infeasible else None
        # From the best cut: its moment and its price, and a cheap order that may need too much elsewhere.
        self._moment = 0
        self._price = 0.0
        self._promising: Runs = self.best
        self._note("given order")

    @property
    def fits(self) -> bool:
        return self.peak <= self._limit

    @property
    def blame(self) -> str | None:
        """The operator that is proven not to fit, or else the one at the best order's peak."""
        if self.certificate and self.certificate.bound is None:
            return self.certificate.operator
        return self._computation.operator_names[self.best[int(np.argmax(self._computation.loads(self.best)))]]

    def _is_over(self) -> bool:
        if self._budget.expired():
            return True
        if self.infeasible:
            return self.peak <= self.floor
        if self._solving.just_fit:
            return self.fits
        tolerance = CLOSE_ENOUGH if self._computation.count > MOST_FOR_EXACT else 0
        return self.fits and self.cost - self.bound <= tolerance * self.bound

    def offer(self, runs: Runs, source: str) -> bool:
        """Keep an order if it is the best so far, and say whether it is."""
        peak = self._computation.peak(runs)
        cost = self._computation.extra_cost(runs)
        with self._lock:
            if (max(peak, self._limit), cost, len(runs)) >= (
                max(self.peak, self._limit),
                self.cost,
                len(self.best),
            ):
                return False
            self.best = runs
            self.peak = peak
            self.cost = cost
            self._note(source)
            return True

    def _prove(self, bound: int | None, source: str) -> None:
        with self._lock:
            if self.infeasible:
                return
            if bound is None:
                self.infeasible = True
                self.floor = max(self.floor, self._limit + 1)
                self.prover = source
            elif bound > self.bound:
                self.bound = bound
                self.prover = source
                self._note(source)

    def _note(self, source: str) -> None:
        self.history.append(
            Progress(self._budget.seconds, self.cost if self.fits else None, self.bound, source)
        )

    def run(self, baseline: Iterable[Runs] | None, method: str) -> None:
        """Search until the gap is closed, the limit is reached or Ctrl-C is pressed.

        With the orders of a ``baseline``, only the bound is searched for.
        """
        jobs: list[Callable[[], None]] = []
        try:
            if not self.fits:
                self._cut(offering=baseline is None)
            if baseline is None and not self._is_over():
                threads = 1 if self._budget.deterministic else self._solving.workers
                jobs = [self._lead, *(partial(self._anneal, worker) for worker in range(1, threads))]
            elif baseline is not None and not self.fits:
                jobs = [partial(self._follow, baseline, method)]
            self._run_in_threads(jobs)
        except KeyboardInterrupt:
            self.interrupted = True

    def _run_in_threads(self, jobs: list[Callable[[], None]]) -> None:
        """The caller's thread stays free for Ctrl-C, and reports the progress."""
        report = self._solving.progress
        reported = 0
        with ThreadPoolExecutor(len(jobs) or 1) as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                running = True
                while running:
                    running = bool(wait(futures, _POLL_SECONDS).not_done)
                    while report and reported < len(self.history):
                        report(self.history[reported])
                        reported += 1
                    if not self._budget.deterministic and self._is_over():
                        self._budget.cancel()
            finally:
                self._budget.cancel()
        for future in futures:
            future.result()

    def _follow(self, baseline: Iterable[Runs], method: str) -> None:
        for runs in baseline:
            self.offer(runs, method)
            if self._budget.cancelled[0]:
                return

    # Cuts

    def _cut(self, offering: bool) -> None:
        """Cut where the given order needs most, and then wherever the best cut's own order is over."""
        tried: set[int] = set()
        while len(tried) < _MOST_CUTS and not (tried and self._budget.expired()):
            worst = self._worst_moment(self._promising, lambda operator: operator not in tried)
            if worst is None:
                return
            tried.add(worst)
            moment = Moment(self._computation, worst)
            runs = self._cut_at(moment)
            self._budget.spend(moment.work)
            if offering:
                self.offer(runs, "cut")

    def _cut_at(self, moment: Moment) -> Runs:
        """Raise the floor and the bound by one moment, and give an order that fits there if any does."""
        least = moment.least_bytes()
        floor = moment.operand_bytes + least.kept_bytes
        if floor > max(self.floor, self._limit):
            self.floor = floor
            self.infeasible = True
            self.certificate = moment.certificate(least, None)
        self.floor = max(self.floor, floor)
        room = max(self._limit, self.floor) - moment.operand_bytes
        best, fitting = moment.cuts_around(room, least)
        runs = moment.order(fitting)
        bound = best.bound(room)
        if (floor == self.floor) if self.infeasible else (bound > self.bound or not self._price):
            self._moment = moment.operator
            self._price = best.price
            self._promising = runs
        if bound > self.bound and not self.infeasible:
            self.certificate = moment.certificate(best, bound)
            self._prove(bound, "cut")
        return runs

    def _worst_moment(self, runs: Runs, is_allowed: Callable[[int], bool]) -> int | None:
        """The allowed operator whose first run, or a repeat just before that, is furthest over the limit."""
        fullest = self._computation.fullest_moments(runs)
        return next((each for each, load in fullest if load > self._limit and is_allowed(each)), None)

    # Exact methods

    def _lead(self) -> None:
        if not self.infeasible:
            self._tighten()
        if self._computation.count <= MOST_FOR_EXACT:
            self._solve_exactly()
        self._anneal(0)

    def _solve_exactly(self) -> None:
        """Find the optimum. If nothing fits, go on to the least peak."""
        end = self._budget.spent + self._budget.left * _EXACT_SHARE
        while not self._is_over():
            limit = self.peak - 1 if self.infeasible else self._limit
            runs, bound = ExactSearch(self._computation, limit).run(self._budget, end - self._budget.spent)
            if bound is None:
                self.floor = max(self.floor, limit + 1)
            if limit == self._limit:
                self._prove(bound, "search")
            if runs is not None:
                self.offer(runs, "search")
            elif bound is not None:
                return

    def _tighten(self) -> None:
        """Solve for the best cut's moment, and add each moment at which the solution's order is over."""
        computation = self._computation
        work = min(self._budget.left * _CPSAT_SHARE, _CPSAT_WORK_PER_OPERATOR * computation.count)
        end = self._budget.spent + work
        moments = [self._moment]
        while not self._is_over() and not self.infeasible and self._budget.spent < end:
            earlier_bound = self.bound
            self._minimise(moments, end - self._budget.spent, exactly=True)
            worst = self._worst_moment(self._promising, computation.ordered_with(moments).__contains__)
            if worst is None or len(moments) == _MOST_MOMENTS:
                return
            moments.append(worst)
            if len(moments) == 3 and self._many_moments_matter(earlier_bound):
                many = with_tightest(computation, self._limit, moments, self.best, self._price, self._budget)
                self._minimise(many, self._budget.left * _MANY_MOMENTS_SHARE, exactly=False)
                return

    def _many_moments_matter(self, earlier_bound: int) -> bool:
        """The last moment gained much, and yet the gap is so wide that adding one at a time is too slow."""
        gained = self.bound > (1 + _LARGE_GAIN) * earlier_bound
        is_wide = not self.fits or self.cost > (1 + _WIDE_GAP) * self.bound
        count = self._computation.count
        is_affordable = self._budget.left >= _LEAST_WORK_PER_OPERATOR_FOR_MANY * count
        return gained and is_wide and is_affordable and count > MOST_FOR_EXACT

    def _minimise(self, moments: list[int], work: float, exactly: bool) -> None:
        """Offer the order of each solution for these moments, and record the bound."""
        from memplan.graph.recomputation._moments import EXACTLY, ROUGHLY, MomentsModel
        from memplan.solver import minimise

        def take(solution: Solution) -> None:
            self._promising = model.order(solution)
            self.offer(self._promising, "cpsat")

        model = MomentsModel(self._computation, self._limit, sorted(moments))
        if exactly:
            model.objective.require_at_least(self.bound)
        tuning = EXACTLY if exactly else ROUGHLY
        seed = self._solving.stream
        verdict = minimise(model.objective, self._budget, take, seed=seed, work=work, tuning=tuning)
        self._budget.spend(verdict.work)
        self._prove(verdict.bound, "cpsat")

    # Annealing

    def _anneal(self, worker: int) -> None:
        """Rounds of growing length, from the best order and the most promising one in turn."""
        if self._is_over():
            return
        from memplan.graph.recomputation._annealing import Annealer

        computation = self._computation
        random = np.random.default_rng([self._solving.stream, worker])
        annealer = Annealer(computation, self._price, random, self._budget)
        most_work = _MOST_WORK_PER_OPERATOR * computation.count
        work = _FIRST_WORK_PER_OPERATOR * computation.count
        if self.fits:  # A worker that comes late can do without the short rounds.
            work = min(most_work, max(work, self._budget.spent / 2))
        rounds = idle_rounds = 0
        may_dive = not self.infeasible
        while not self._is_over() and idle_rounds < _IDLE_ROUNDS:
            is_from_best = (rounds + worker) % 2 == 1
            start = self.best if is_from_best else self._promising
            limit = self.floor if self.infeasible else self._limit
            amount = self._length_of_round(work, is_from_best)
            if may_dive and not self.fits and (self._budget.left < 3 * work or work == most_work):
                # Where many moments are just over the limit, no one move pays. Aiming far lower rewards each.
                may_dive = False
                for runs in annealer.cool(self.best, self.floor, amount * _DIVE_SHARE):
                    if self.offer(runs, "annealing") and self.fits:
                        break
                start = self.best
                amount = min(amount, self._budget.left)
            idle_rounds += work == most_work
            for runs in annealer.cool(start, limit, amount):
                if self.offer(runs, "annealing"):
                    idle_rounds = 0
                if self._is_over():
                    return
            work = min(2 * work, most_work)
            rounds += 1

    def _length_of_round(self, work: float, is_from_best: bool) -> float:
        """A round from an order that fits only polishes it, and so is shorter."""
        amount = work * _POLISHING_SHARE if is_from_best and self.fits else work
        # The last round takes all that is left, as one that is cut short would not cool.
        return amount if _LONGEST_LAST_ROUND * amount < self._budget.left else self._budget.left
