"""From a solver's plan to the one that is written.

The solver treats padding and state as buffers that may lie anywhere. But padding belongs at the top of its
arena, and state must be out of reach of the methods that can share that arena.
"""

from collections.abc import Mapping, Sequence

from memplan.analysis import validate
from memplan.frontends.executorch._arenas import Arena, Arenas
from memplan.heuristics import round_up
from memplan.model import Buffer, Plan, Problem


def settled(arenas: Arenas, problem: Problem, plan: Plan) -> Plan:
    """An arena that would not become smaller keeps the file's own offsets."""
    own = arenas.dump.plan
    offsets = {name: place.offset for name, place in own.placements.items()}
    sizes = dict(own.pool_sizes)
    # State is put above its peers' arenas, so those are settled first.
    for arena in sorted(arenas.arenas, key=lambda arena: bool(arena.state)):
        buffers = [buffer for buffer in problem.buffers if buffer.pools == (arena.name,)]
        is_lifted = bool(arena.state) and not arena.pins_state
        floor = max((sizes[peer.name] for peer in arena.peers), default=0) if is_lifted else 0
        new = _restacked(
            arena, buffers, {each.name: plan.placements[each.name].offset for each in buffers}, floor
        )
        size = max((new[buffer.name] + buffer.size for buffer in buffers), default=0)
        if size < arena.size:
            offsets.update(new)
            sizes[arena.name] = size
    plan = Plan.from_offsets(problem, offsets)
    validate(problem, plan)
    return plan


def _restacked(
    arena: Arena, buffers: Sequence[Buffer], offsets: Mapping[str, int], floor: int
) -> dict[str, int]:
    """Take out what belongs on top, close the holes that this leaves, and put it back above ``floor``."""
    state = {arena.name_of(storage) for storage in arena.state} if floor else set()
    lifted = [buffer for buffer in buffers if buffer.name in state or buffer.name == arena.padding_name]
    rest = [buffer for buffer in buffers if buffer.name not in state and buffer.name != arena.padding_name]
    is_pinned = any(buffer.offset is not None for buffer in rest)
    unit = max((buffer.alignment for buffer in buffers), default=1)
    holes = [] if is_pinned else [(offsets[buffer.name], buffer.size // unit * unit) for buffer in lifted]
    new = {}
    for buffer in rest:
        offset = offsets[buffer.name]
        new[buffer.name] = offset - sum(size for start, size in holes if start < offset)
    top = max([floor, *(new[buffer.name] + buffer.size for buffer in rest)])
    for buffer in lifted:
        # A file may have less padding than XNNPACK needs, which was harmless only for the tensor then on top.
        missing = max(0, arena.least_padding - buffer.size) if buffer.name == arena.padding_name else 0
        new[buffer.name] = round_up(top, buffer.alignment) + missing
        top = new[buffer.name] + buffer.size
    return new
