"""The order that every schedule of a scope must keep. Sets of steps are bit masks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from memplan.graph._scopes import Scope


def predecessors(scope: Scope) -> list[int]:
    """For each step, earlier steps that it must wait for: by data, mutation, effect or barrier."""
    last_writer: dict[Hashable, int] = {}
    readers: dict[Hashable, int] = defaultdict(int)
    last_barrier = 0
    masks = []
    for index, step in enumerate(scope.steps):
        bit = 1 << index
        mask = last_barrier | sum(1 << earlier for earlier in step.needs)
        written: set[Hashable] = {*step.changes, *step.effects}
        for resource in written.union(step.uses):
            mask |= last_writer.get(resource, 0)
            if resource in written:
                mask |= readers.pop(resource, 0)
                last_writer[resource] = bit
            else:
                readers[resource] |= bit
        if step.barrier:
            mask, last_barrier = mask | (bit - max(last_barrier, 1)), bit
        masks.append(mask)
    return masks


def ancestors(direct: list[int]) -> list[int]:
    """The transitive closure of :func:`predecessors`."""
    closed: list[int] = []
    for mask in direct:
        reached = mask
        for earlier in members(mask):
            reached |= closed[earlier]
        closed.append(reached)
    return closed


def members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
