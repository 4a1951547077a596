"""Orders with repeats, held against a search of every state, and run on real numbers."""

import csv
import heapq
import json
import os
import signal
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memplan
from memplan import InputError, InvalidPlanError
from memplan.graph import (
    Graph,
    GraphBuilder,
    Operator,
    RefType,
    TensorType,
    TupleType,
    Value,
    check_flow,
    recomputation_curve,
    replay_order,
    solve_graph,
    to_problem,
)
from memplan.graph.recomputation import _search
from memplan.graph.recomputation._computation import Computation
from memplan.graph.recomputation._cuts import with_tightest
from memplan.solver import Solving


def sized(size):
    return TensorType((size,), "int8")


def training_step(layers, **fields):
    """A chain and its gradient. ``fields`` are given to the forward operator in the middle."""
    net = GraphBuilder(alignment=1)
    forward = [net.input("x", sized(10))]
    for layer in range(layers):
        extra = fields if layer == layers // 2 else {}
        forward.append(net.call("f", forward[-1:], sized(10), f"f{layer}", cost=3 + layer % 3, **extra))
    gradient = net.call("loss", forward[-1:], sized(10), "loss", recompute=False)
    for layer in reversed(range(layers)):
        gradient = net.call("b", [gradient, forward[layer]], sized(10), f"b{layer}", cost=8)
    return net.build(gradient)


@st.composite
def small_graphs(draw, most=7):
    unit = draw(st.sampled_from([1, 1, 2**40 + 1]))
    values = [Value("x", sized(draw(st.integers(0, 3)) * unit))]
    operators = []
    for number in range(draw(st.integers(1, most))):
        names = [value.name for value in values]
        # Reading the latest value makes a deep graph, in which something is worth computing again.
        inputs = {names[-1], *draw(st.lists(st.sampled_from(names), max_size=2))}
        inputs -= set(draw(st.lists(st.sampled_from(names), max_size=1)))
        outputs = [f"v{number}{suffix}" for suffix in "ab"[: draw(st.sampled_from([1, 1, 1, 2]))]]
        values += [Value(name, sized(draw(st.integers(0, 9)) * unit)) for name in outputs]
        operator = Operator(
            f"op{number}",
            "op",
            sorted(inputs),
            outputs,
            cost=draw(st.integers(0, 9)) * draw(st.sampled_from([1, 1, 2**33 + 1])),
            recompute=draw(st.integers(0, 5)) > 0,
            scratch=draw(st.lists(st.integers(1, 4), max_size=1)),
        )
        operators.append(operator)
    outputs = {values[-1].name, *draw(st.lists(st.sampled_from([v.name for v in values]), max_size=1))}
    return Graph(values, operators, ["x"], sorted(outputs), alignment=1)


def least_extra_cost(graph, max_peak):
    """Dijkstra's search over which operators have run and which values are held. None if nothing fits."""
    sizes = {value.name: value.type.nbytes for value in graph.values}
    if sizes["x"] > max_peak:
        return None
    heap = [(0, (), ("x",))]
    seen = set()
    while heap:
        cost, done, held = heapq.heappop(heap)
        if len(done) == len(graph.operators) and set(graph.outputs) <= set(held):
            return cost
        if (done, held) in seen:
            continue
        seen.add((done, held))
        for name in held:
            heapq.heappush(heap, (cost, done, tuple(other for other in held if other != name)))
        for operator in graph.operators:
            after = {*held, *operator.outputs}
            fits = sum(sizes[name] for name in after) + sum(operator.scratch) <= max_peak
            again = operator.name in done
            if fits and set(operator.inputs) <= set(held) and (operator.recompute or not again):
                state = tuple(sorted({*done, operator.name})), tuple(sorted(after))
                heapq.heappush(heap, (cost + again * operator.cost, *state))
    return None


def evaluate(graph):
    """Each output as a nested description of how it was computed, so that a wrong copy shows."""
    known = {name: name for name in graph.inputs}
    for operator in graph.operators:
        made_from = operator.name.partition("@")[0], *(known[name] for name in operator.inputs)
        known |= {name: hash((number, made_from)) for number, name in enumerate(operator.outputs)}
    return [known[name] for name in graph.outputs]


def tight_limit(graph, below):
    """One of the peaks just under the given order's, where the answer is least obvious."""
    peak = replay_order(graph, graph.operator_order).peak
    return peak * (20 - below) // 20


@given(small_graphs(), st.integers(0, 8), st.booleans())
@settings(max_examples=250)
def test_a_small_graph_gets_the_answer_of_brute_force(graph, below, without_cpsat):
    max_peak = tight_limit(graph, below)
    with pytest.MonkeyPatch.context() as patch:
        if without_cpsat:
            patch.setattr(_search, "_CPSAT_SHARE", 0)
        found = solve_graph(graph, max_peak=max_peak, work_limit=20)
    least = least_extra_cost(graph, max_peak)
    assert (found.status, found.objective) == ("infeasible" if least is None else "optimal", least)
    if found.graph:
        assert evaluate(found.graph) == evaluate(graph)
        assert memplan.clique_bound(to_problem(found.graph)).bound == found.peak <= max_peak
    else:
        assert least_extra_cost(graph, found.peak) is not None


