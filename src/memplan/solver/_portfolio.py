"""Which engines work on a problem, and in what order."""

from contextlib import suppress

from memplan.heuristics._greedy import GREEDY_PLANNERS
from memplan.model._errors import NoPlanError
from memplan.solver._cpsat_tasks import whole_model
from memplan.solver._crew import Task, run_crew
from memplan.solver._run import Run

ENGINES = ("auto", "search", "cpsat")


class Portfolio:
    def __init__(self, run: Run, method: str, workers: int, seed: int) -> None:
        self.run, self.method, self.seed = run, method, seed
        self.workers = 1 if run.budget.deterministic else workers

    def solve(self) -> None:
        for ledger in self.run.ledgers:
            with suppress(NoPlanError):
                ledger.offer(GREEDY_PLANNERS["first-fit"].layout(ledger.instance), "first-fit")
        unsolved = [ledger for ledger in self.run.ledgers if not ledger.done]
        for done, ledger in enumerate(unsolved):
            budget = self.run.budget.share(1 / (len(unsolved) - done))
            task = Task("CP-SAT", whole_model(ledger, budget, self.seed, self.workers))
            run_crew([[task]], ledger, budget, self.run.report_progress)
