"""CP-SAT as an engine of the portfolio."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from memplan.solver._budget import Budget
from memplan.solver._cpsat._formulation import Formulation, OutOfTimeError
from memplan.solver._cpsat._running import run_cpsat
from memplan.solver._ledger import Ledger


def whole_model(ledger: Ledger, budget: Budget, seed: int, workers: int, work: float) -> Iterator[float]:
    """Solve the whole model from the best plan, again and again with twice the ``work``."""
    with suppress(OutOfTimeError):
        for attempt in count():
            formulation = Formulation(ledger.instance, ledger.best, hurry=budget.expired)
            formulation.model.add(formulation.objective >= (known := ledger.bound))
            verdict = run_cpsat(
                formulation,
                budget,
                lambda layout: ledger.offer(layout, "cpsat"),
                work=work * 2**attempt,
                workers=workers,
                seed=seed + attempt,
            )
            if verdict.bound != known:
                ledger.prove(verdict.bound, "cpsat")
            yield verdict.work
            if verdict.closed:
                return
