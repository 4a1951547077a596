"""Compare the search, CP-SAT and brute force on small random problems.

From the folder ``tests``: ``python -m solver.soundness COUNT [FIRST_SEED]``. It stops at any disagreement.
"""

import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from random import Random
from unittest import mock

from solver.oracle import optimum
from solver.problems import random_problem

import memplan
from memplan.analysis._instance import restricted
from memplan.solver._portfolio import Portfolio


def compare(problem, seed=0, first_fit=True):
    """Assert that all agree, and name the kind of problem. Without first fit, the engines do it all."""
    truth = optimum(problem)
    with warnings.catch_warnings(), nullcontext() if first_fit else mock.patch.object(Portfolio, "_start"):
        warnings.simplefilter("error", memplan.MemplanWarning)
        try:
            results = [
                memplan.solve(problem, method=m, workers=1, seed=seed, time_limit=60)
                for m in ("search", "cpsat")
            ]
        except memplan.InputError:
            assert truth is None, "a problem with a plan was refused"
            return "refused"
    for result in results:
        assert (result.status, result.objective) == ("infeasible" if truth is None else "optimal", truth)
        _check_evidence(problem, result)
    if truth is None:
        return (
            "infeasible by a clique"
            if memplan.clique_bound(problem).bound is None
            else "infeasible otherwise"
        )
    return "at the clique bound" if truth == memplan.clique_bound(problem).bound else "above the clique bound"


def _check_evidence(problem, result):
    certificate = result.certificate
    if certificate.kind == "clique":
        assert memplan.verify(problem, certificate)
    elif 0 < len(certificate.buffers) < len(problem.buffers):
        least = optimum(restricted(problem, certificate.buffers))
        assert least is None or least >= certificate.bound
    if result.status == "infeasible":
        assert optimum(restricted(problem, result.shortfall.buffers)) is None


def compare_seed(seed):
    problem = random_problem(Random(seed))
    try:
        return compare(problem, seed, first_fit=seed % 2)
    except Exception as error:
        error.add_note(f"seed {seed}: {problem.buffers} {problem.pools}")
        raise


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with ProcessPoolExecutor() as pool:
        kinds = Counter(pool.map(compare_seed, range(first, first + count), chunksize=100))
    print(f"{kinds.total()} problems, no disagreement:", dict(kinds.most_common()))
