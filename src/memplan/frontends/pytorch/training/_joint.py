"""AOTAutograd's joint graph of the forward and the backward pass, made safe to repeat parts of."""

import operator
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import torch
from torch._functorch.compile_utils import fx_graph_cse
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from memplan.frontends.pytorch._aliasing import named_arguments, written_inputs
from memplan.frontends.pytorch._tensors import has_tag, results, schema_of, tensors
from memplan.model import InputError

aten = torch.ops.aten

# PyTorch's own marks for the pass that a node belongs to.
PASS = "partitioner_tag"
IN_FORWARD = "must_be_in_forward"
IN_BACKWARD = "must_be_in_backward"
_FROM_BACKWARD = "is_backward"


class Passes(NamedTuple):
    forward: GraphModule
    backward: GraphModule


def copied(module: GraphModule) -> GraphModule:
    """A module with its own graph, and the same constants."""
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {})).meta = dict(module.graph.output_node().meta)
    return GraphModule(module, graph)


def calls(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if node.op == "call_function"]


def placeholders(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def outputs(module: GraphModule) -> list[Any]:
    return list(module.graph.output_node().args[0])


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def is_tangent(node: Node) -> bool:
    """Whether the node is the gradient of an output, which the backward pass is called with."""
    return bool(node.op == "placeholder" and "tangents" in node.target)


def is_random(node: Node) -> bool:
    if not has_tag(node, "nondeterministic_seeded"):
        return False
    # Attention has the tag even where it has no dropout.
    is_attention = any(formal.name == "dropout_p" for formal in schema_of(node).arguments)
    return not is_attention or bool(named_arguments(node).get("dropout_p"))


def has_effect(node: Node) -> bool:
    """Whether the node must run exactly once, and keep its place among others like it."""
    return is_random(node) or bool(written_inputs(node)) or node.meta.get(PASS) in (IN_FORWARD, IN_BACKWARD)


def mutated_inputs(module: GraphModule) -> list[Node]:
    return list(dict.fromkeys(source for node in calls(module) for source in written_inputs(node)))


def ancestors(nodes: Iterable[Any], through: Container[Node]) -> set[Node]:
    """These nodes, and all that they are computed from. Only the inputs of ``through`` are followed."""
    found = set()
    wanted = [node for node in nodes if isinstance(node, Node)]
    while wanted:
        if (node := wanted.pop()) not in found:
            found.add(node)
            wanted += node.all_input_nodes if node in through else ()
    return found


def forward_nodes(joint: GraphModule, forward_outputs: int) -> set[Node]:
    """The nodes that must run in the forward pass."""
    backward = set(filter(is_tangent, placeholders(joint)))
    for node in calls(joint):
        if not backward.isdisjoint(node.all_input_nodes):
            backward.add(node)
    effects = [
        node
        for node in calls(joint)
        if has_effect(node)
        and node not in backward
        and node.meta.get(PASS) not in (IN_BACKWARD, _FROM_BACKWARD)
    ]
    return ancestors([*outputs(joint)[:forward_outputs], *effects], set(calls(joint)))


def check_supported(module: GraphModule) -> None:
    """Raise unless the memory that each node takes can be known before the step runs."""
    for node in module.graph.nodes:
        if cause := _unsupported(node):
            raise InputError(f"`max_peak` cannot be kept, because {node.name} ({node.target}) {cause}")


def _unsupported(node: Node) -> str | None:
    if any(has_free_symbols(tensor) for tensor in tensors(node)) or any(
        isinstance(result, torch.SymInt | torch.SymFloat | torch.SymBool) for result in results(node)
    ):
        return "gives a size or a number that is known only when the step runs"
    for tensor in tensors(node):
        if tensor.layout != torch.strided:
            return "gives a sparse tensor"
        if tensor.device.type not in ("cpu", "cuda"):
            return f"is on the device {tensor.device.type}, whose allocations cannot be profiled"
    if node.op != "call_function" or is_item(node):
        return None
    if schema_of(node) is None:
        return "is not a plain operator, so its memory is unknown"
    if "c10d" in node.target.namespace:
        return "communicates with other processes, whose plans may run it in another order"
    if written_inputs(node) and node.target is not aten.copy_.default:
        return "changes a tensor in place, and is not a plain update of an input"
    return None


def prepared(original: GraphModule) -> GraphModule:
    """A copy in which every node without an effect gives the same result whenever it runs."""
    joint = copied(original)
    joint.graph.eliminate_dead_code()
    joint.graph = fx_graph_cse(joint.graph)
    for node in calls(joint):
        _merge_equal_items(node)
    for node in joint.graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        _split_dropout(node)
    for node in mutated_inputs(joint):
        _read_from_snapshot(node)
    return joint


def _merge_equal_items(node: Node) -> None:
    """Leave one node for each result of an operator that has several."""
    first: dict[int, Node] = {}
    for item in list(filter(is_item, node.users)):
        if first.setdefault(item.args[1], item) is not item:
            item.replace_all_uses_with(first[item.args[1]])
            node.graph.erase_node(item)


def _split_dropout(node: Node) -> None:
    """Take only the mask from dropout, and apply it in a node of its own, which can be repeated."""
    source, probability, training = node.args
    items = {item.args[1]: item for item in node.users}
    if training is False or len(items) < 2:
        return
    dropped = items[0]
    mask = items[1]
    node.append(mask)
    scale = 0.0 if probability == 1 else 1 / (1 - probability)
    with node.graph.inserting_after(mask):
        # The derivative of dropout is the same product of a tensor, a mask and a scale.
        product = node.graph.create_node(
            "call_function", aten.native_dropout_backward.default, (source, mask, scale), name="apply_dropout"
        )
    product.meta = dict(dropped.meta)
    dropped.replace_all_uses_with(product)
    node.graph.erase_node(dropped)


def _read_from_snapshot(mutated: Node) -> None:
    """Have the readers of an input such as a running mean read a copy, which the update does not change."""
    readers = [user for user in mutated.users if user.op != "output" and mutated not in written_inputs(user)]
    if not readers:
        return
    value = mutated.meta["val"]
    if mutated.op != "placeholder" or not is_non_overlapping_and_dense_or_false(value):
        raise InputError(f"`max_peak` cannot be kept, because the step updates part of a tensor ({mutated})")
    graph = mutated.graph
    with graph.inserting_before(min(readers)):
        snapshot = graph.call_function(aten.clone.default, (mutated,))
    with value.fake_mode:
        snapshot.meta = {"val": value.clone(), PASS: IN_FORWARD}
    for reader in readers:
        reader.replace_input_with(mutated, snapshot)
