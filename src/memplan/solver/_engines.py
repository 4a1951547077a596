"""The engines as tasks. Each imports its library on its first step, in its own thread."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from memplan.solver._branching import Branching
from memplan.solver._budget import Budget
from memplan.solver._ledger import Ledger
from memplan.solver._skyline._goal import Goal

KERNELS_LOADED = threading.Event()


@dataclass(frozen=True)
class Engines:
    """The engines of one worker."""

    ledger: Ledger
    goal: Goal
    budget: Budget
    random: np.random.Generator

    def load(self) -> Iterator[float]:
        from memplan.solver._skyline._loading import load_kernels

        if not KERNELS_LOADED.is_set():
            load_kernels(self.budget.clock)
            KERNELS_LOADED.set()
        yield 0.0

    def first_dive(self) -> Iterator[float]:
        from memplan.solver._skyline._diving import first_dive

        yield from self.load()
        yield from first_dive(self.goal, self.budget.halted)

    def dive(self) -> Iterator[float]:
        from memplan.solver._skyline._diving import keep_diving

        yield from keep_diving(self.goal, self.budget.halted, self.random)

    def search_at_bound(self) -> Iterator[float]:
        from memplan.solver._skyline._proving import Prover

        yield from Prover(self.goal, self.budget.halted, self.random).search_at_bound()

    def search_subsets(self) -> Iterator[float]:
        from memplan.solver._skyline._proving import Prover

        yield from Prover(self.goal, self.budget.halted, self.random).search_subsets()

    def search_glued(self) -> Iterator[float]:
        from memplan.solver._skyline._gluing import search_glued

        yield from search_glued(self.goal, self.budget.halted, self.random)

    def repack(self) -> Iterator[float]:
        from memplan.solver._skyline._improving import repack_peaks

        yield from repack_peaks(self.goal, self.budget.halted, self.random)

    def search_below_best(self) -> Iterator[float]:
        from memplan.solver._skyline._improving import search_below_best, search_pool_by_pool

        if self.goal.whole:
            yield from search_below_best(self.goal, self.budget.halted, self.random)
        else:
            yield from search_pool_by_pool(self.ledger, self.budget.halted, self.random)

    def branch(self) -> Iterator[float]:
        yield from Branching(self.ledger).steps()

    def whole_model(self, workers: int = 1, work: float = 0.3) -> Iterator[float]:
        from memplan.solver._cpsat._whole import whole_model

        yield from whole_model(self.ledger, self.budget, int(self.random.integers(2**30)), workers, work)

    def neighbourhoods(self) -> Iterator[float]:
        from memplan.solver._cpsat._neighbourhoods import improve_neighbourhoods

        yield from improve_neighbourhoods(self.ledger, self.budget, self.random)

    def choose_pools(self) -> Iterator[float]:
        from memplan.solver._pool_choice import choose_pools

        yield from choose_pools(self.ledger, self.budget, self.random)
