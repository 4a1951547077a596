"""CP-SAT's neighbourhoods alone, as ``auto`` gives them only problems too large for a quick test."""

from contextlib import suppress
from itertools import islice
from random import Random

import numpy as np
from solver.oracle import optimum
from solver.problems import random_problem

from memplan import InputError, NoPlanError
from memplan.heuristics._greedy import GREEDY_PLANNERS
from memplan.solver._budget import Budget, Clock
from memplan.solver._cpsat._neighbourhoods import improve_neighbourhoods
from memplan.solver._ledger import Ledger
from memplan.solver._presolve import independent_parts


def bumped_ledgers(count):
    for seed in range(count):
        with suppress(InputError, NoPlanError):
            for instance in independent_parts(random_problem(Random(seed)), lambda: False):
                ledger = Ledger(instance)
                if ledger.offer(GREEDY_PLANNERS["bump"].layout(instance), "bump"):
                    yield ledger


def test_neighbourhoods_lead_from_a_poor_plan_towards_the_optimum_by_valid_plans():
    poor = mended = 0
    for ledger in bumped_ledgers(120):
        before, least = ledger.cost, optimum(ledger.instance.problem)
        steps = improve_neighbourhoods(ledger, Budget(Clock(), work=100), np.random.default_rng(0))
        list(islice(steps, 6))
        assert not ledger.complaints
        assert least <= ledger.cost <= before
        poor += before > least
        mended += before > least == ledger.cost
    assert poor >= 30
    assert mended >= 0.7 * poor
