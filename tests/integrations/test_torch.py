import io

import pytest

import memplan
from memplan import InputError
from memplan.graph import solve_graph
from memplan.integrations.torch import to_graph, to_problem

torch = pytest.importorskip("torch")


def exported(function, *shapes, **options):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(16, 16)
            self.register_buffer("count", torch.zeros(16))

        def forward(self, x):
            return function(self, x)

    return torch.export.export(Net(), (torch.ones(shapes or (4, 16)),), **options)


def lives(program, **options):
    return {buffer.name: (buffer.size, buffer.lifetime) for buffer in to_problem(program, **options).buffers}


def views(net, x):
    hidden = net.linear(x)
    first, _ = hidden.relu_().view(2, 32).unbind()
    copied = x.t().reshape(-1)
    return copied[:32] + torch.nn.functional.dropout(first.contiguous().to(torch.float32), training=False)


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("prepare", [lambda program: program, reloaded])
def test_views_lengthen_their_base_and_a_reshape_that_copies_has_a_buffer(prepare):
    assert lives(prepare(exported(views))) == {
        "x": (256, (0, 4)),
        "linear": (256, (1, 5)),
        "reshape": (256, (3, 5)),
        "add": (128, (4, 5)),
    }


def test_each_result_of_an_operator_has_its_own_life():
    def top(net, x):
        values, indices = x.topk(4)
        return values.exp().sum() + indices

    found = lives(exported(top))
    assert (found["topk[0]"], found["topk[1]"]) == ((64, (1, 3)), (128, (1, 5)))


def test_an_input_that_is_written_to_lives_to_the_end():
    assert lives(exported(lambda net, x: x.add_(1).sum().exp()))["x"] == (256, (0, 4))


def test_in_place_needs_the_same_layout():
    def aliases(function):
        problem = to_problem(exported(function, 16, 16), in_place=True)
        return {buffer.name: buffer.alias.of for buffer in problem.buffers if buffer.alias}

    assert aliases(lambda net, x: net.linear(x).tanh()) == {"tanh": "linear"}
    assert aliases(lambda net, x: x + x.t()) == {}
    assert aliases(lambda net, x: x[0] * net.linear.weight) == {}


def test_reordering_shrinks_the_peak_and_keeps_writes_and_random_draws_in_order():
    def branches(net, x):
        a, b = x.repeat(8, 1), x.repeat(8, 1)
        before = net.count + torch.rand(16)
        net.count.add_(1)
        return a.sum(0) + b.sum(0) + torch.rand(16) + before

    graph = to_graph(exported(branches))
    assert solve_graph(graph, reorder=True).result.objective < solve_graph(graph).result.objective
    order = list(graph.operator_order)
    for moved in ("add_", "rand_1"):
        with pytest.raises(InputError, match=f"'{moved}' must run after"):
            graph.with_order(sorted(order, key=lambda name, moved=moved: name != moved))


def test_branches_share_bytes():
    program = exported(
        lambda net, x: torch.cond(x.sum() > 0, lambda t: t.sin().cos(), lambda t: t.exp(), (x,))
    )
    problem = to_problem(program)
    assert {"cond/true_graph_0/sin", "cond/false_graph_0/exp"} < {buffer.name for buffer in problem.buffers}
    assert memplan.solve(problem).objective == 4 * 256 + 16


def test_a_dynamic_dimension_counts_at_its_upper_bound():
    def program(**bound):
        return exported(
            lambda net, x: net.linear(x).flatten(), dynamic_shapes=({0: torch.export.Dim("n", **bound)},)
        )

    assert lives(program(max=10)) == {"x": (640, (0, 2)), "linear": (640, (1, 2))}
    with pytest.raises(InputError, match=r"tensor 'x' .* no upper bound.*max=N"):
        to_problem(program())


def test_a_module_is_not_a_program():
    with pytest.raises(InputError, match="not Linear"):
        to_problem(torch.nn.Linear(1, 1))
