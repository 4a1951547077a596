"""The backend for torch.compile, held against PyTorch's profiler and against PyTorch's own backends."""

import pytest

torch = pytest.importorskip("torch", minversion="2.13")

from torch import nn  # noqa: E402
from torch._dynamo.exc import BackendCompilerFailed  # noqa: E402
from torch.nn import functional  # noqa: E402
from training_steps import ARCHITECTURES, build, largest_difference, measure, profiled_peak  # noqa: E402

from memplan import InputError  # noqa: E402
from memplan.integrations.torch import backend  # noqa: E402

pytestmark = pytest.mark.slow
PLENTY = 2**40


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def run(model, batch, chosen):
    torch.compiler.reset()
    return measure(model, torch.compile(model, backend=chosen), batch)


def eager(max_peak):
    return backend(max_peak=int(max_peak), compiler="eager")


class Chain(nn.Module):
    def __init__(self, depth=6, between=nn.Tanh):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), between()) for _ in range(depth)))

    def forward(self, x):
        return self.layers(x).float().mean()


def rows(count=1024):
    return (torch.randn(count, 32),)


# The limit and the gradients


@pytest.mark.parametrize(("name", "share"), list(zip(ARCHITECTURES, [0.5, 0.35, 0.5, 0.5, 0.7], strict=True)))
def test_without_inductor_the_peak_is_as_planned_and_every_bit_is_the_same(name, share):
    model, batch = build(name, depth=3)
    plain = run(model, batch, "aot_eager")
    ours = eager(share * plain.peak)
    fitted = run(model, batch, ours)
    assert fitted.peak == ours.plan.peak <= share * plain.peak
    assert ours.plan.plain_peak == plain.peak
    assert largest_difference(fitted, plain) == 0


def test_with_inductor_the_peak_is_as_planned_and_dropout_draws_the_same_numbers():
    model = Chain(between=lambda: nn.Sequential(nn.GELU(), nn.Dropout(0.2)))
    batch = rows()
    plain = run(model, batch, "inductor")
    ours = backend(max_peak=plain.peak // 2)
    fitted = run(model, batch, ours)
    assert fitted.peak == ours.plan.peak <= plain.peak // 2
    assert ours.plan.plain_peak == plain.peak
    assert ours.plan.extra_flops > 0
    assert largest_difference(fitted, plain) < 1e-5


def test_with_inductor_convolutions_fit_and_running_statistics_are_updated_once():
    model, batch = build("resnet", depth=2)
    plain = run(model, batch, "inductor")
    ours = backend(max_peak=int(0.6 * plain.peak))
    fitted = run(model, batch, ours)
    assert fitted.peak == ours.plan.peak <= 0.6 * plain.peak
    assert largest_difference(fitted, plain) < 1e-5


def test_with_room_to_spare_inductor_gets_pytorchs_own_partition():
    ours = backend(max_peak=PLENTY)
    model = Chain(depth=1)
    assert run(model, rows(), ours).peak == ours.plan.peak == ours.plan.plain_peak
    assert ours.plan.activation_memory_budget == 1
    assert ours.plan.extra_flops == 0


def test_a_pass_that_computes_nothing_goes_through_inductor():
    x = torch.randn(4, 8, requires_grad=True)
    torch.compile(lambda x: x.t(), backend=backend(max_peak=PLENTY))(x).sum().backward()
    assert torch.equal(x.grad, torch.ones(4, 8))


def count_products(model, batch, chosen):
    torch.compiler.reset()
    compiled = torch.compile(model, backend=chosen)
    peak = measure(model, compiled, batch).peak
    with torch.profiler.profile() as profiler:
        compiled(*batch).backward()
    return peak, sum(event.name in ("aten::mm", "aten::addmm") for event in profiler.events())


@pytest.mark.parametrize("budget", [0.7, 0.4])
def test_at_pytorchs_own_peak_there_are_no_more_matrix_products(budget):
    model = Chain(depth=8)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        peak, products = count_products(model, rows(), "aot_eager")
    our_peak, our_products = count_products(model, rows(), eager(peak))
    assert our_peak <= peak
    assert our_products <= products


def test_pytorchs_partition_is_taken_where_the_planner_finds_nothing(monkeypatch):
    monkeypatch.setattr("memplan.frontends.pytorch.training._choice.Choice._plan", lambda self: None)
    model = Chain(between=lambda: nn.Sequential(nn.GELU(), nn.Tanh()))
    batch = rows()
    plain = run(model, batch, "aot_eager")
    ours = eager(0.9 * plain.peak)
    fitted = run(model, batch, ours)
    assert ours.plan.activation_memory_budget < 1
    assert fitted.peak == ours.plan.peak <= 0.9 * plain.peak
    assert largest_difference(fitted, plain) == 0


@pytest.mark.parametrize(
    ("compiler", "stock", "tolerance"), [("eager", "aot_eager", 0), ("inductor", "inductor", 1e-3)]
)
def test_autocast(compiler, stock, tolerance):
    model = Chain(between=nn.GELU)
    batch = rows()

    def autocast(chosen):
        torch.compiler.reset()
        return measure(
            model, torch.autocast("cpu", torch.bfloat16)(torch.compile(model, backend=chosen)), batch
        )

    plain = autocast(stock)
    ours = backend(max_peak=int(0.7 * plain.peak), compiler=compiler)
    fitted = autocast(ours)
    assert fitted.peak == ours.plan.peak <= 0.7 * plain.peak
    assert largest_difference(fitted, plain) <= tolerance


class Drifting(nn.Module):
    """Its result depends on a buffer that it then updates."""

    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.ones(32))

    def forward(self, x):
        y = (x + self.shift).sin()
        self.shift.add_(1)
        return y


