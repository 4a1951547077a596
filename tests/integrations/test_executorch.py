import pytest

from memplan.integrations.executorch import Algorithm, planning_pass

torch = pytest.importorskip("torch")
exir = pytest.importorskip("executorch.exir")
planning = pytest.importorskip("executorch.exir.memory_planning")
runtime = pytest.importorskip("executorch.runtime")


class BranchesAndState(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        kept = x.exp()
        picked = torch.cond(x.sum() > 0, lambda t: t.sin().cos() + t, lambda t: t.abs().sqrt() * t, (x,))
        self.total.add_(picked)
        return self.total * kept


def build(program, **config):
    return exir.to_edge(program).to_executorch(exir.ExecutorchBackendConfig(**config))


def arena_sizes(built):
    return built.executorch_program.execution_plan[0].non_const_buffer_sizes


def outputs(built, inputs):
    loaded = runtime.Runtime.get().load_program(built.buffer)
    method = loaded.load_method("forward")
    return [method.execute([x])[0].numpy().tobytes() for x in inputs]


def verify(built):
    program = built.exported_program()
    planning.Verifier(program.graph_module, True, True, True, program.graph_signature).verify_storage_reuse()


def test_a_transformer_runs_with_the_same_outputs_in_a_smaller_arena():
    torch.manual_seed(0)
    inputs = list(torch.randn(3, 1, 16, 32))
    layers = [torch.nn.TransformerEncoderLayer(32, 4, 128, 0.0, "gelu", batch_first=True) for _ in range(2)]
    model, algorithm = torch.nn.Sequential(*layers).eval(), Algorithm(time_limit=30)
    program = torch.export.export(model, (inputs[0],))
    default, planned = build(program), build(program, memory_planning_pass=planning_pass(algorithm))
    verify(planned)
    [(_, result)] = algorithm.solved
    assert result.status == "optimal"
    assert [0, result.objective] == arena_sizes(planned) < arena_sizes(default)
    assert outputs(planned, inputs) == outputs(default, inputs)
    assert len(set(outputs(planned, inputs))) == 3


def test_branches_and_state_survive_several_runs():
    inputs = [torch.linspace(0.1, 1, 8) * sign for sign in (1, -1, 2, -2)]
    program = torch.export.export(BranchesAndState(), (inputs[0],))
    default, planned = build(program), build(program, memory_planning_pass=planning_pass())
    verify(planned)
    assert arena_sizes(planned) <= arena_sizes(default)
    assert outputs(planned, inputs) == outputs(default, inputs)


# ExecuTorch places the third tensor before it counts the in-place result, so its own plan overlaps.
@pytest.mark.filterwarnings("ignore:the warm start is invalid")
def test_arenas_padding_reserved_bytes_and_in_place_results_are_kept():
    def spec(lifetime, mem_id=None, base=None):
        made = exir.tensor.TensorSpec(torch.float32, torch.Size([7]))
        made.lifetime, made.mem_id, made.inplace_base = lifetime, mem_id, base
        return made

    first = spec([0, 1])
    specs = [first, spec([1, 3], base=first), spec([3, 4]), spec([0, 4], mem_id=3)]
    module = torch.fx.symbolic_trace(torch.nn.Identity())
    module.input_mem_buffer_sizes = [0, 160, 48]
    result = Algorithm()(16, specs, module, None, 64)
    places = [(result.spec_dict[each].mem_id, result.spec_dict[each].mem_offset) for each in specs]
    assert (places[0], {places[1], places[2]}, places[3]) == (places[1], {(1, 160), (1, 192)}, (3, 0))
    assert result.bufsizes == [0, 160 + 64 + 64, 48, 32 + 64]
