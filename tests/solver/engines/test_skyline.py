"""The kernels alone, on problems large enough to need backjumps and nogoods."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from solver.oracle import BruteForce, optimum
from solver.problems import random_graph, random_problem

import memplan
from memplan import Alias, Buffer, Gap, InputError, Params, Problem
from memplan.analysis import UNLIMITED, Instance
from memplan.model import restricted
from memplan.solver._budget import Budget, Clock
from memplan.solver._engine import Task
from memplan.solver._incumbent import Incumbent
from memplan.solver.engines._dive._diver import Diver
from memplan.solver.engines._skyline._blocks import Blocks
from memplan.solver.engines._skyline._search import EXACT, Answer, Searcher
from memplan.solver.engines._skyline._state import PLACED, POSTPONED
from memplan.solver.engines._space import AddressSpace, Heights
from memplan.study import generate

RUNNING = np.zeros(1, np.int64)


def whole_space(problem):
    return AddressSpace.of_pool(Instance.of(problem), 0)


def task_of(instance, seed=0, **params):
    return Task("test", "search", None, Incumbent(instance, None), Budget(Clock()), Params(**params), (seed,))


def searcher_of(space, seed, **params):
    return Searcher(space, EXACT, task_of(space.instance, seed, **params))


def decide(searcher, limit):
    """Short runs first, so that later ones depend on what those learnt."""
    for nodes in (1 << power // 3 for power in range(12, 60)):
        if (outcome := searcher.run(limit, nodes)) is not Answer.UNDECIDED:
            break
    return outcome


def assert_valid(space, addresses):
    memplan.validate(space.instance.units.problem, space.instance.units.plan_of(space.layout(addresses)))


@pytest.mark.parametrize("params", [{}, {"nogoods": False}, {"backjumping": False}])
def test_the_optimum_is_found_and_a_byte_less_is_refuted_by_a_true_core(params):
    for seed in range(250):
        problem = random_graph(Random(seed), 7 + seed % 3)
        least, space = optimum(problem), whole_space(problem)
        searcher = searcher_of(space, seed, **params)
        assert (decide(searcher, least), searcher.height) == (Answer.FOUND, least)
        assert_valid(space, searcher.addresses)
        assert decide(searcher, least - 1) is Answer.REFUTED
        assert optimum(restricted(problem, searcher.core)) == least
        assert decide(searcher, least) is Answer.FOUND


def nogoods(searcher):
    state = searcher._state
    for nogood in state.nogoods[: state.used["nogoods"]]:
        literals = state.literals[nogood["start"] : nogood["end"]]
        yield literals["unit"], literals["need"]


def test_no_plan_satisfies_a_nogood():
    checked = 0
    for seed in range(250):
        problem = random_graph(Random(seed), 9 + seed % 2)
        limit, space = optimum(problem) - 1, whole_space(problem)
        searcher = searcher_of(space, seed)
        decide(searcher, limit)
        for units, needs in nogoods(searcher):
            brute = BruteForce(restricted(problem, np.sort(units)).with_capacity(limit))
            needs = needs[np.argsort(units)].tolist()
            brute.places = [places >> need << need for places, need in zip(brute.places, needs, strict=True)]
            assert brute.optimum() is None, seed
            checked += 1
    assert checked > 200


def planted_graph(random, count, height):
    """Buffers dropped at random heights, in conflict with most of those that they do not overlap."""
    sizes = [random.randint(1, 5) for _ in range(count)]
    spans = [(start := random.randint(0, height - size), start + size) for size in sizes]
    apart = [
        [f"b{j}" for j in range(i) if spans[i][0] >= spans[j][1] or spans[j][0] >= spans[i][1]]
        for i in range(count)
    ]
    return Problem(
        Buffer(f"b{i}", sizes[i], conflicts=[name for name in apart[i] if random.random() < 0.6])
        for i in range(count)
    )


def test_a_postponed_unit_is_at_the_lowest_top_that_it_could_rest_on():
    checked = 0
    for seed in range(20):
        space = whole_space(generate("tiling", 100, seed=seed))
        searcher, (one, other, _, below) = searcher_of(space, seed), space.instance.edges
        units = searcher._state.units
        for nodes in range(20, 220):
            searcher.run(searcher.peak * 9 // 8, nodes)
            tops, placed = units["low"][other] + below, units["state"][other] == PLACED
            for unit in np.flatnonzero(units["state"] == POSTPONED):
                floor = tops[(one == unit) & placed].max(initial=0)
                assert units["low"][unit] == max(floor, tops[(one == unit) & ~placed].min())
                checked += 1
    assert checked > 1000


@pytest.mark.parametrize("family", ["tiling", "loose", "pinwheel", "graph"])
def test_a_planted_plan_is_never_refuted(family):
    for seed in range(150):
        problem = (
            planted_graph(Random(seed), 24, 12) if family == "graph" else generate(family, 50, seed=seed)
        )
        space = whole_space(problem)
        searcher = searcher_of(space, seed)
        assert decide(searcher, 12 if family == "graph" else searcher.peak) is Answer.FOUND
        assert_valid(space, searcher.addresses)


def test_backjumping_and_learning_each_save_decisions():
    def decisions(**params):
        searchers = [
            searcher_of(whole_space(random_graph(Random(seed), 10)), seed, **params) for seed in range(30)
        ]
        for searcher in searchers:
            limit = searcher.peak
            while decide(searcher, limit) is Answer.REFUTED:
                limit += 1
        return sum(searcher.nodes for searcher in searchers)

    assert decisions() < decisions(nogoods=False) < decisions(nogoods=False, backjumping=False)


@pytest.mark.parametrize("family", ["trace", "scattered", "aligned", "tiling"])
def test_every_dive_is_a_plan_of_the_height_it_reports(family):
    for seed in range(10):
        diver = Diver(space := whole_space(generate(family, 20 + 30 * seed, seed=seed)), RUNNING)
        for priorities in diver.priorities():
            assert diver.dive(priorities) == (diver.addresses + space.extents).max()
            assert_valid(space, diver.addresses)


def test_the_excess_adds_up_the_squared_bytes_above_a_height_in_each_section():
    diver = Diver(space := whole_space(generate("scattered", 60, seed=1)), RUNNING)
    height = diver.dive(next(diver.priorities())) // 2
    expected = [0] * diver.sections
    for first, end, address, extent in zip(
        diver.firsts, diver.ends, diver.addresses, space.extents, strict=True
    ):
        for section in range(first, end):
            expected[section] += len(range(max(address, height), address + extent))
    assert any(expected)
    assert diver.excess(height) == sum(above**2 for above in expected)


@pytest.mark.parametrize("cautious", [False, True])
def test_a_plan_for_blocks_is_a_plan_for_their_buffers(cautious):
    for seed in range(10):
        space = whole_space(generate("tiling", 80, seed=seed))
        blocks = Blocks(space, np.random.default_rng(seed), cautious)
        assert len(blocks.whole) < space.instance.units.count
        for _ in range(2):
            searcher = searcher_of(blocks.space(), seed)
            assert decide(searcher, 2**21) is Answer.FOUND
            assert_valid(space, blocks.unit_addresses(searcher.addresses))
            blocks.take_apart(blocks.whole[blocks.whole >= space.instance.units.count][::2])


def gluable_problem(random):
    """Few steps and few sizes, so that many buffers can be stacked, chained or put into a gap."""
    buffers = []
    for number in range(random.randint(3, 12)):
        start = random.randint(0, 4)
        end = start + random.randint(1, 4)
        size = random.choice([2, 4, 4, 4, 5, 8, 8])
        buffer = Buffer(f"b{number}", size, (start, end), alignment=random.choice([1, 1, 1, 2, 3, 4]))
        if random.random() < 0.35:
            first = random.randrange(start, end)
            window = random.choice([None, (0, 1), (1, 2)])
            buffer = replace(buffer, gaps=[Gap(first, random.randint(first + 1, end), window)])
        if buffers and random.random() < 0.2:
            buffer = replace(buffer, alias=Alias(random.choice(buffers).name, random.choice([0, 0, 2, -2])))
        buffers.append(buffer)
    return Problem(buffers)


@pytest.mark.parametrize("make", [random_problem, gluable_problem])
def test_a_plan_for_tolerant_blocks_keeps_every_kind_of_constraint(make):
    glued = 0
    for seed in range(1500):
        try:
            instance = Instance.of(make(Random(seed)))
        except InputError:
            continue
        task = task_of(instance)
        heights = Heights(task)
        blocks = Blocks(heights.space, np.random.default_rng(seed), False, tolerance=0.6)
        if len(blocks.whole) < instance.units.count:
            addresses = finished(blocks.pack(task, lambda heights=heights: heights.highest, 1000))
            if addresses is not None:
                assert_valid(heights.space, addresses)
                glued += 1
    assert glued > 50


def finished(steps):
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def test_buffers_of_nearly_one_size_are_chained_only_with_a_tolerance():
    space = whole_space(Problem(Buffer(f"b{k}", 1000 + k, (k, k + 1)) for k in range(9)))
    assert len(Blocks(space, np.random.default_rng(0), False).whole) == 9
    chained = Blocks(space, np.random.default_rng(0), False, tolerance=0.02)
    assert chained.space().extents.tolist() == [1008]


def test_a_buffer_that_fills_a_gap_makes_one_block_with_its_host():
    host = Buffer("host", 8, (0, 9), gaps=[Gap(1, 8, (0, 2))])
    space = whole_space(Problem([host, Buffer("guest", 6, (1, 8)), Buffer("twin", 3, (0, 9))]))
    blocks = Blocks(space, np.random.default_rng(0), False)
    assert blocks.space().extents.tolist() == [11]
    assert_valid(space, blocks.unit_addresses(np.array([0])))


def test_a_block_that_breaks_a_listed_conflict_is_taken_apart():
    buffers = [Buffer(f"{k} {n}", 4, (2 * k, 2 * k + 2)) for k in range(2) for n in range(20)]
    buffers += [Buffer("early", 5, (0, 2), conflicts=["late"]), Buffer("late", 5, (2, 4))]
    space = whole_space(Problem(buffers))
    assert not space.instance.is_mostly_listed
    for seed in range(20):
        blocks = Blocks(space, np.random.default_rng(seed), False)
        assert len(blocks.whole) == 1
        assert_valid(space, finished(blocks.pack(task_of(space.instance), lambda: 85, 5000)))


def test_a_buffer_with_an_empty_lifetime_is_not_glued_to_itself():
    space = whole_space(Problem([Buffer("a", 4, (2, 2)), Buffer("b", 4, (0, 2)), Buffer("c", 4, (2, 3))]))
    assert Blocks(space, np.random.default_rng(0), False).whole.tolist() == [0, 3]


def test_a_dive_keeps_every_kind_of_constraint():
    planned = 0
    for seed in range(1500):
        try:
            instance = Instance.of(random_problem(Random(seed)))
        except InputError:
            continue
        space = Heights(task_of(instance)).space
        diver, units = Diver(space, RUNNING), instance.units
        if diver.dive(next(diver.priorities())) < UNLIMITED:
            layout = space.layout(diver.addresses)
            if (units.pool_sizes(layout) <= units.capacities).all():
                memplan.validate(units.problem, units.plan_of(layout))
                planned += 1
    assert planned > 900
