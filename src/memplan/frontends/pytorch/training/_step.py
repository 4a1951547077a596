"""A training step as a graph for the planner, and the two passes that an order of that graph stands for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch._functorch.partitioners import _extract_fwd_bwd_modules
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from memplan.frontends.pytorch._tensors import tensors
from memplan.frontends.pytorch.training._eager import Eager
from memplan.frontends.pytorch.training._joint import (
    IN_BACKWARD,
    IN_FORWARD,
    PASS,
    Passes,
    ancestors,
    calls,
    forward_nodes,
    has_effect,
    is_item,
    is_tangent,
    outputs,
    placeholders,
)
from memplan.frontends.pytorch.training._kernels import dense_bytes, matrix_flops
from memplan.graph import Graph, Operator, TensorType, Value

# The costs of a step's operators are scaled to add up to about this.
STEP_COST = 1_000_000
# Moving a byte is priced below what it costs on any device, so that matrix arithmetic is spared first.
_FLOPS_PER_BYTE = 2
# Beside the gradient that it passes on, a loss such as cross-entropy holds two more tensors of that size,
# and a few numbers that last until the backward pass ends.
_LOSS_TEMPORARIES = 2
_LOSS_NUMBER_BYTES = 64

_TURN = "the start of the backward pass"
_END = "the storing of the gradients"
_IN_ORDER = ("effects",)


class Step:
    """The joint graph, in which a *kernel* is a node that stores its results, with the nodes inlined into it.

    A *stored* node is a kernel with one result, one result of a kernel with several, or a tangent.
    """

    def __init__(self, joint: GraphModule, forward_outputs: int, compiler: Eager) -> None:
        self.joint = joint
        self.forward_outputs = forward_outputs
        self._compiler = compiler
        self._forward = forward_nodes(joint, forward_outputs)
        self.inlined = compiler.inlined(joint, self._forward) | set(joint.graph.find_nodes(op="get_attr"))
        self.kernels = {
            node.name: node for node in calls(joint) if node not in self.inlined and not is_item(node)
        }
        self.tangents = list(filter(is_tangent, placeholders(joint)))
        self._positions = {node: position for position, node in enumerate(joint.graph.nodes)}

    def needs(self, nodes: Iterable[Any]) -> tuple[list[Node], list[Node]]:
        """The inlined nodes that give these nodes, and the other nodes that those read. Both are in order."""
        ordered = sorted(ancestors(nodes, self.inlined), key=self._positions.__getitem__)
        inlined = [node for node in ordered if node in self.inlined]
        return inlined, [node for node in ordered if node not in self.inlined]

    # What autograd and the caller allocate around the two passes

    @cached_property
    def loss_bytes(self) -> int:
        """Room for a loss that is computed outside the compiled graph, from outputs that are not numbers."""
        large = [tensor for node in self.tangents for tensor in tensors(node) if tensor.numel() > 1]
        return _LOSS_TEMPORARIES * sum(map(dense_bytes, large))

    @property
    def held_bytes(self) -> int:
        """What such a loss holds through the backward pass."""
        return _LOSS_NUMBER_BYTES if self.loss_bytes else 0

    @cached_property
    def storing_bytes(self) -> int:
        """Autograd copies a gradient that it already gave away, or that is not laid out like its weight."""
        weights = [node for node in placeholders(self.joint) if not is_tangent(node)]
        seen = set(self.tangents)
        lasting = 0
        passing = 0
        for weight, gradient in zip(weights, outputs(self.joint)[self.forward_outputs :], strict=False):
            if isinstance(gradient, Node):
                value = gradient.meta["val"]
                owners = self.needs([gradient])[1]
                if not seen.isdisjoint(owners):
                    lasting += dense_bytes(value)
                elif _strides(value) != _strides(weight.meta["val"]):
                    passing = max(passing, dense_bytes(value))
                seen.update(owners)
        return lasting + passing

    # The planner's graph

    @cached_property
    def costs(self) -> dict[str, int]:
        raw = {name: self._raw_cost(kernel) for name, kernel in self.kernels.items()}
        total = sum(raw.values()) or 1
        return {name: max(1, cost * STEP_COST // total) for name, cost in raw.items()}

    def _raw_cost(self, kernel: Node) -> int:
        inlined, read = self.needs(kernel.all_input_nodes)
        computed = [node for node in inlined if not getattr(node.target, "is_view", True)]
        moved = sum(dense_bytes(tensor) for node in (kernel, *computed, *read) for tensor in tensors(node))
        return matrix_flops(kernel) + _FLOPS_PER_BYTE * moved

    @cached_property
    def graph(self) -> Graph:
        """The weights and the batch are left out. The outputs and the tangents are held to the end."""
        sizes = {node.name: sum(map(dense_bytes, tensors(node))) for node in self.tangents}
        sizes[_TURN] = self.held_bytes
        held = list(sizes)
        returned = self._stored_names(outputs(self.joint)[: self.forward_outputs])
        gradients = self._stored_names(outputs(self.joint)[self.forward_outputs :])
        forward: list[Operator] = []
        backward: list[Operator] = []
        for kernel in self.kernels.values():
            each, made = self._operator(kernel)
            sizes.update(made)
            if not made.keys().isdisjoint(returned):
                each = replace(each, recompute=False)
            (forward if kernel in self._forward else backward).append(each)
        turn = Operator(_TURN, "loss", returned, held, scratch=[self.loss_bytes], effects=_IN_ORDER, cost=0)
        end = Operator(_END, "accumulate", gradients, scratch=[self.storing_bytes], effects=_IN_ORDER, cost=0)
        return Graph(
            [Value(name, TensorType((size,), "uint8")) for name, size in sizes.items()],
            [*forward, turn, *backward, end],
            inputs=[],
            outputs=list(dict.fromkeys([*returned, *held, *gradients])),
            alignment=1,
        )

    def _stored_names(self, nodes: Iterable[Any]) -> list[str]:
        return [node.name for node in self.needs(nodes)[1] if node.op != "placeholder" or is_tangent(node)]

    def _operator(self, kernel: Node) -> tuple[Operator, dict[str, int]]:
        """The kernel's operator, and the bytes of each result that is read."""
        sizes, scratch = self._compiler.footprint(kernel)
        if isinstance(kernel.meta.get("val"), list | tuple):
            made = {item.name: sizes[item.args[1]] for item in kernel.users}
        else:
            made = {kernel.name: sum(sizes)}
        unread = sum(sizes) - sum(made.values())
        each = Operator(
            kernel.name,
            str(kernel.target),
            self._stored_names(kernel.all_input_nodes),
            list(made),
            scratch=[scratch + unread],
            effects=_IN_ORDER if has_effect(kernel) else (),
            cost=self.costs[kernel.name],
            # A custom operator may be random without saying so.
            recompute=kernel.target.namespace in ("aten", "prims"),
        )
        return each, made

    def passes(self, order: Sequence[str]) -> Passes:
        """The forward and the backward pass that run the kernels in this order."""
        writer = _Writer(self)
        for name in order:
            if name == _TURN:
                writer.turn()
            elif name != _END:
                writer.run(self.kernels[name])
        return writer.finish()


