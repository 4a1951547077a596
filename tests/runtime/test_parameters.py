import numpy as np
import pytest

import memplan
from memplan import Buffer, InputError, Pool, Problem
from memplan.runtime import Arena, LinkedParam, link

WORK = Problem([Buffer("x", 8, (0, 1))])


def planned(problem, parameters):
    problem = link(problem, parameters)
    return problem, memplan.solve(problem).plan


def test_two_constants_of_12_bytes_take_28_as_in_tvm():
    _, plan = planned(WORK, [LinkedParam(name, id, np.full(3, id, "int32")) for id, name in enumerate("ab")])
    assert dict(plan.pool_sizes) == {"main": 8, "constants": 28}


def test_identical_bytes_are_stored_once_and_keep_their_own_types():
    ones = np.ones(4, "float32")
    parameters = [LinkedParam(f"p{id}", id, ones) for id in range(50)] + [
        LinkedParam("bits", 2**40, ones.view("int16").reshape(2, 4))
    ]
    problem, plan = planned(WORK, parameters)
    arena = Arena(problem, plan, parameters)
    assert plan.pool_sizes["constants"] == 16
    assert arena.parameter(49).tolist() == [1, 1, 1, 1]
    assert (arena.parameter(2**40).shape, arena["bits"].dtype) == ((2, 4), np.int16)
    assert arena.parameter(50) is None
    assert link(problem, parameters) == problem


def test_parameters_are_read_only_copies():
    data = np.arange(4, dtype=">i2")
    parameter = LinkedParam("w", 1, data)
    data[0] = 9
    assert parameter.data.tobytes() == bytes([0, 0, 1, 0, 2, 0, 3, 0])
    assert {parameter} == {LinkedParam("w", 1, np.arange(4, dtype="<i2"))} != {LinkedParam("w", 1, data)}
    with pytest.raises(ValueError, match="read-only"):
        Arena(*planned(WORK, [parameter]), [parameter]).parameter(1)[0] = 1


def test_parameters_spill_into_a_second_read_only_pool():
    pools = [Pool("ram"), Pool("itcm", 16, cost=0, kind="constant"), Pool("flash", kind="constant")]
    parameters = [LinkedParam("small", 1, bytes(range(16))), LinkedParam("large", 2, bytes(range(32)))]
    problem, plan = planned(Problem(WORK.buffers, pools), parameters)
    assert dict(plan.pool_sizes) == {"ram": 8, "itcm": 16, "flash": 32}
    assert Arena(problem, plan, parameters).parameter(2).tobytes() == bytes(range(32))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ([("a", 1, b"a"), ("b", 1, b"b")], "'a', 'b' have the same id, 1"),
        ([("a", 1, b"a"), ("a", 2, b"b")], "the same name"),
        ([("x", 1, b"a")], "is intermediate, not constant"),
        ([("table", 1, b"too long")], "8 bytes, but its buffer only 4"),
        ([("a", 1, ["text"])], "must be numbers"),
        ([("a", 1.5, b"a")], "whole number"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    problem = Problem([*WORK.buffers, Buffer("table", 4, kind="constant")])
    with pytest.raises(InputError, match=message):
        link(problem, [LinkedParam(*fields) for fields in parameters])


def test_an_arena_refuses_parameters_other_than_those_linked():
    a, b = LinkedParam("a", 1, b"same"), LinkedParam("b", 2, b"same")
    problem, plan = planned(WORK, [a, b])
    for parameters, message in [
        ([a, LinkedParam("b", 2, b"diff")], "'b' shares its bytes with other data"),
        ([b], "constant 'a' in pool 'constants' has no parameter"),
        ([a, b, LinkedParam("c", 3, b"new")], "no place for the parameters 'c'"),
    ]:
        with pytest.raises(InputError, match=message):
            Arena(problem, plan, parameters)
