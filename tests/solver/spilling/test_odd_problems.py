"""Problems with every odd kind of buffer that spilling takes, against the replay and the best static plan."""

from random import Random

import pytest

import memplan
from memplan import Buffer, InputError, InvalidPlanError, Pool, Problem, SpillPlan, spill
from memplan.heuristics import EVICTION_BASELINES
from memplan.model import Residence


def odd_problem(seed):
    random = Random(seed)
    first = random.choice([0, 0, -3, 2**62])
    pools = [Pool("sram", random.randint(0, 9), cost=0, base=random.choice([0, 1]))]
    pools += [Pool("dram", cost=0, access_cost=1)]
    pools += random.choice([[], [], [Pool("flash", cost=0, access_cost=1, kind="constant")]])
    buffers = []
    for number in range(random.randint(1, 6)):
        start = first + random.randrange(5)
        end = start + random.choice([0, 1, 2, 3, 4])
        options = {
            "kind": random.choice(["intermediate"] * 4 + ["input", "output", "constant", "state"]),
            "uses": [step for step in range(start, end) if random.random() < 0.6],
            "alignment": random.choice([1, 1, 1, 2, 3]),
            "pools": random.choice([None] * 8 + [["sram"], ["dram"]]),
            "offset": random.choice([None] * 8 + [0, 2]),
            "alias": (buffers[-1].name, random.randint(-1, 2)) if buffers and random.random() < 0.3 else None,
        }
        buffers.append(Buffer(f"b{number}", random.choice([0, 1, 2, 3, 4]), (start, end), **options))
    return Problem(buffers, random.sample(pools, len(pools)))


def unmoving(problem, plan, staged):
    """A static plan as one that spills."""
    edges = [step for b in problem.buffers for step in (*b.uses, *(use + 1 for use in b.uses))]
    edges += [step for b in problem.buffers if b.kind not in ("constant", "state") for step in b.lifetime]
    residences = {}
    homes = {}
    for buffer in problem.buffers:
        start, end = (min(edges), max(edges)) if buffer.kind in ("constant", "state") else buffer.lifetime
        place = plan.placements[buffer.name]
        if place.pool != "sram":
            homes[buffer.name] = place
        elif start < end:
            residences[buffer.name] = (Residence(start, end, place.offset),)
    return SpillPlan(residences, homes, staged=staged)


def check(seed, staged):
    problem = odd_problem(seed)
    try:
        result = spill(problem, staged=staged, work_limit=2)
    except InputError:
        return
    assert result.status in ("optimal", "infeasible")
    memplan.verify(problem, result.certificate)
    others = [spill(problem, staged=staged, method=method).traffic for method in EVICTION_BASELINES]
    try:
        if static := memplan.solve(problem, work_limit=0.1).plan:
            others.append(memplan.objective(problem, unmoving(problem, static, staged)))
    except (InputError, InvalidPlanError):
        pass  # Static pins collide, or the static plan breaks a rule of spilling.
    assert all(traffic is None or traffic >= result.traffic for traffic in others)


@pytest.mark.parametrize("staged", [False, True])
def test_odd_problems_end_in_a_proof_that_no_other_plan_refutes(staged):
    for seed in range(60):
        check(seed, staged)


@pytest.mark.parametrize("staged", [False, True])
def test_with_no_search_at_all_the_result_is_no_worse_than_a_static_warm_start(staged):
    gains = 0
    for seed in range(200):
        problem = odd_problem(seed)
        try:
            cold = spill(problem, staged=staged, method="least-recently-used")
            static = memplan.solve(problem, work_limit=0.02).plan
            traffic = static and memplan.objective(problem, unmoving(problem, static, staged))
        except (InputError, InvalidPlanError):
            continue
        if static:
            warm = spill(problem, staged=staged, method="least-recently-used", warm_start=static)
            assert warm.traffic <= traffic
            gains += cold.traffic is None or warm.traffic < cold.traffic
    assert gains


def test_a_warm_start_that_breaks_the_rules_of_staging_is_set_aside():
    buffers = [Buffer("kept", 4, (0, 3), uses=[0, 2]), Buffer("brief", 4, (1, 2), uses=[1])]
    problem = Problem(buffers, [Pool("sram", 4, cost=0), Pool("dram", cost=0, access_cost=1)])
    with pytest.warns(memplan.MemplanWarning, match="'brief' must be in pool 'sram' at each use"):
        result = spill(problem, staged=True, warm_start=memplan.solve(problem).plan)
    assert result.traffic == 8
