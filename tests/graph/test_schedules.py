"""Sharing pair by pair, views at an offset, added copies, saved schedules and the replay."""

import random
from dataclasses import replace

import pytest
from graph.oracles import legal_orders, raw
from graph.soundness import nbytes_of, random_graph, run_on_bytes

import memplan
from memplan import InputError, InvalidPlanError, Plan, Pool
from memplan.graph import (
    Copy,
    Graph,
    GraphBuilder,
    Operator,
    Schedule,
    Subgraph,
    Value,
    solve_graph,
    to_problem,
)
from memplan.graph._internal import (
    Rules,
    Start,
    first_schedule,
    plan_graph,
    replay_schedule,
    schedule_of_plan,
    schedule_problem,
    step_loads,
)
from memplan.graph._schedule import Pair, PairKind
from memplan.solver import Solving


def offsets_of(found):
    return {name: place.offset for name, place in found.result.plan.placements.items()}


def concatenation(left=32, right=32):
    net = GraphBuilder()
    x = net.input("x", raw(16))
    a, b = net.call("f", [x], raw(left), "a"), net.call("g", [x], raw(right), "b")
    return net, net.call("concat", [a, b], raw(left + right), "both", parts={a: 0, b: left})


def test_the_parts_of_a_concatenation_are_made_inside_it():
    net, both = concatenation()
    found = solve_graph(net.build(both), in_place=True)
    at = offsets_of(found)
    assert (at["a"] - at["both"], at["b"] - at["both"]) == (0, 32)
    assert (found.result.objective, solve_graph(net.build(both)).result.objective) == (80, 128)


def test_a_part_that_would_be_misaligned_or_padded_onto_the_next_is_copied():
    net, both = concatenation(left=24)
    assert solve_graph(net.build(both), in_place=True).schedule.pairs == ()


def test_a_concatenation_is_not_overwritten_while_a_part_of_it_is_needed():
    net, both = concatenation()
    graph = net.build(net.call("relu", [both], raw(64), "y", in_place=[both]), "a")
    found = solve_graph(graph, in_place=True)
    assert {pair[1:] for pair in found.schedule.pairs} == {("both", "b"), ("y", "both")}
    assert (found.result.objective, found.result.status) == (96, "optimal")


def test_the_rows_of_a_sliced_input_die_one_strip_at_a_time():
    net = GraphBuilder()
    x = net.input("x", raw(160))
    strips = [
        net.call("slice", [x], raw(96), name, slices={name: at}) for name, at in (("top", 0), ("low", 64))
    ]
    graph = net.build(
        *(net.call("conv", [strip], raw(size)) for strip, size in zip(strips, (16, 64), strict=True))
    )
    assert step_loads(graph, Rules(in_place=True)) == [160, 160, 176, 176]
    assert solve_graph(graph, in_place=True).result.objective == 176


def test_strips_that_keep_rows_do_not_slide_through_memory_without_end():
    net = GraphBuilder()
    x = net.input("x", raw(32))
    for k in range(30):
        kept = net.call("slice", [x], raw(16), f"kept{k}", slices={f"kept{k}": 16})
        new = net.call("conv", [kept], raw(16))
        x = net.call("concat", [kept, new], raw(32), parts={kept: 0, new: 16})
    assert memplan.solve(to_problem(net.build(x), in_place=True), work_limit=0.1).objective <= 64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slices": {"y": 16}}, "'y' has 32 bytes, so at offset 16 it reaches past the 16 bytes of 'a'"),
        ({"parts": {"a": 0, "b": 8}}, "the part 'b' at offset 8 overlaps"),
        ({"parts": {"a": -1}}, "an offset must not be negative"),
        ({"parts": ["a"]}, "parts must map"),
        ({"slices": {"a": 0}}, "not one of its outputs"),
    ],
)
def test_a_view_that_cannot_be_is_refused(options, message):
    net = GraphBuilder()
    inputs = [net.input(name, raw(16)) for name in "ab"]
    with pytest.raises(InputError, match=f"operator 'y': .*{message}"):
        net.build(net.call("f", inputs, raw(32), "y", **options))


@pytest.mark.parametrize("options", [{"in_place": ["x"]}, {"view": True}])
def test_sizes_are_compared_before_they_are_rounded(options):
    net = GraphBuilder()
    graph = net.build(net.call("widen", [net.input("x", raw(4))], raw(16), **options))
    assert solve_graph(graph, in_place=True).result.objective == 32
    assert not any(buffer.alias for buffer in to_problem(graph, in_place=True).buffers)


@pytest.mark.parametrize("middle", [["fast"], None])
def test_values_that_are_confined_to_different_pools_do_not_share(middle):
    values = [
        Value("x", raw(16), pools=["fast"]),
        Value("y", raw(16), pools=middle),
        Value("z", raw(16), pools=["slow"]),
    ]
    operators = [Operator(b, "relu", [a], [b], in_place=[a]) for a, b in ("xy", "yz")]
    found = solve_graph(
        Graph(values, operators, ["x"], ["z"]), in_place=True, pools=[Pool("fast"), Pool("slow")]
    )
    assert (found.result.objective, found.result.status, len(found.schedule.pairs)) == (32, "optimal", 1)


def read_three_times():
    values = [Value("x", raw(64), pools=["slow"]), *(Value(name, raw(16)) for name in "abc")]
    return Graph(values, [Operator(name, "f", ["x"], [name]) for name in "abc"], ["x"], list("abc"))


