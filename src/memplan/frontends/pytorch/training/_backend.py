"""The object that ``torch.compile`` calls. It raises an error wherever the limit would not hold."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Unpack

import torch
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._functorch import config
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from memplan.frontends.pytorch.training._choice import Choice
from memplan.frontends.pytorch.training._eager import Eager
from memplan.frontends.pytorch.training._joint import Passes, check_supported, placeholders
from memplan.frontends.pytorch.training._kernels import Kernels
from memplan.frontends.pytorch.training._plan import TrainingPlan
from memplan.frontends.pytorch.training._rehearsal import Program, Rehearsal
from memplan.model import MAX_INT64, InputError, NoPlanError, whole
from memplan.solver import Limits, Solving

_COMPILERS = ("inductor", "eager")
_AOT_SETTINGS = {
    # A cached step would come without a plan, and its key says nothing of the limit.
    "enable_autograd_cache": False,
    "enable_remote_autograd_cache": False,
    # Both passes are checked before either runs.
    "force_non_lazy_backward_lowering": True,
}
_TORCH = Path(torch.__file__).parent
_ONE_GRAPH = "`max_peak` holds for one compiled graph"
_NO_TASK = -1


class Backend:
    """A backend for ``torch.compile``. :func:`memplan.integrations.torch.backend` makes one.

    Attributes
    ----------
    plans
        A plan for each training step that it has compiled, such as one for each size of batch.
    """

    def __init__(self, max_peak: int, compiler: str, **limits: Unpack[Limits]) -> None:
        if compiler not in _COMPILERS:
            raise InputError(f"`compiler` must be one of {', '.join(_COMPILERS)}, not {compiler!r}")
        if unknown := limits.keys() - Limits.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        Solving.begin(**limits)  # A bad limit is refused now, and not in the middle of a compilation.
        self._max_peak = whole(max_peak, "`max_peak`", 0, MAX_INT64)
        self._compiler = compiler
        self._limits = limits
        self._last_task = _NO_TASK
        self._calls = 0
        self.plans: list[TrainingPlan] = []

    @property
    def __name__(self) -> str:
        # The wrapper that `torch.compile` puts around a backend would hide the hook. It only asks for this.
        asker = sys._getframe(1).f_locals.get("self")
        if isinstance(asker, torch._TorchCompileWrapper):
            vars(asker)["backend_ctx_ctor"] = self.backend_ctx_ctor
        return "memplan"

    @contextmanager
    def backend_ctx_ctor(self) -> Iterator[None]:
        """Dynamo's hook around each call of the function. Raises if none of our code ran in the call."""
        calls = self._calls
        earlier_error = sys.exception()
        yield
        if self._calls == calls and sys.exception() is earlier_error:
            raise InputError(
                "PyTorch ran the function uncompiled, and so without `max_peak`. The usual cause is a graph "
                "break inside a loop. Pass fullgraph=True to torch.compile to see the cause"
            )

    @property
    def plan(self) -> TrainingPlan:
        """The plan of the training step that was compiled last."""
        if not self.plans:
            raise InputError("there is no plan yet: call the compiled model first, with gradients enabled")
        return self.plans[-1]

    def __call__(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        _check_whole(module)
        _check_room_in_cache()
        if any(has_free_symbols(node.meta["example_value"]) for node in _sized_inputs(module)):
            return self._for_each_shape(module)
        with ThreadPoolExecutor(1) as thread, config.patch(_AOT_SETTINGS):
            compilation = _Compilation(self._new_compiler(Kernels(thread)), self._max_peak, self._limits)
            compiled = compilation.run(module, inputs)
        if compilation.plan is not None:
            self.plans.append(compilation.plan)
        return self._watched(compiled)

    def _for_each_shape(self, module: GraphModule) -> Callable[..., Any]:
        """Trace and plan a graph with dynamic shapes again for each shape that it is called with."""
        # Beside dynamic shapes, Dynamo passes a Python float as a tensor, which the graph unpacks.
        numbers = set()
        for position, node in enumerate(placeholders(module)):
            if node.users and all(user.target == "item" for user in node.users):
                numbers.add(position)
                for user in list(node.users):
                    user.replace_all_uses_with(node)
                    module.graph.erase_node(user)

        @cache
        def static() -> Any:
            # Dynamo refuses to trace a function that was made while it was compiling.
            forward = GraphModule(module, module.graph).forward
            return torch.compile(forward, backend=self, dynamic=False, fullgraph=True)

        def step(*arguments: Any) -> Any:
            return static()(*(each.item() if at in numbers else each for at, each in enumerate(arguments)))

        return step

    def _new_compiler(self, kernels: Kernels) -> Eager:
        if self._compiler == "eager":
            return Eager(kernels)
        from memplan.frontends.pytorch.training._inductor import Inductor  # It is slow to import.

        return Inductor(kernels)

    def _watched(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        def step(*arguments: Any) -> Any:
            self._calls += 1
            returned = compiled(*arguments)
            nodes = {getattr(each, "grad_fn", None) for each in returned}
            earlier = {getattr(each, "grad_fn", None) for each in arguments}
            for node in nodes - earlier:
                if node is not None and node.name() == "CompiledFunctionBackward":
                    node.register_prehook(self._check_backward)
            return returned

        return torch.compiler.disable(step)  # type: ignore[no-any-return]

    def _check_backward(self, _: Any) -> None:
        if torch._C._autograd._get_current_graph_task_keep_graph():
            raise InputError("`max_peak` cannot be kept with retain_graph=True, which frees no saved tensor")
        task = torch._C._current_graph_task_id()
        if task == self._last_task:
            raise InputError(
                f"{_ONE_GRAPH}, but this backward pass runs through several calls, whose saved tensors "
                "add up. Compile one function that makes all the calls, or give each its own backend"
            )
        self._last_task = task


class _Compilation:
    """Compiles one graph, and rehearses the code that comes out."""

    def __init__(self, compiler: Eager, max_peak: int, limits: Limits) -> None:
        self._compiler = compiler
        self._max_peak = max_peak
        self._limits = limits
        self._choice: Choice | None = None
        self._programs: dict[bool, Program] = {}
        self.plan: TrainingPlan | None = None

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return self._compiler.compile(module, inputs, self._partition, self._check)

    def _partition(self, joint: GraphModule, _: Any, **options: Any) -> Passes:
        check_supported(joint)
        self._choice = Choice(joint, options, self._compiler, self._max_peak, self._limits)
        return self._choice.choose()

    def _check(self, module: GraphModule, program: Program, is_backward: bool) -> None:
        self._programs[is_backward] = program
        if self._choice is None:
            self._check_inference(module, program)
        elif is_backward:
            self.plan = self._choice.confirm(self._programs)

    def _check_inference(self, module: GraphModule, program: Program) -> None:
        check_supported(module)
        rehearsal = Rehearsal(self._compiler.kernels)
        rehearsal.run(program, rehearsal.given(placeholders(module)))
        if rehearsal.peak > self._max_peak:
            raise NoPlanError(
                f"a call without gradients takes {rehearsal.peak:,} bytes, which is more than `max_peak`, "
                f"{self._max_peak:,}. Only training steps are planned, so use a smaller batch for this call"
            )


def _sized_inputs(module: GraphModule) -> list[Any]:
    sized = torch.Tensor | torch.SymInt | torch.SymFloat
    return [node for node in placeholders(module) if isinstance(node.meta.get("example_value"), sized)]


def _check_whole(module: GraphModule) -> None:
    """Raise unless the graph is all of the function that was given to ``torch.compile``."""
    cause = module.compile_subgraph_reason
    if cause.graph_break:
        place = "".join(f" at {frame.filename}, line {frame.lineno}" for frame in cause.user_stack[-1:])
        raise InputError(f"{_ONE_GRAPH}, but there is a graph break{place}: {cause.reason}")
    # After a break in a loop, Dynamo runs the function as it is, and compiles each function that it calls.
    if caller := _uncompiled_caller():
        raise InputError(
            f"{_ONE_GRAPH}, but a graph break leaves {caller.function} in {caller.filename} outside it. "
            "Pass fullgraph=True to torch.compile to see the break"
        )


def _uncompiled_caller() -> inspect.FrameInfo | None:
    """A function of the model's that is running between ``torch.compile`` and the one being compiled.

    After a break in a loop, Dynamo runs a function as it is, and compiles each function that it calls.
    """
    caller = None
    for frame in inspect.stack(context=0):
        path = Path(frame.filename)
        if path.parent == _TORCH / "_dynamo" and frame.function == "compile_wrapper":
            break
        is_layer = path.is_relative_to(_TORCH / "nn/modules") and frame.function == "forward"
        if path == _TORCH / "_dynamo/convert_frame.py":
            caller = None  # The frames so far were those of the compiler.
        elif is_layer or not path.is_relative_to(_TORCH):
            caller = frame
    return caller


def _check_room_in_cache() -> None:
    """Raise before Dynamo's cache for the function is full, as it would then run the function uncompiled."""
    limit = torch._dynamo.config.recompile_limit
    if len(_debug_get_cache_entry_list(TracingContext.get_traced_code()[0])) + 1 >= limit > 1:
        raise InputError(
            f"the function was compiled {limit - 1} times, as for different shapes, and PyTorch would soon "
            "run it uncompiled, without `max_peak`. Raise torch._dynamo.config.recompile_limit"
        )