def _strides(tensor: torch.Tensor) -> list[int]:
    return [stride for stride, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1]


# The mark on a node whose result the plan stores.
STORED = "memplan_stored"


class _Writer:
    """Copies nodes into a new joint graph. Each reads the newest copy of what is stored."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._graph = torch.fx.Graph()
        self._newest = {node: self._graph.node_copy(node) for node in placeholders(step.joint)}
        self._pass = IN_FORWARD
        self._returned: list[Any] = []

    def _copy(self, node: Node) -> Node:
        new = self._graph.node_copy(node, self._newest.__getitem__)
        new.meta[PASS] = self._pass
        self._newest[node] = new
        return new

    def _inline(self, nodes: Sequence[Any]) -> list[Any]:
        for node in self._step.needs(nodes)[0]:
            self._copy(node)
        return list(map_arg(nodes, self._newest.__getitem__))

    def run(self, kernel: Node) -> None:
        self._inline(kernel.all_input_nodes)
        self._copy(kernel).meta[STORED] = True
        for item in filter(is_item, kernel.users):
            self._copy(item).meta[STORED] = True

    def turn(self) -> None:
        self._returned = self._inline(outputs(self._step.joint)[: self._step.forward_outputs])
        self._pass = IN_BACKWARD

    def finish(self) -> Passes:
        joint = self._step.joint
        gradients = self._inline(outputs(joint)[self._step.forward_outputs :])
        output = self._graph.output([*self._returned, *gradients])
        output.meta = dict(joint.graph.output_node().meta)
        saved = [
            node
            for node in self._graph.nodes
            if node.op != "output" and not is_tangent(node) and node.meta.get(PASS) != IN_BACKWARD
            if node in gradients or any(user.meta.get(PASS) == IN_BACKWARD for user in node.users)
        ]
        module = GraphModule(joint, self._graph)
        return Passes(
            *_extract_fwd_bwd_modules(module, saved, [], num_fwd_outputs=self._step.forward_outputs)
        )
