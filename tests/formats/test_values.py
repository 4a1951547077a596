"""Problems and plans are held in arrays, and behave as the frozen values that they are."""

import copy
import pickle
from dataclasses import FrozenInstanceError, replace
from itertools import count

import numpy as np
import pytest

import memplan
from memplan import Buffer, InputError, Placement, Plan, Pool, Problem
from memplan.model import pool_sizes, split_dump

BUFFERS = (Buffer("a", 4, (0, 2)), Buffer("b", 8, (1, 3)))


def test_a_problem_and_a_plan_from_files_are_like_those_made_by_hand(file):
    path = file("p.csv", "id,lower,upper,size\na,0,2,4\nb,1,3,8\n")
    plan_path = file("plan.csv", "id,offset\nb,4\na,0\n")
    problem, plan = Problem(BUFFERS, name="p"), Plan({"a": ("main", 0), "b": ("main", 4)})
    for make, expected in (
        (lambda: memplan.read(path), problem),
        (lambda: memplan.read_plan(plan_path, problem), plan),
    ):
        assert (
            make()
            == pickle.loads(pickle.dumps(make()))
            == copy.deepcopy(make())
            == replace(make())
            == expected
        )
        assert hash(make()) == hash(expected)
    assert memplan.read_plan(plan_path, problem).placements["b"] == Placement("main", 4)
    with pytest.raises(FrozenInstanceError):
        memplan.read(path).buffers = ()


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_from_file_to_file_no_buffer_or_placement_is_made(suffix, tmp_path):
    memplan.write(tmp_path / f"p{suffix}", Problem(BUFFERS))
    memplan.write(tmp_path / f"plan{suffix}", Problem(BUFFERS), Plan.from_offsets(Problem(BUFFERS), [0, 4]))
    problem = memplan.read(tmp_path / f"p{suffix}")
    plan = memplan.read_plan(tmp_path / f"plan{suffix}", problem)
    memplan.write(tmp_path / f"again{suffix}", problem, plan)
    assert ("buffers" in vars(problem), "placements" in vars(plan)) == (False, False)


def test_pool_sizes_come_from_the_placements():
    problem = Problem(BUFFERS, [Pool("x"), Pool("y"), Pool("z")])
    plan = Plan({"b": ("x", 2), "a": ("z", 0)}, {"x": 1})
    assert pool_sizes(problem, plan) == {"x": 10, "y": 0, "z": 4}


@pytest.mark.parametrize("offsets", [[0, 4, 12], range(3), np.array([0, 4, 12])])
def test_more_offsets_than_buffers_are_refused(offsets):
    with pytest.raises(InputError, match="3 offsets for only 2 buffers"):
        Plan.from_offsets(Problem(BUFFERS), offsets)


def test_an_iterator_of_offsets_is_read_only_as_far_as_there_are_buffers():
    assert Plan.from_offsets(Problem(BUFFERS), count(0, 4)) == Plan.from_offsets(Problem(BUFFERS), [0, 4])


def test_a_dump_splits_only_if_it_says_where_every_buffer_is():
    pinned = [replace(buffer, offset=16 * i) for i, buffer in enumerate(BUFFERS)]
    assert split_dump(Problem(pinned)) == (Problem(BUFFERS), Plan.from_offsets(Problem(BUFFERS), [0, 16]))
    assert split_dump(Problem([pinned[0], BUFFERS[1]])) is None
    assert split_dump(Problem(pinned, [Pool("x"), Pool("y")])) is None


@pytest.mark.parametrize("kind", ["state", "constant"])
def test_an_edge_of_an_always_live_buffer_is_not_put_back_in_silence(kind):
    others = [Buffer("empty", 4, (1, 1)), Buffer("view", 2, (5, 6), alias="s"), Buffer("none", 0, (0, 1))]
    graph = memplan.interference_graph(Problem([Buffer("s", 4, kind=kind), *BUFFERS, *others]))
    assert len(Problem.from_graph(graph).buffers) == 6
    graph.remove_edge("s", "b")
    with pytest.raises(InputError, match=f"no edge between 's' and 'b'.*'{kind}' is always live"):
        Problem.from_graph(graph)
