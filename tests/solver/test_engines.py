"""What a researcher can do with the search: add an engine, remove one, switch a technique off, and count."""

import threading

import pytest

import memplan
from memplan import DEFAULT_ENGINES, Buffer, InputError, InvalidPlanError, Params, Plan, Pool, Problem
from memplan.solver import _engine
from memplan.study import generate

STAIRCASE = Problem([Buffer("x", 1, (0, 2)), Buffer("y", 1, (1, 3)), Buffer("z", 3, (2, 4))])


def by_engine(result):
    return {each.engine: each for each in result.statistics}


def test_an_added_engine_shares_plans_and_bounds_with_ours():
    ring = Problem([Buffer(f"r{k}", 1, conflicts=[f"r{(k + 1) % 5}"]) for k in range(5)])
    seen = []

    def odd_cycle(context):
        seen.append((context.objective, context.lower_bound, memplan.objective(ring, context.best_plan)))
        context.prove(3)
        context.count(nodes=5, restarts=1)
        yield 0.001

    result = memplan.solve(ring, engines=["first-fit", odd_cycle], work_limit=1)
    assert (seen, result.status) == ([(3, 2, 3)], "optimal")
    assert (result.certificate.kind, result.certificate.engine) == ("engine", "odd_cycle")
    mine = by_engine(result)["odd_cycle"]
    assert (mine.nodes, mine.restarts, mine.plans, mine.bounds, mine.work) == (5, 1, 0, 1, 0.001)


def test_an_engine_alone_gets_the_whole_problem_and_its_plan_is_validated():
    pools = [Pool("p"), Pool("q")]
    problem = Problem([Buffer("a", 2, (0, 1), pools=["p"]), Buffer("b", 3, (0, 1), pools=["q"])], pools)

    def at(offset):
        def engine(context):
            yield context.offer(Plan.from_offsets(context.problem, [offset, offset]))

        return engine

    result = memplan.solve(problem, engines=[at(0)])
    assert (result.status, result.history[-1].source, by_engine(result)["engine"].plans) == (
        "optimal",
        "engine",
        1,
    )
    with pytest.raises(InvalidPlanError):
        memplan.solve(problem, engines=[at(-1)])


def test_an_engine_that_reports_no_work_still_ends_under_a_work_limit():
    def idle(context):
        while True:
            yield 0

    assert memplan.solve(STAIRCASE, engines=[idle], work_limit=0.001).status == "unknown"


def test_a_removed_engine_does_not_run():
    problem = generate("loose", 100)
    assert by_engine(memplan.solve(problem, work_limit=1))["blocks"].nodes > 0
    result = memplan.solve(
        problem, work_limit=1, engines=[each for each in DEFAULT_ENGINES if each != "blocks"]
    )
    assert (result.status, "blocks" in by_engine(result)) == ("optimal", False)


@pytest.mark.parametrize("switch", ["backjumping", "nogoods"])
def test_without_backjumping_or_nogoods_the_same_proof_takes_more_decisions(switch):
    def prove(seed, **switches):
        problem = generate("above_load", 16, seed=seed)
        result = memplan.solve(problem, engines=["search-at-bound"], work_limit=5, params=Params(**switches))
        assert (result.status, result.objective) == ("optimal", problem.meta["optimum"])
        return by_engine(result)["search-at-bound"].nodes

    assert sum(prove(seed, **{switch: False}) for seed in range(3)) > 1.2 * sum(map(prove, range(3)))


@pytest.mark.parametrize("switch", ["snug_fit", "promotion", "slack_reserve"])
def test_each_switch_of_a_heuristic_leads_to_another_valid_plan(hard, switch):
    def plan(**switches):
        engines = ["first-fit", "search-below-best"]
        return memplan.solve(hard, engines=engines, work_limit=0.3, params=Params(**switches)).plan

    assert plan() != plan(**{switch: False})


def test_a_planner_that_takes_a_seed_is_given_it():
    result = memplan.solve(
        STAIRCASE, method=lambda problem, seed: Plan.from_offsets(problem, [0, seed, 0]), seed=7
    )
    assert result.objective == 8


@pytest.mark.parametrize(
    "options",
    [{"engines": ["magic"]}, {"engines": "dive"}, {"engines": [], "method": "search"}, {"params": {}}],
)
def test_malformed_engines_and_params_are_input_errors(options):
    with pytest.raises(InputError):
        memplan.solve(STAIRCASE, **options)


def test_a_quick_solve_starts_no_thread_and_a_large_one_does(monkeypatch):
    small = generate("tiling", 60)
    memplan.solve(small, work_limit=1)  # Loads the kernels.
    started = []
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(start(thread)))
    monkeypatch.setattr(_engine, "_HEAD_START_SECONDS", 60)  # However busy the machine is.
    result = memplan.solve(small, work_limit=1)
    assert (result.status, result.history[-1].source, started) == ("optimal", "search", [])
    memplan.solve(generate("tiling", 3000), work_limit=0.5, engines=["dive"])
    assert started
