"""The kernels alone, on problems large enough to need backjumps and nogoods."""

from random import Random

import numpy as np
import pytest
from solver.oracle import BruteForce, optimum
from solver.problems import random_graph

import memplan
from memplan import Buffer, NoPlanError, Pool, Problem
from memplan.analysis._instance import Instance, restricted
from memplan.heuristics._greedy import Packer
from memplan.solver._skyline._blocks import glue, single_blocks, strip_of, unit_addresses
from memplan.solver._skyline._diver import Diver
from memplan.solver._skyline._fitting import compiled_first_fit
from memplan.solver._skyline._kernels._state import PLACED, POSTPONED
from memplan.solver._skyline._searcher import EXACT, Outcome, Searcher
from memplan.solver._skyline._strip import Strip
from memplan.study import generate

RUNNING = np.zeros(1, np.int64)


def whole_strip(problem):
    return Strip.of(Instance(problem), {}, 0)


def searcher_of(strip, seed, style=EXACT):
    return Searcher(strip, style, RUNNING, np.random.default_rng(seed))


def decide(searcher, limit):
    """Short runs first, so that later ones depend on what those learnt."""
    for nodes in (1 << power // 3 for power in range(12, 60)):
        if (outcome := searcher.run(limit, nodes)) is not Outcome.UNDECIDED:
            break
    return outcome


def assert_valid(strip, addresses):
    memplan.validate(strip.instance.problem, strip.instance.units.plan_of(strip.layout(addresses)))


@pytest.mark.parametrize("style", [EXACT, EXACT._replace(learning=False), EXACT._replace(backjumping=False)])
def test_the_optimum_is_found_and_a_byte_less_is_refuted_by_a_true_core(style):
    for seed in range(250):
        problem = random_graph(Random(seed), 7 + seed % 3)
        least, strip = optimum(problem), whole_strip(problem)
        searcher = searcher_of(strip, seed, style)
        assert (decide(searcher, least), searcher.height) == (Outcome.FOUND, least)
        assert_valid(strip, searcher.addresses)
        assert decide(searcher, least - 1) is Outcome.REFUTED
        assert optimum(restricted(problem, strip.instance.units.names(searcher.core))) == least
        assert decide(searcher, least) is Outcome.FOUND


def nogoods(searcher):
    state = searcher._state
    for nogood in state.nogoods[: state.used["nogoods"]]:
        literals = state.literals[nogood["start"] : nogood["end"]]
        yield literals["unit"], literals["need"]


def test_no_plan_satisfies_a_nogood():
    checked = 0
    for seed in range(250):
        problem = random_graph(Random(seed), 9 + seed % 2)
        limit, strip = optimum(problem) - 1, whole_strip(problem)
        searcher = searcher_of(strip, seed)
        decide(searcher, limit)
        for units, needs in nogoods(searcher):
            brute = BruteForce(restricted(problem, strip.instance.units.names(units)).with_capacity(limit))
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
        strip = whole_strip(generate("tiling", 100, seed=seed))
        searcher, (one, other, _, below) = searcher_of(strip, seed), strip.edges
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
        strip = whole_strip(problem)
        searcher = searcher_of(strip, seed)
        assert decide(searcher, 12 if family == "graph" else searcher.peak) is Outcome.FOUND
        assert_valid(strip, searcher.addresses)


def test_backjumping_and_learning_each_save_decisions():
    def decisions(style):
        searchers = [
            searcher_of(whole_strip(random_graph(Random(seed), 10)), seed, style) for seed in range(30)
        ]
        for searcher in searchers:
            limit = searcher.peak
            while decide(searcher, limit) is Outcome.REFUTED:
                limit += 1
        return sum(searcher.nodes for searcher in searchers)

    plain = EXACT._replace(learning=False)
    assert decisions(EXACT) < decisions(plain) < decisions(plain._replace(backjumping=False))


@pytest.mark.parametrize("family", ["trace", "scattered", "aligned", "tiling"])
def test_every_dive_is_a_plan_of_the_height_it_reports(family):
    for seed in range(10):
        diver = Diver(strip := whole_strip(generate(family, 20 + 30 * seed, seed=seed)), RUNNING)
        for priorities in diver.priorities():
            assert diver.dive(priorities) == (diver.addresses + strip.extents).max()
            assert_valid(strip, diver.addresses)


@pytest.mark.parametrize("wary", [False, True])
def test_a_plan_for_blocks_is_a_plan_for_their_buffers(wary):
    for seed in range(10):
        strip = whole_strip(generate("tiling", 80, seed=seed))
        blocks = glue(single_blocks(strip.instance), np.random.default_rng(seed), wary)
        searcher = searcher_of(strip_of(blocks, strip), seed)
        assert len(blocks) < len(strip.members)
        assert decide(searcher, 2**21) is Outcome.FOUND
        assert_valid(strip, unit_addresses(blocks, searcher.addresses))


def test_repacking_keeps_what_is_not_loose():
    strip = whole_strip(Problem([Buffer("a", 1, (0, 2)), Buffer("b", 1, (1, 3)), Buffer("c", 3, (2, 4))]))
    searcher = searcher_of(strip, 0)
    assert not searcher.repack(np.arange(3), np.array([False, False, True]), 4, 100)
    assert searcher.repack(np.arange(3), np.array([False, True, False]), 4, 100)
    assert searcher.addresses.tolist() == [0, 3, 0]


def offsets_or_none(pack, *arguments):
    try:
        return pack(*arguments).offsets.tolist()
    except NoPlanError:
        return None


def test_the_first_fit_kernel_makes_the_same_plan_as_the_packer():
    outcomes = []
    for random in map(Random, range(300)):
        buffers = [
            Buffer(
                f"b{number}",
                random.randint(0, 9),
                random.choice([(start := random.randint(-5, 5), start + random.randint(0, 6))] * 9 + [None]),
                alignment=random.choice([1, 1, 2, 3, 8]),
                conflicts=[],
            )
            for number in range(random.randint(1, 25))
        ]
        pool = Pool("ram", random.choice([None, 40]), base=random.randint(0, 5))
        instance = Instance(Problem(buffers, [pool]))
        order = np.array(random.sample(range(len(buffers)), len(buffers)))
        outcomes.append(offsets_or_none(Packer(instance).pack, order))
        assert offsets_or_none(compiled_first_fit, instance, order) == outcomes[-1]
    assert 20 < outcomes.count(None) < 150