@given(small_graphs(), st.integers(1, 8))
def test_the_methods_for_large_graphs_claim_no_more_than_brute_force(graph, below):
    max_peak = tight_limit(graph, below)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_search, "MOST_FOR_EXACT", 0)
        found = solve_graph(graph, max_peak=max_peak, work_limit=0.05)
    least = least_extra_cost(graph, max_peak)
    if least is None:
        assert found.objective is None
    else:
        assert found.status != "infeasible"
        assert found.lower_bound <= least <= (least if found.objective is None else found.objective)


@pytest.mark.parametrize(("layers", "max_peak"), [(5, 40), (6, 40), (7, 40)])
def test_the_relaxation_of_many_moments_claims_no_more_than_brute_force(layers, max_peak):
    graph = training_step(layers)
    computation = Computation.of(graph)
    solving = Solving.begin(work_limit=20)
    search = _search.Search(computation, max_peak, solving)
    search._cut(offering=True)
    by_one_moment = search.bound
    moments = with_tightest(
        computation, max_peak, [search._moment], search.best, search._price, solving.budget
    )
    search._minimise(moments, 10, exactly=False)
    assert by_one_moment < search.bound <= least_extra_cost(graph, max_peak)


@pytest.mark.parametrize(("layers", "max_peak"), [(4, 50), (5, 50), (5, 40), (6, 50), (7, 40)])
def test_an_operator_may_run_many_times(layers, max_peak):
    graph = training_step(layers)
    found = solve_graph(graph, max_peak=max_peak, work_limit=60)
    assert (found.status, found.objective) == ("optimal", least_extra_cost(graph, max_peak))
    assert Counter(found.schedule.order) == Counter(graph.operator_order) + Counter(found.recomputed)
    assert memplan.solve(to_problem(found.graph)).objective == max_peak


def test_a_chain_fits_where_many_moments_are_just_over_the_limit():
    net = GraphBuilder(alignment=1)
    activation = sized(140_800)
    layers = []
    value = net.input("x", sized(0))
    for _ in range(6):
        product = net.call("product", [value], activation, cost=48_000)
        layers.append((value, product))
        value = net.call("activation", [product], activation, cost=9_600)
    loss = net.call("loss", [value], sized(4), recompute=False)
    gradient = net.call("spread", [loss], activation, cost=4_800)
    weights = []
    for value, product in reversed(layers):
        inner = net.call("derivative", [gradient, product], activation, cost=14_400)
        gradient = net.call("product", [inner], activation, cost=48_000)
        weights.append(net.call("product", [inner, value], sized(4096), cost=48_000))
        weights.append(net.call("sum", [inner], sized(128), cost=4_800))
    assert solve_graph(net.build(*weights), max_peak=600_000, work_limit=0.5).peak <= 600_000


def test_what_cannot_fit_has_a_proof_a_least_peak_and_an_operator_to_blame():
    graph = training_step(20, scratch=[100])
    found = solve_graph(graph, max_peak=110, work_limit=1)
    assert (found.status, found.blame, found.peak, found.schedule) == ("infeasible", "f10", 130, None)
    assert "at least 130 bytes" in found.message
    check_flow(graph, 129, found.certificate)
    with pytest.raises(InvalidPlanError, match="too small"):
        check_flow(graph, 130, found.certificate)


def test_a_forged_flow_is_rejected():
    graph = training_step(20)
    certificate = solve_graph(graph, max_peak=100, work_limit=0.1).certificate
    check_flow(graph, 100, certificate)
    first, *others = certificate.flows
    doubled = tuple(flow._replace(amount=2 * flow.amount) for flow in certificate.flows)
    shortcut = first._replace(tail=("source", ""), head=("sink", ""))
    for forged in (
        replace(certificate, bound=certificate.bound + 1),
        replace(certificate, bound=None),
        replace(certificate, flows=tuple(others)),
        replace(certificate, flows=doubled),
        replace(certificate, flows=(*certificate.flows, shortcut)),
        replace(certificate, operator="f0"),
        replace(certificate, operator=None),
    ):
        with pytest.raises(InvalidPlanError):
            check_flow(graph, 100, forged)


@pytest.mark.parametrize("fields", [{"recompute": False}, {"effects": ["random"]}, {"barrier": True}])
def test_a_random_operator_never_runs_twice(fields):
    graph = training_step(20, **fields)
    found = solve_graph(graph, max_peak=70, work_limit=0.5)
    assert found.recomputed
    assert "f10" not in found.recomputed
    with pytest.raises(InvalidPlanError, match="only once"):
        replay_order(graph, [*graph.operator_order, "f10"])


