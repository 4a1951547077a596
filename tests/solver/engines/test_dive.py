"""The climb with a core: what it promises of a plan, and what it gains between pins."""

import runpy
from pathlib import Path
from random import Random

import numpy as np
import pytest

import memplan
from memplan import Buffer, Problem
from memplan.analysis import Instance, ints
from memplan.solver.engines._dive._core import CoreDiver
from memplan.solver.engines._dive._diver import Diver
from memplan.solver.engines._space import AddressSpace

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
planted = runpy.run_path(BENCHMARKS / "planted_features.py")


def training_step(seed):
    """Nested activations around a peak at step 100, where short-lived buffers crowd."""
    random = Random(seed)
    buffers = [Buffer(f"kept {k}", random.randint(1, 50), (k, 200 - k)) for k in range(80)]
    for k in range(30):
        start = random.randint(90, 108)
        buffers.append(Buffer(f"brief {k}", random.randint(10, 300), (start, start + random.randint(1, 5))))
    return Problem(buffers)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("features", [(), planted["FEATURES"]], ids=["plain", "constrained"])
def test_no_plan_around_a_core_is_lower_than_its_estimate(seed, features):
    problem = training_step(seed)
    problem = planted["with_features"](problem, memplan.solve(problem, time_limit=0).plan, features, seed)
    space = AddressSpace.of_pool(Instance.of(problem), 0)
    whole = Diver(space, ints([0]))
    core = CoreDiver(whole, whole.loads >= 0.9 * whole.loads.max(), np.random.default_rng(seed), ints([0]))
    priorities = next(whole.priorities())
    estimate = core.dive(priorities[core.units])
    filler = Diver(space, ints([0]), fixed=core.units)
    filler.fix(core.true_addresses)
    assert len(core.units) < len(priorities)
    assert whole.loads.max() <= estimate <= filler.dive(priorities)


@pytest.mark.slow
def test_a_large_training_step_is_packed_tightly_between_pins(corpus):
    plain = memplan.read(corpus / "traces/pangu_2.6B.csv")
    optimal = memplan.solve(plain, work_limit=60)
    problem = planted["with_features"](plain, optimal.plan, planted["FEATURES"], 1)
    assert memplan.solve(problem, work_limit=8).gap < 0.0025
