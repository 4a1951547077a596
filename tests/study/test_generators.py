from collections import Counter

import pytest

import memplan
from memplan import InputError
from memplan.cli._app import main
from memplan.cli._generate import _FAMILIES
from memplan.study import FAMILIES, generate


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("count", [17, 18, 301])
def test_the_seed_alone_decides_the_problem(family, count):
    problem = generate(family, count, seed=1)
    assert len(problem.buffers) == count
    assert problem == generate(family, count, seed=1)
    assert problem.buffers != generate(family, count, seed=2).buffers
    assert family in _FAMILIES


@pytest.mark.parametrize("family", ["tiling", "loose", "guillotine", "pinwheel", "two_pools", "above_load"])
@pytest.mark.parametrize("seed", range(2))
def test_the_planted_optimum_is_the_one_the_solver_proves(family, seed):
    problem = generate(family, 20, seed=seed)
    result = memplan.solve(problem, time_limit=60)
    assert (result.status, result.objective) == ("optimal", problem.meta["optimum"])


@pytest.mark.parametrize("family", ["tiling", "guillotine", "pinwheel", "two_pools"])
def test_a_tiling_is_full_at_every_step(family):
    changes = Counter()
    for buffer in generate(family, 1000).buffers:
        changes[buffer.lifetime[0]] += buffer.size
        changes[buffer.lifetime[1]] -= buffer.size
    assert [change for _, change in sorted(changes.items()) if change] == [2**20, -(2**20)]


def test_above_load_needs_more_than_its_heaviest_clique():
    problem = generate("above_load", 500)
    assert memplan.clique_bound(problem).bound < problem.meta["optimum"]


def test_a_trace_has_few_sizes_and_mostly_short_lives():
    buffers = generate("trace", 5000).buffers
    lengths = sorted(end - start for start, end in (b.lifetime for b in buffers))
    assert len({b.size for b in buffers}) <= 100
    assert lengths[2500] < 10 < 1000 < lengths[4750]


@pytest.mark.parametrize(
    ("family", "count", "complaint"),
    [
        ("spiral", 9, "families are"),
        ("trace", -1, "at least 2"),
        ("above_load", 9, "16"),
        ("parallel", 10**5, "most"),
    ],
)
def test_bad_requests_are_refused(family, count, complaint):
    with pytest.raises(InputError, match=complaint):
        generate(family, count)


def test_the_command_writes_the_same_problem(tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["generate", "two_pools", "30", "--seed", "4", "-o", str(tmp_path / "made.json")])
    assert memplan.read(tmp_path / "made.json") == generate("two_pools", 30, seed=4)
