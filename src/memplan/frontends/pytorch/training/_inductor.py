"""Running the two passes through Inductor: what it fuses, how it is held to a plan, and its code."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import compile_fx, config, lowering
from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.graph import GraphLowering
from torch._inductor.ir import TensorBox
from torch._inductor.virtualized import V
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from memplan.frontends.pytorch._tensors import has_tag, results, tensors
from memplan.frontends.pytorch.training._eager import Eager, Listener, Partitioner, Role, interpreted
from memplan.frontends.pytorch.training._joint import calls, copied, has_effect, is_item, outputs
from memplan.frontends.pytorch.training._kernels import (
    Footprint,
    Kernels,
    dense_bytes,
    fake_operands,
    matrix_flops,
)
from memplan.frontends.pytorch.training._rehearsal import Program
from memplan.frontends.pytorch.training._step import STORED

aten = torch.ops.aten
prims = torch.ops.prims

# Operators without the tag "pointwise" that Inductor also computes one element at a time.
_ELEMENTWISE = {
    aten._to_copy,
    aten._unsafe_index,
    aten.constant_pad_nd,
    aten.embedding,
    aten.flip,
    aten.full,
    aten.gather,
    aten.index,
    aten.scalar_tensor,
    aten.select_scatter,
    aten.slice_scatter,
    prims.convert_element_type,
    prims.inductor_lookup_seed,
    prims.inductor_random,
    prims.iota,
    prims.rev,
}
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
# A result is worth storing in place of what it is computed from, if it is this much smaller.
_WORTH_STORING = 0.75
# Inductor stores the result of a long formula, whatever reads it.
_MOST_INLINED = 24
# Dead tensors are freed at once if they take this share of the largest tensor's bytes.
_WORTH_FREEING = 0.1

_DONATED = "torch._inductor.graph.get_donated_idxs"
_FOLLOW_THE_PLAN = {
    # Both judge by an estimate of the peak that leaves out scratch, and the other pass.
    "reorder_for_peak_memory": False,
    "allow_buffer_reuse": False,
}


class Inductor(Eager):
    """A compiler that computes most elementwise nodes inside the kernels that read them."""

    is_exact = False

    def __init__(self, kernels: Kernels) -> None:
        super().__init__(kernels)
        self._channels_last = False

    def inlined(self, joint: GraphModule, forward: set[Node]) -> set[Node]:
        self._channels_last = GraphLowering.decide_layout_opt(joint, is_inference=False)
        views = super().inlined(joint, forward)
        found = set(views)
        sources: dict[Node, set[Node]] = {}  # for an inlined node, all that it is computed from
        for node in calls(joint):
            behind = {each for source in node.all_input_nodes for each in (source, *sources.get(source, ()))}
            if node in views or _is_inlined(node, behind - views, found, _readers(node, views), forward):
                found.add(node)
                sources[node] = behind
        return found

    def footprint(self, node: Node) -> Footprint:
        if not _is_library_call(node):
            sizes = [dense_bytes(each) if isinstance(each, torch.Tensor) else 0 for each in results(node)]
            # A concatenation is written in the usual layout, and then copied into that of the convolutions.
            scratch = sum(sizes) if self._channels_last and node.target is aten.cat.default else 0
            return Footprint((0,) if node.target is aten.copy_.default else tuple(sizes), scratch)
        operands = fake_operands(node)
        if self._channels_last and node.target in _CONVOLUTIONS:
            operands = tree_map_only(torch.Tensor, _channels_last, operands)
        return self.kernels.footprint(node.target, *operands)

    def draft(self, module: GraphModule, inputs: Sequence[Any], role: Role) -> Program:
        module = copied(module)
        visible = [at for at, each in enumerate(outputs(module)[: role.visible_outputs]) if each is not None]
        module.graph.output_node().meta["user_visible_output_idxs"] = visible
        programs = []

        def stop(program: Program) -> None:
            programs.append(program)
            raise _Drafted

        with suppress(_Drafted), _lowering(module, stop), patch(_DONATED, return_value=role.donated):
            compile_fx.compile_fx_inner(module, inputs, is_backward=role.is_backward)
        return programs[0] if programs else interpreted(module)

    def compile(
        self, module: GraphModule, inputs: Sequence[Any], partition: Partitioner, listener: Listener
    ) -> Callable[..., Any]:
        def compile_pass(each: GraphModule, examples: Sequence[Any], **options: Any) -> Any:
            programs = [interpreted(each)]
            with _lowering(each, programs.append):
                compiled = compile_fx.compile_fx_inner(each, examples, **options)
            # Inductor writes no code for a pass that computes nothing.
            listener(each, programs[-1], options.get("is_backward", False))
            return compiled

        with config.patch(custom_partitioner_fn=_Partitioner(partition)):
            compiled: Callable[..., Any] = compile_fx.compile_fx(module, inputs, inner_compile=compile_pass)
        return compiled


# What is fused


def _is_library_call(node: Node) -> bool:
    return (
        node.target in lowering.fallbacks or node.target not in lowering.lowerings or matrix_flops(node) > 0
    )


def _readers(node: Node, views: set[Node]) -> set[Node]:
    return {reader for user in node.users for reader in (_readers(user, views) if user in views else [user])}


def _is_inlined(
    node: Node, behind: set[Node], inlined: set[Node], readers: set[Node], forward: set[Node]
) -> bool:
    """Whether the plan leaves a node to its readers. ``behind`` is all that it is computed from."""
    if is_item(node) or has_effect(node) or _is_library_call(node):
        return False
    if not has_tag(node, "pointwise") and node.target.overloadpacket not in _ELEMENTWISE:
        return False
    if len(behind & inlined) >= _MOST_INLINED or any(map(_reads_memory, readers)):
        return False
    if len(readers) == 1 and (node in forward) == (readers <= forward):
        return True
    # Random numbers take no memory to draw again from their seed, but they do take time.
    costly = [each for each in behind if each not in inlined or each.target is prims.inductor_random.default]
    read = sum(dense_bytes(tensor) for each in costly for tensor in tensors(each))
    return dense_bytes(node.meta["val"]) >= _WORTH_STORING * read


def _reads_memory(reader: Node) -> bool:
    return (
        reader.op == "output" or _is_library_call(reader) or reader.target in lowering.needs_realized_inputs
    )


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    with tensor.fake_mode:
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


# Holding Inductor to a plan


class _Partitioner(CustomPartitionerFn):  # type: ignore[misc]
    def __init__(self, partition: Partitioner) -> None:
        self._partition = partition

    def __call__(self, joint: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        return self._partition(joint, inputs, **options)

    def uuid(self) -> None:
        """There is none, so no cache can skip the planning."""


class _NearFusion(InductorChoices):  # type: ignore[misc]
    """Fuses nothing across a library call, which could move a repeat far ahead of its reader."""

    @staticmethod
    def can_fuse(scheduler: Any, first: Any, second: Any, shared_data_score: int) -> bool:
        start = min(first.min_order, second.min_order)
        end = max(first.max_order, second.max_order)
        if any(start < node.min_order < end for node in scheduler.nodes if node.is_extern()):
            return False
        return bool(InductorChoices.can_fuse(scheduler, first, second, shared_data_score))


def _freeing_early(graph: GraphLowering) -> Any:
    """Have Inductor end a C++ function as soon as a large tensor is dead.

    It joins all loops between two library calls into one function, and frees nothing until that returns.
    """
    made = {buffer.get_name(): buffer for buffer in graph.buffers}
    saved = {name: each for name, each in graph.graph_inputs.items() if not name.startswith("primals")}
    sizes = {
        name: int(each.get_numel()) * each.get_dtype().itemsize
        for name, each in (made | saved).items()
        if each.has_tensor_output()
    }
    worth_freeing = _WORTH_FREEING * max(sizes.values(), default=0)
    is_full = CppScheduling.ready_to_flush

    def ends_here(cpu: CppScheduling) -> bool:
        dead = cpu.scheduler.buffer_names_to_free - graph.removed_buffers
        return bool(is_full(cpu) or sum(sizes.get(name, 0) for name in dead) > worth_freeing)

    return patch.object(CppScheduling, "ready_to_flush", ends_here)


class _Drafted(BaseException):
    """Ends a compilation once the code is written. Inductor would report an ``Exception`` as a bug."""


@contextmanager
def _lowering(module: GraphModule, receive: Callable[[Program], None]) -> Iterator[None]:
    """Have Inductor follow the module's plan if it has one, and pass on its code before any is compiled."""
    is_planned = any(node.meta.get(STORED) for node in module.graph.nodes)

    class Lowering(GraphLowering):  # type: ignore[misc]
        def run_node(self, node: Node) -> Any:
            result = super().run_node(node)
            # Left to itself, Inductor may put off an elementwise node, and keep its inputs until then.
            if node.meta.get(STORED) and isinstance(result, TensorBox):
                result.realize()
            return result

        def codegen(self) -> Any:
            with _freeing_early(self) if is_planned else nullcontext():
                wrapper, kernels = super().codegen()
            receive(_without_kernels(wrapper.value, self.constants))
            return wrapper, kernels

    # A cached pass would come without its code, and the cache's key says nothing of the rules for fusion.
    settings = {"fx_graph_cache": False, "fx_graph_remote_cache": False, "custom_partitioner_fn": None}
    with (
        config.patch(settings | (_FOLLOW_THE_PLAN if is_planned else {})),
        V.set_choices_handler(_NearFusion() if is_planned else V.choices),
        patch.object(compile_fx, "GraphLowering", Lowering),
    ):
        yield