def test_a_repeat_reads_a_buffer_as_it_was_before_its_update():
    model = Chain(between=Drifting)
    batch = rows()
    # PyTorch's own partition gets these gradients wrong, so the reference is the uncompiled model.
    plain = measure(model, model, batch)
    ours = eager(0.5 * plain.peak)
    fitted = run(model, batch, ours)
    assert any(repeat.operator == "aten.add" for repeat in ours.plan.recomputed)
    assert largest_difference(fitted, plain) == 0


def test_room_is_kept_for_a_loss_outside_the_compiled_model():
    model = nn.Sequential(*Chain(depth=12).layers, nn.Linear(32, 128))
    (x,) = rows()
    targets = torch.randint(128, (len(x),))
    limit = 3_000_000
    compiled = torch.compile(model, backend=eager(limit))

    def peak_of(function):
        return measure(model, lambda x: functional.cross_entropy(function(x), targets), (x,)).peak

    assert peak_of(compiled) <= limit < peak_of(model)


def test_the_plan_says_what_is_recomputed():
    ours = eager(800_000)
    with pytest.raises(InputError, match="no plan yet"):
        _ = ours.plan
    torch.compile(Chain(), backend=ours)(*rows())
    plan = ours.plan
    assert 0 < plan.lower_bound <= plan.extra_cost < 1
    assert plan.result.peak == plan.peak
    products = [repeat for repeat in plan.recomputed if repeat.operator == "aten.addmm"]
    assert plan.extra_flops == sum(repeat.times for repeat in products) * 2 * 1024 * 32 * 32 > 0
    assert all(repeat.module.startswith("layers.") for repeat in products)
    assert f"{plan.peak:,} bytes, within 800,000" in str(plan)
    assert "aten.addmm" in str(plan)


def test_compiling_leaves_the_users_profiler_and_random_numbers_alone():
    model = Chain(depth=2, between=nn.Dropout)
    batch = rows()
    compiled = torch.compile(model, backend=eager(PLENTY))
    losses = []
    torch.manual_seed(0)
    assert profiled_peak(lambda: losses.append(compiled(*batch).item())) > 0
    torch.manual_seed(0)
    assert compiled(*batch).item() == losses[0]


# Shapes


@pytest.mark.parametrize("dynamic", [None, True])
def test_each_shape_gets_its_own_plan(dynamic):
    model = Chain(between=lambda: nn.LeakyReLU(0.1))
    ours = eager(900_000)
    compiled = torch.compile(model, backend=ours, dynamic=dynamic)
    for count in (256, 1024, 1100, 256):
        assert measure(model, compiled, rows(count)).peak <= 900_000
    assert [bool(plan.recomputed) for plan in ours.plans[:3]] == [False, True, True]
    with pytest.raises(BackendCompilerFailed, match="no plan keeps the step within"):
        compiled(*rows(8192))