def test_nothing_that_touches_a_mutated_value_runs_twice():
    net = GraphBuilder(alignment=1)
    cell = net.state("cell", RefType(sized(10)))
    old = net.read(cell, "old")
    net.write(cell, net.call("f", [old], sized(10), "new"))
    wide = net.call("f", ["new"], sized(50), "wide")
    narrow = net.call("f", [wide], sized(1), "narrow")
    graph = net.build(net.call("f", [narrow, old], sized(1), "y"))
    assert solve_graph(graph, max_peak=79, work_limit=5).status == "infeasible"


def test_views_and_fields_are_taken_from_the_newest_copy():
    net = GraphBuilder(alignment=1)
    x = net.input("x", sized(1))
    pair = net.call("f", [x], TupleType([sized(20), sized(1)]), "pair", cost=5)
    view = net.alias(net.alias(net.field(pair, 0), "inner"), "view")
    small = net.call("f", [view], sized(1), "small")
    wide = net.call("f", [small], sized(20), "wide")
    narrow = net.call("f", [wide], sized(1), "narrow")
    found = solve_graph(net.build(net.call("f", [narrow, view], sized(1), "y")), max_peak=25, work_limit=5)
    assert (found.objective, found.recomputed) == (5, {"pair": 1, "inner": 1, "view": 1})
    assert found.graph.operators[-1].inputs == ("narrow", "view@2")
    assert found.graph.buffers_of("view@2") == ("pair@2.0",)
    assert memplan.clique_bound(to_problem(found.graph)).bound == found.peak


def test_the_replay_refuses_an_order_that_reads_too_early_or_leaves_something_out():
    graph = training_step(2)
    for order in (graph.operator_order[::-1], graph.operator_order[:-1], (*graph.operator_order, "other")):
        with pytest.raises(InvalidPlanError):
            replay_order(graph, order)


def test_a_work_limit_gives_the_same_order_and_progress_is_reported():
    graph = training_step(30)
    steps = []
    found = solve_graph(graph, max_peak=80, work_limit=0.3, seed=3, progress=steps.append)
    assert found == solve_graph(graph, max_peak=80, work_limit=0.3, seed=3)
    assert (steps[-1].objective, steps[-1].lower_bound) == (found.objective, found.lower_bound)


def test_ctrl_c_returns_the_best_order_so_far():
    def interrupt(progress):
        if progress.objective:
            os.kill(os.getpid(), signal.SIGINT)

    found = solve_graph(training_step(60), max_peak=120, time_limit=None, progress=interrupt)
    assert (found.interrupted, found.status) == (True, "feasible")


@pytest.mark.parametrize("method", ["checkpoint-layers", "greedy"])
def test_a_baseline_fits_and_is_no_better_than_the_search(method):
    graph = training_step(36)
    baseline = solve_graph(graph, max_peak=250, method=method)
    assert baseline.objective >= solve_graph(graph, max_peak=250, work_limit=1).objective > 0


def test_the_curve_runs_from_the_given_order_to_the_least_peak():
    curve = recomputation_curve(training_step(4), points=3, work_limit=5)
    assert [point.peak for point in curve] == [60, 50, 40]
    assert [point.objective for point in curve] == [
        least_extra_cost(training_step(4), p) for p in (60, 50, 40)
    ]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"max_peak": -1}, "must not be negative"),
        ({"in_place": True}, "only an order"),
        ({"method": "xla"}, "greedy"),
    ],
)
def test_bad_keywords_are_named(keywords, cause):
    with pytest.raises(InputError, match=cause):
        solve_graph(training_step(2), **{"max_peak": 100, **keywords})


def recorded_case(corpus, name, limit):
    data = json.loads((corpus / f"training/{name}.json").read_text())
    values = [Value(value["name"], sized(value["size"])) for value in data["values"]]
    operators = [Operator(kind="op", **operator) for operator in data["operators"]]
    graph = Graph(values, operators, data["inputs"], data["outputs"], alignment=1)
    rows = csv.DictReader((corpus / "training/reference.csv").read_text().splitlines())
    row = [row for row in rows if row["graph"] == name][limit]
    return graph, row


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limit", "work", "gap"), [("vit", 0, 4, 0.01), ("gpt2", 0, 4, 0.01), ("unet", 3, 20, 0.15)]
)
def test_real_training_steps_reach_the_recorded_costs(name, limit, work, gap, corpus):
    graph, row = recorded_case(corpus, name, limit)
    found = solve_graph(graph, max_peak=int(row["budget"]), work_limit=work)
    assert found.plain_peak == int(row["plain_peak"])
    assert found.objective <= 1.005 * int(row["prototype_extra_cost"])
    assert found.gap < gap


@pytest.mark.slow
def test_a_short_limit_leaves_enough_to_find_an_order_for_a_tight_peak(corpus):
    graph, row = recorded_case(corpus, "unet", 3)
    found = solve_graph(graph, max_peak=int(row["budget"]), work_limit=3)
    assert found.status == "feasible"
    assert found.objective <= 1.1 * int(row["prototype_extra_cost"])