# Rehearsing the code


class _Nothing:
    """Stands for the compiler of kernels, and for each kernel, which only fills tensors that it is given."""

    def __getattr__(self, name: str) -> "_Nothing":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "_Nothing":
        return self


def _allocator(device: str) -> Callable[..., torch.Tensor]:
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _reinterpret(tensor: torch.Tensor, shape: Any, strides: Any, offset: int = 0) -> torch.Tensor:
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


def _without_kernels(code: str, constants: dict[str, torch.Tensor]) -> Program:
    """Inductor's Python code for a pass, with stand-ins for the helpers that need real memory."""
    stand_ins = {
        "async_compile": _Nothing(),
        "assert_size_stride": _Nothing(),
        "assert_alignment": _Nothing(),
        "copy_if_misaligned": lambda tensor: tensor,
        "empty_strided_cpu": _allocator("cpu"),
        "empty_strided_cpu_pinned": _allocator("cpu"),
        "empty_strided_cuda": _allocator("cuda"),
        "reinterpret_tensor": _reinterpret,
        **constants,
    }
    namespace: dict[str, Any] = {"__name__": "rehearsal"}
    for statement in ast.parse(code).body:
        exec(compile(ast.Module([statement], []), "<Inductor's code>", "exec"), namespace)
        namespace.update(stand_ins)
    program: Program = namespace["call"]
    return program