@pytest.mark.parametrize("dynamic", [False, True])
def test_too_many_shapes_are_refused_before_pytorch_stops_compiling(dynamic):
    compiled = torch.compile(Chain(depth=1), backend=eager(PLENTY), dynamic=dynamic)
    with torch._dynamo.config.patch(recompile_limit=3):
        compiled(*rows(8))
        compiled(*rows(9))
        with pytest.raises(BackendCompilerFailed, match="recompile_limit"):
            compiled(*rows(10))


def test_a_size_that_depends_on_the_data_is_refused():
    compiled = torch.compile(lambda x: x[x > 0].sum(), backend=eager(PLENTY), fullgraph=True)
    with pytest.raises(BackendCompilerFailed, match="known only when the step runs"):
        compiled(torch.randn(8, requires_grad=True))


# Other refusals


def test_a_limit_that_nothing_meets_names_the_operator_and_the_least_peak():
    with pytest.raises(
        BackendCompilerFailed, match=r"proven.*runs out at .* in layers\.\d.*least peak"
    ) as error:
        torch.compile(Chain(depth=3), backend=eager(100_000))(*rows())
    least = int(str(error.value).partition("reached is ")[2].split()[0].replace(",", ""))
    assert run(Chain(depth=3), rows(), eager(least)).peak == least


def test_a_graph_break_is_refused_with_its_place():
    def broken(x):
        x = x.sin()
        print("halfway")
        return x.cos().sum()

    with pytest.raises(BackendCompilerFailed, match=r"graph break at .*test_torch_compile.py, line \d+"):
        torch.compile(broken, backend=eager(PLENTY))(torch.randn(8, requires_grad=True))


def test_a_graph_break_in_a_loop_is_refused():
    class Looping(Chain):
        def forward(self, x):
            for layer in self.layers:
                x = squash(layer(x))
                print("a layer")
            return x.sum()

    def squash(x):
        return x.sin()

    with pytest.raises(BackendCompilerFailed, match="graph break"):
        torch.compile(Looping(), backend=eager(PLENTY))(*rows())


@pytest.mark.parametrize("compiled_before", [False, True])
def test_a_function_of_which_pytorch_compiles_nothing_is_refused(compiled_before):
    class Looping(Chain):
        def forward(self, x):
            for _ in range(2):
                x = x.sin()
                print("a layer")
            return x.sum()

    model = Looping()
    x = torch.randn(8, requires_grad=True)
    if compiled_before:  # Dynamo then remembers to skip the function, whatever the backend.
        torch.compile(model, backend="eager")(x)
    with pytest.raises(InputError, match="ran the function uncompiled"):
        torch.compile(model, backend=eager(PLENTY))(x)


def test_one_backward_pass_through_two_calls_is_refused():
    compiled = torch.compile(Chain(depth=1), backend=eager(PLENTY))
    with pytest.raises(InputError, match="several calls"):
        (compiled(*rows()) + compiled(*rows())).backward()
    compiled(*rows()).backward()


def test_retaining_the_graph_is_refused():
    with pytest.raises(InputError, match="retain_graph"):
        torch.compile(Chain(depth=1), backend=eager(PLENTY))(*rows()).backward(retain_graph=True)


def test_control_flow_is_refused():
    def branching(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).sum()

    with pytest.raises(BackendCompilerFailed, match=r"cond.*not a plain operator"):
        torch.compile(branching, backend=eager(PLENTY))(torch.randn(8, requires_grad=True))


def test_a_call_without_gradients_is_held_to_the_limit_too():
    model = Chain()
    batch = rows()
    compiled = torch.compile(model, backend=eager(300_000), dynamic=False)
    with torch.no_grad():
        assert compiled(*batch) == model(*batch)
        with pytest.raises(BackendCompilerFailed, match="without gradients takes"):
            compiled(*rows(2048))


def test_final_code_that_is_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("memplan.frontends.pytorch.training._choice.Choice._peak", lambda self, passes: 0)
    monkeypatch.setattr("memplan.frontends.pytorch.training._choice.Choice._plan", lambda self: None)
    with pytest.raises(BackendCompilerFailed, match="the compiled step takes"):
        torch.compile(Chain(), backend=eager(800_000))(*rows())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_peak": -1}, "max_peak"),
        ({"max_peak": 0.5}, "max_peak"),
        ({"max_peak": 1, "compiler": "tvm"}, "tvm"),
    ],
)
def test_bad_keywords_are_refused_at_once(keywords, message):
    with pytest.raises(InputError, match=message):
        backend(**keywords)
