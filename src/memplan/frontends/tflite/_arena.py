"""The whole arena on a 32-bit device, found by following the runtime's start-up step by step.

The tail grows down from the arena's end and is never given back. The head grows up from its start. Until the
plan is made, start-up borrows the room of the head, and may need more of it than the plan does.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from memplan.frontends.tflite._reader import Body, Contents, Node
from memplan.frontends.tflite.targets import POINTER, Build, Needs
from memplan.heuristics import round_up

ALIGNMENT = 16
# Records in the tail.
TENSOR_TAIL = 12  # TfLiteEvalTensor
_SUBGRAPH_TAIL = 8  # SubgraphAllocations
_OPTIONS_ALLOCATOR = 8
_SECOND_ARENA = 12  # What the records of two arenas take beyond that of one.
_VARIABLES = 12  # MicroResourceVariables
_VARIABLE = 20
# Records that start-up borrows.
_REQUEST = 12  # ScratchBufferRequest
_SPARE_REQUESTS = 12  # It keeps room for this many more.
_LIFETIME = 24  # AllocationInfo
_PLANNED_BUFFER = 40  # The planner's arrays, for each buffer.


class Step(NamedTuple):
    """An operator, its subgraph, and what it needs on one build."""

    body: Body
    node: Node
    needs: Needs


@dataclass(frozen=True)
class ArenaSize:
    """The smallest arena with which a model starts and runs on a 32-bit device, in bytes.

    Attributes
    ----------
    size
        The whole arena: a multiple of 16, for an arena that is aligned to 16. It is more than ``head + tail``
        where start-up needs more than running does.
    head
        Activations, and all the scratch that kernels write.
    tail
        The interpreter's records, each kernel's data, and the model's state.
    unknown
        What has needs that memplan does not know, such as a custom operator. If there is any, the figures
        are a minimum.
    split
        Whether the head and the tail are two arenas. Each figure is then the size to give that arena.
    """

    size: int
    head: int
    tail: int
    unknown: tuple[str, ...] = ()
    split: bool = field(default=False, repr=False)

    @property
    def limited(self) -> int:
        """The bytes that the keyword ``arena`` limits: the head if the arena is split, and else all of it."""
        return self.head if self.split else self.size


def largest(arenas: Iterable[ArenaSize]) -> ArenaSize:
    """An arena that is enough for each of these."""
    arenas = list(arenas)
    most = max(arenas, key=lambda arena: arena.limited)
    if not most.split:
        return most
    tail = max(arena.tail for arena in arenas)
    return replace(most, size=most.head + tail, tail=tail)


def shared_arenas(models: Sequence[Mapping[str, ArenaSize]]) -> dict[str, ArenaSize]:
    """The one arena on each build, for models that share an allocator and start in this order."""
    builds = [name for name in models[0] if all(name in arenas for arenas in models)]
    return {name: _shared_arena([arenas[name] for arenas in models]) for name in builds}


def _shared_arena(arenas: Sequence[ArenaSize]) -> ArenaSize:
    """All the tails and the largest head, or more if a start-up borrows more."""
    head = max(arena.head for arena in arenas)
    tail = peak = 0
    for arena in arenas:
        # Each tail counts the allocator's own records, which more than covers a different padding.
        borrowed = (arena.size - arena.head - arena.tail) // ALIGNMENT * ALIGNMENT
        tail += arena.tail
        peak = max(peak, tail + arena.head + borrowed)
    unknown = tuple(dict.fromkeys(name for arena in arenas for name in arena.unknown))
    return ArenaSize(round_up(max(peak, head + tail), ALIGNMENT), head, tail, unknown, arenas[0].split)


def start_up(contents: Contents, build: Build, steps: Sequence[Step], head: int, split: bool) -> ArenaSize:
    """The smallest arena around a head of this size. ``steps`` are in the order in which they run."""
    bodies = contents.bodies
    tensors = contents.tensors
    variables = dict(_variables(steps))
    tail = _Tail()

    tail.take(build.allocator + (_SECOND_ARENA if split else 0), 4)
    if handles := {(node.container, node.variable) for _, node, _ in steps if node.variable is not None}:
        tail.take(_VARIABLES)
        tail.take(_VARIABLE * len(handles))
    tail.take(_OPTIONS_ALLOCATOR + _SUBGRAPH_TAIL * len(bodies), 4)
    tail.take(TENSOR_TAIL * len(tensors) + build.node_struct * len(steps), 4)
    for size in (needs.options for _, _, needs in steps if needs.options):
        # Just the structs of options with no wide field have other sizes than multiples of 4.
        tail.take(size, 1 if size % 4 else 4)
    for size in (size for _, _, needs in steps for size in needs.initialised):
        tail.take(size)

    requests = 0
    for number, (_, _, needs) in enumerate(steps):
        for size in (*needs.prepared, *variables.get(number, ())):
            tail.take(size)
        tail.leave(_REQUEST * (requests + _SPARE_REQUESTS) + needs.borrowed)
        requests += len(needs.scratch)

    tail.take(POINTER * requests, 4 if requests else 1)
    for size in (tensor.size for tensor in tensors if tensor.is_variable):
        tail.take(size)
    lifetimes = (
        _REQUEST * (requests + _SPARE_REQUESTS) + 4 * len(bodies) + _LIFETIME * (len(tensors) + requests)
    )
    planned = requests + sum(len(body.in_head) for body in bodies)
    tail.leave(round_up(lifetimes, ALIGNMENT) + round_up(_PLANNED_BUFFER * planned, ALIGNMENT))

    for side in bodies[0].inputs, bodies[0].outputs:
        tail.take(POINTER * len(side))
        tail.take(sum(build.tensor_record(bodies[0].tensors[number]) for number in side), 4)
    tail.leave(head)
    if not split:
        return ArenaSize(round_up(tail.peak, ALIGNMENT), head, tail.size)
    head_arena = round_up(tail.most_room, ALIGNMENT)
    tail_arena = round_up(tail.size, ALIGNMENT)
    return ArenaSize(head_arena + tail_arena, head_arena, tail_arena, split=True)


class _Tail:
    """``peak`` is the most of the arena that has been in use at once, and ``most_room`` the most below it."""

    def __init__(self) -> None:
        self.size = self.peak = self.most_room = 0

    def take(self, size: int, alignment: int = ALIGNMENT) -> None:
        self.size = round_up(self.size + size, alignment)

    def leave(self, room: int) -> None:
        self.peak = max(self.peak, self.size + room)
        self.most_room = max(self.most_room, room)


def _variables(steps: Sequence[Step]) -> Iterator[tuple[int, list[int]]]:
    """Each resource variable gets its bytes at the step that first assigns it."""
    handles = {}
    seen = set()
    for number, (body, node, _) in enumerate(steps):
        if node.variable is not None and node.outputs:
            handles[id(body), node.outputs[0]] = node.container, node.variable
        elif node.kind == "ASSIGN_VARIABLE" and len(node.inputs) == 2:
            variable = handles.get((id(body), node.inputs[0]))
            if variable is not None and variable not in seen:
                seen.add(variable)
                yield number, [body.tensors[node.inputs[1]].size]
