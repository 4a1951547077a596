"""Running the two passes with PyTorch's ordinary kernels, one node at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch.fx import GraphModule, Node

from memplan.frontends.pytorch._aliasing import views
from memplan.frontends.pytorch._tensors import schema_of
from memplan.frontends.pytorch.training._joint import Passes, calls, copied, has_effect, is_item
from memplan.frontends.pytorch.training._kernels import Footprint, Kernels, fake_operands
from memplan.frontends.pytorch.training._rehearsal import Program

Partitioner = Callable[..., Passes]
# It is told of each pass that is compiled for good: its module, its program, and whether it is the backward.
Listener = Callable[[GraphModule, Program, bool], None]


class Role(NamedTuple):
    """What AOTAutograd tells a compiler about a pass."""

    is_backward: bool
    visible_outputs: int  # The first so many outputs must keep their layouts.
    donated: Sequence[int] = ()  # The inputs at these positions may be overwritten.


def interpreted(module: GraphModule) -> Program:
    program: Program = boxed_nop(copied(module), [])
    return program


class Eager:
    """A compiler that stores the result of every node but a view."""

    # Whether the planner's graph gives the peak exactly.
    is_exact = True

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def inlined(self, joint: GraphModule, forward: set[Node]) -> set[Node]:
        """The nodes whose results are never stored: each reader works them out for itself."""
        found = set()
        for node in calls(joint):
            if node.args[0] in found if is_item(node) else _is_view(node):
                found.add(node)
        return found

    def footprint(self, node: Node) -> Footprint:
        return self.kernels.footprint(node.target, *fake_operands(node))

    def draft(self, module: GraphModule, inputs: Sequence[Any], role: Role) -> Program:
        """The pass as it would be compiled, but only good for a rehearsal."""
        return interpreted(module)

    def compile(
        self, module: GraphModule, inputs: Sequence[Any], partition: Partitioner, listener: Listener
    ) -> Callable[..., Any]:
        def compile_pass(is_backward: bool, each: GraphModule, examples: Sequence[Any]) -> Program:
            program: Program = boxed_nop(each, examples)
            listener(each, program, is_backward)
            return program

        compiled: Callable[..., Any] = aot_autograd(
            fw_compiler=partial(compile_pass, False),
            bw_compiler=partial(compile_pass, True),
            partition_fn=partition,
            keep_inference_input_mutations=True,
        )(module, inputs)
        return compiled


def _is_view(node: Node) -> bool:
    if schema_of(node) is None or has_effect(node):
        return False
    shared = views(node)
    return bool(shared) and all(shared or ())
