from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import memplan
from memplan import Buffer, InputError, InvalidPlanError, Plan, Pool, Problem
from memplan.graph import GraphBuilder, RefType, TensorType, TupleType, to_problem
from memplan.runtime import Arena, LinkedParam, PooledAllocator, Storage, link

ROW = TensorType((4, 8), "float32")
WEIGHT = np.random.default_rng(0).normal(size=(8, 8)).astype("float32")
PARAMETERS = [LinkedParam("w", 3, WEIGHT), LinkedParam("w_again", 9, WEIGHT), LinkedParam("v", 4, WEIGHT.T)]


def recurrent_network():
    """Two branches and a gate. The state is read, then written, and only then is the old value used."""
    net = GraphBuilder()
    x = net.input("x", ROW)
    w, w_again, v = (net.constant(p.name, TensorType(p.shape, p.dtype)) for p in PARAMETERS)
    cell = net.state("h", RefType(ROW))
    old = net.read(cell)
    hidden = net.call("matmul", [x, w], ROW)
    left = net.call("tanh", [hidden], ROW, in_place=[hidden])
    pair = net.call("modf", [net.call("matmul", [old, v], ROW)], TupleType([ROW, ROW]))
    mixed = net.call("add", [left, net.field(pair, 0)], ROW, in_place=[left])
    net.write(net.alias(cell), mixed)
    right = net.call("matmul", [x, w_again], ROW)
    gated = net.call("multiply", [right, old], ROW, in_place=[right, old])
    return net.build(net.call("add", [gated, net.read(cell)], ROW, "y", in_place=[gated]))


def run(graph, memory):
    """Five steps in which every kernel writes straight into ``memory``."""
    outputs = []
    for x in np.random.default_rng(1).normal(size=(5, 4, 8)):
        memory["x"][...] = x
        for operator in graph.operators:
            inputs, [output] = [memory[name] for name in operator.inputs], operator.outputs
            if operator.kind == "ref.write":
                inputs[0][...] = inputs[1]
            elif operator.kind == "ref.read":
                memory[output][...] = inputs[0]
            elif operator.kind == "modf":
                np.modf(*inputs, out=(memory[f"{output}.0"], memory[f"{output}.1"]))
            elif operator.kind != "alias":
                getattr(np, operator.kind)(*inputs, out=memory[output])
        outputs.append(memory["y"].tobytes())
    return outputs


def separate_arrays(graph):
    names = [name + field for name in (value.name for value in graph.values) for field in ("", ".0", ".1")]
    memory = {name: np.zeros(ROW.shape, ROW.dtype) for name in names}
    for operator in graph.operators:
        memory.update({alias: memory[source] for alias, source in operator.aliases.items()})
    return memory | {parameter.name: parameter.data for parameter in PARAMETERS}


@pytest.mark.parametrize("options", [{}, {"in_place": True}, {"parallel": True}])
def test_a_network_with_state_runs_in_its_arena_bit_for_bit(options):
    graph = recurrent_network()
    problem = link(to_problem(graph, **options), PARAMETERS)
    plan = memplan.solve(problem).plan
    expected = run(graph, separate_arrays(graph))
    assert len(set(expected)) == 5
    assert run(graph, Arena(problem, plan, PARAMETERS, graph=graph)) == expected
    assert plan.pool_sizes["main"] < sum(b.size for b in problem.buffers if b.kind != "constant")
    assert plan.pool_sizes["constants"] == 2 * WEIGHT.nbytes


def test_an_overlapping_plan_is_refused_and_would_have_given_wrong_numbers():
    graph = recurrent_network()
    problem = link(to_problem(graph), PARAMETERS)
    good = memplan.solve(problem).plan.placements
    # The old value is put in the cell itself, where the write destroys it.
    bad = Plan({**good, "ref.read_0": good["h"]})
    with pytest.raises(InvalidPlanError, match=r"'h' .* 'ref.read_0' .* overlap"):
        Arena(problem, bad, PARAMETERS, graph=graph)
    excused = [replace(b, alias="h") if b.name == "ref.read_0" else b for b in problem.buffers]
    arena = Arena(Problem(excused, problem.pools), bad, PARAMETERS, graph=graph)
    assert run(graph, arena) != run(graph, separate_arrays(graph))


@given(st.lists(st.sampled_from([1, 3, 4, 16, 48, 4096]), min_size=1, max_size=5), st.integers(0, 100))
def test_every_address_is_aligned_whatever_the_base_of_the_pool(alignments, base):
    buffers = [Buffer(f"b{i}", 5, (0, 1), alignment=a) for i, a in enumerate(alignments)]
    problem = Problem(buffers, [Pool("main", base=base)])
    arena = Arena(problem, memplan.solve(problem, method="first-fit").plan)
    assert [arena[b.name].ctypes.data % b.alignment for b in buffers] == [0] * len(buffers)
    assert list(arena) == [b.name for b in buffers]


def test_an_array_cannot_reach_past_its_buffer():
    problem = Problem([Buffer("a", 8, (0, 1)), Buffer("b", 8, (0, 1))])
    arena = Arena(problem, Plan.from_offsets(problem, [0, 8]))
    arena.array("a", 2, "<i4")[:] = -1
    assert (arena["a"].tolist(), arena["b"].tolist()) == ([255] * 8, [0] * 8)
    with pytest.raises(ValueError, match=r"'a' has 8 bytes, but int32\[3\] needs 12"):
        arena.array("a", 3, "int32")
    with pytest.raises(InputError, match="no buffer 'c'"):
        arena["c"]


def test_state_starts_as_zeros_in_reused_memory():
    pool = PooledAllocator()
    Storage(8, allocator=pool).alloc_ndarray(0, 8, "uint8").fill(9)
    problem = Problem([Buffer("h", 4, kind="state"), Buffer("x", 4, (0, 1))])
    arena = Arena(problem, Plan.from_offsets(problem, [0, 4]), allocator=pool)
    assert (arena["h"].tolist(), arena["x"].tolist()) == ([0] * 4, [9] * 4)


def test_packed_types_come_as_their_bytes():
    net = GraphBuilder()
    graph = net.build(net.input("x", TensorType((5,), "int4")))
    problem = to_problem(graph)
    array = Arena(problem, Plan.from_offsets(problem, [0]), graph=graph)["x"]
    assert (array.shape, array.dtype) == ((3,), np.uint8)


def test_inputs_aliased_into_a_concatenation_are_written_straight_into_it():
    halves = [Buffer(name, 4, (0, 2), alias=memplan.Alias("both", at)) for name, at in (("a", 0), ("b", 4))]
    problem = Problem([*halves, Buffer("both", 8, (1, 3))])
    result = memplan.solve(problem)
    arena = Arena(problem, result.plan)
    arena["a"][:], arena["b"][:] = 1, 2
    assert (result.objective, arena["both"].tolist()) == (8, [1, 1, 1, 1, 2, 2, 2, 2])
