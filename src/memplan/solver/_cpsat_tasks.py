"""CP-SAT as an engine of the portfolio."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from memplan.solver._budget import Budget
from memplan.solver._ledger import Ledger


def whole_model(
    ledger: Ledger, budget: Budget, seed: int, workers: int = 1, work: float = math.inf
) -> Iterator[float]:
    """Solve the whole model from the best plan, again and again with twice the ``work``."""
    from memplan.solver._cpsat_run import run_cpsat
    from memplan.solver._formulation import Formulation, OutOfTimeError

    with suppress(OutOfTimeError):
        for attempt in count():
            formulation = Formulation(ledger.instance, ledger.best, hurry=budget.expired)
            formulation.model.add(formulation.objective >= ledger.bound)
            verdict = run_cpsat(
                formulation,
                budget,
                lambda layout: ledger.offer(layout, "cpsat"),
                work=work * 2**attempt,
                workers=workers,
                seed=seed + attempt,
            )
            ledger.prove(verdict.bound, "cpsat")
            yield verdict.work
            if verdict.closed:
                return