def test_a_copy_in_the_fast_pool_spares_its_readers_the_slow_one():
    graph, pools = read_three_times(), [Pool("fast", 128, cost=0), Pool("slow", cost=0, access_cost=1)]
    found = solve_graph(graph, pools=pools, copies=[Copy("x", list("abc"))])
    assert (solve_graph(graph, pools=pools).result.objective, found.result.objective) == (192, 64)
    assert found.graph == found.schedule.apply(graph)
    copies = [Copy(value, readers) for value, *readers in found.problem.origin.copies]
    assert schedule_of_plan(graph, Rules(), found.result.plan, None, copies) == found.schedule


@pytest.mark.parametrize(
    ("copy", "message"),
    [
        (Copy("x", ["z"]), "no such operator"),
        (Copy("a", ["b"]), "does not read 'a'"),
        ("x", "must be a Copy"),
    ],
)
def test_a_copy_that_cannot_be_made_is_refused(copy, message):
    with pytest.raises(InputError, match=message):
        solve_graph(read_three_times(), pools=[Pool("slow")], copies=[copy])


def test_a_saved_plan_gives_back_the_problem_that_its_certificate_is_for():
    for seed in range(60):
        graph = random_graph(random.Random(seed))
        found = solve_graph(graph, reorder=True, in_place=True, overlap=True, work_limit=0.01)
        origin = found.problem.origin
        rules = Rules(*(name in origin.sharing for name in ("in-place", "overlap")))
        schedule = schedule_of_plan(graph, rules, found.result.plan, origin.operator_order or None)
        restored = schedule_problem(graph, schedule)
        assert restored.buffers == found.problem.buffers
        assert found.result.certificate.bound == found.result.lower_bound
        memplan.verify(restored, found.result.certificate)


def test_a_parallel_plan_with_views_gives_the_same_bytes_in_every_order():
    for seed in range(80):
        graph = random_graph(random.Random(seed), 5)
        found = solve_graph(graph, parallel=True, in_place=True, overlap=True, work_limit=0)
        right = run_on_bytes(graph, {name: 16 * number for number, name in enumerate(nbytes_of(graph))})
        for order in legal_orders(graph):
            assert run_on_bytes(graph.with_order(order), offsets_of(found)) == right


def test_a_plan_in_reserve_is_kept_only_if_nothing_as_small_is_found():
    net, both = concatenation()
    graph = net.build(both)
    start = Start(first_schedule(graph, Rules()), solve_graph(graph).result.plan, "the runtime's")

    def wasteful(problem):
        return Plan.from_offsets(problem, range(0, 64 * len(problem.buffers), 64))

    assert plan_graph(graph, Rules(in_place=True), Solving.begin(), starts=[start]).result.objective == 80
    with pytest.warns(memplan.MemplanWarning, match="as small as the runtime's"):
        assert (
            plan_graph(graph, Rules(), Solving.begin(method=wasteful), starts=[start]).result.plan
            == start.plan
        )


def test_the_replay_accepts_no_plan_that_goes_wrong_on_real_bytes():
    refused = 0
    for seed in range(150):
        rng = random.Random(seed)
        graph = random_graph(rng)
        found = solve_graph(graph, in_place=True, overlap=True, work_limit=0)
        right = run_on_bytes(graph, {name: 16 * number for number, name in enumerate(nbytes_of(graph))})
        for _ in range(4):
            moved = offsets_of(found)
            moved[rng.choice(sorted(moved))] = rng.randrange(found.result.objective)
            try:
                replay_schedule(graph, found.schedule, Plan.from_offsets(found.problem, moved))
            except InvalidPlanError:
                refused += 1
            else:
                assert run_on_bytes(graph, moved) == right
    assert 200 < refused < 590


def test_a_pair_that_overwrites_a_live_value_gets_past_neither_the_problem_nor_the_replay():
    net = GraphBuilder()
    x = net.input("x", raw(16))
    graph = net.build(net.call("add", [x, net.call("relu", [x], raw(16), "y", in_place=[x])], raw(16), "z"))
    schedule = Schedule(graph.operator_order, (Pair(PairKind.IN_PLACE, "y", "x"),))
    with pytest.raises(InputError, match="'y' cannot share"):
        schedule_problem(graph, schedule)
    with pytest.raises(InvalidPlanError, match="'x' does not hold its value when operator 'z' needs it"):
        replay_schedule(graph, schedule, Plan.from_offsets(to_problem(graph), [0, 0, 16]))


def test_the_replay_sees_a_loop_body_overwrite_what_its_next_round_reads():
    values = [Value(name, raw(16)) for name in ("outer", "a", "b", "y")]
    body = Subgraph(
        "body", [Operator("a", "f", ["outer"], ["a"]), Operator("b", "f", ["a"], ["b"])], [], ["b"]
    )
    graph = Graph(
        values, [Operator("loop", "while", [], ["y"], calls=["body"])], ["outer"], ["y"], subgraphs=[body]
    )
    with pytest.raises(InvalidPlanError, match="'outer' does not hold"):
        replay_schedule(
            graph, Schedule(graph.operator_order), Plan.from_offsets(to_problem(graph), [0, 16, 0, 32])
        )


def test_the_replay_accepts_just_the_orders_that_the_graph_does():
    for seed in range(300):
        rng = random.Random(seed)
        graph = random_graph(rng, 4)
        operators = [replace(each, barrier=rng.random() < 0.1) for each in graph.operators]
        graph = replace(graph, operators=operators)
        order = tuple(rng.sample(graph.operator_order, len(operators)))
        try:
            graph.with_order(order)
        except InputError:
            with pytest.raises(InvalidPlanError, match="in this order"):
                replay_schedule(graph, Schedule(order), None)
        else:
            replay_schedule(graph, Schedule(order), None)
