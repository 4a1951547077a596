import logging
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memplan import Buffer, InputError, Problem
from memplan.integrations.onert import BumpPlanner, FirstFitPlanner, OptimalPlanner, WICPlanner

PLANNERS = [BumpPlanner, FirstFitPlanner, WICPlanner, OptimalPlanner]


def replay(planner, events):
    for event in events.split():
        if event[0] == "+":
            planner.claim(*map(int, event[1:].split(":")))
        else:
            planner.release(int(event[1:]))
    return planner


@pytest.mark.parametrize(
    ("planner", "events", "offsets", "capacity"),
    [
        (BumpPlanner, "+0:10 +1:20 +2:30 -0", [0, 10, 30], 60),
        (
            FirstFitPlanner,
            "+0:10 +1:20 +2:30 -0 +3:20 +4:5 +5:10 +6:5 -2 +7:35 +8:10 -4 +9:10 +10:10",
            [0, 10, 30, 60, 0, 80, 5, 90, 30, 40, 50],
            125,
        ),
        (
            WICPlanner,
            "+0:20 +1:5 -0 +2:10 -1 +3:10 -2 +4:10 -3 +5:20 -4 +6:20 -5",
            [0, 20, 0, 10, 20, 0, 20],
            40,
        ),
    ],
)
def test_offsets_are_those_of_onerts_own_tests(planner, events, offsets, capacity):
    planner = replay(planner(), events)
    assert [block.offset for block in planner.memory_plans().values()] == offsets
    assert planner.capacity() == capacity


def test_the_optimal_planner_avoids_the_hole_first_fit_leaves():
    events = "+0:1 +1:1 -0 +2:3"
    optimal = replay(OptimalPlanner(time_limit=5), events)
    assert (replay(FirstFitPlanner(), events).capacity(), optimal.capacity()) == (5, 4)
    assert optimal.result.status == "optimal"


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), max_size=12))
def test_live_blocks_never_overlap_and_online_blocks_never_move(calls):
    planners = [planner() for planner in PLANNERS]
    live, together, answers = {}, set(), []
    for step, (slot, size) in enumerate(calls):
        for planner in planners:
            planner.release(live[slot]) if slot in live else planner.claim(("tensor", step), size)
        live.pop(slot) if slot in live else live.update({slot: ("tensor", step)})
        together.update(combinations(live.values(), 2))
        answers += [(planner, dict(planner.memory_plans())) for planner in planners[:2]]
    for planner in planners:
        spans = {index: set(range(at, at + size)) for index, (at, size) in planner.memory_plans().items()}
        assert not any(spans[a] & spans[b] for a, b in together)
        assert planner.capacity() >= planners[-1].capacity()
    assert all(early.items() <= planner.memory_plans().items() for planner, early in answers)


@pytest.mark.parametrize("planner", PLANNERS)
def test_the_record_is_a_problem_and_a_log(planner, caplog):
    caplog.set_level(logging.DEBUG, "memplan.integrations.onert")
    planner = planner()
    planner.claim(1, 8)
    planner.claim("1", 4)
    planner.release(1)
    assert planner.problem() == Problem([Buffer("1", 8, (0, 2)), Buffer("1_2", 4, (1, 3))])
    assert caplog.messages == ["claim(1): 8 bytes", "claim('1'): 4 bytes", "release(1)"]


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("+0:1 +0:1", "0 is claimed twice"),
        ("+0:1 -0 +0:1", "0 is claimed twice"),
        ("-7", "7 is released, but was never claimed"),
        ("+0:1 -0 -0", "0 is released twice"),
        ("+0:-1", "size claimed for 0 must not be negative"),
    ],
)
def test_misuse_is_an_error(planner, events, message):
    with pytest.raises(InputError, match=message):
        replay(planner(), events)


@pytest.mark.parametrize("planner", [WICPlanner, OptimalPlanner])
def test_a_claim_after_the_plan_is_fixed_is_an_error(planner):
    planner = replay(planner(), "+0:4")
    assert planner.capacity() == 4
    with pytest.raises(InputError, match="claimed too late"):
        planner.claim(1, 4)
    with pytest.raises(InputError, match="must be hashable"):
        planner.claim([], 4)
