"""The arenas of a program as one problem, with a pool for each method and memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, permutations

from memplan.formats import Dump
from memplan.frontends.executorch._lifetimes import Lifetimes, lifetimes_of
from memplan.frontends.executorch._owners import Place, Storage
from memplan.frontends.executorch._program import XNNPACK, DelegateCall, Program
from memplan.heuristics import round_up
from memplan.model import Alias, Buffer, Kind, Plan, Pool, Problem, counted, listed

PADDING = "/padding"

# XNNPACK's kernels read past the end of a tensor, so ExecuTorch leaves this much at the top of their arenas.
_XNNPACK_PADDING = 64
_USUAL_ALIGNMENT = 16
_MOST_ALIGNMENT = 4096


@dataclass(eq=False)
class Arena:
    """One memory of one method.

    An application may give several methods the same memory. ``peers`` has the arenas for which that works
    in the file as it is: neither of the two puts a temporary tensor where the other keeps state.
    """

    lifetimes: Lifetimes
    memory: int
    size: int
    storages: Sequence[Storage]
    peers: list["Arena"] = field(default_factory=list, repr=False)

    @property
    def method(self) -> str:
        return self.lifetimes.method.name

    @property
    def name(self) -> str:
        return f"{self.method}/mem_id_{self.memory}"

    @property
    def padding_name(self) -> str:
        return self.name + PADDING

    def value_name(self, value: int) -> str:
        return f"{self.method}/value_{value}"

    def name_of(self, storage: Storage) -> str:
        return self.value_name(storage.values[0])

    @cached_property
    def state(self) -> list[Storage]:
        return [storage for storage in self.storages if storage.is_state]

    @cached_property
    def least_padding(self) -> int:
        method = self.lifetimes.method
        calls = (
            call for call in method.instructions if isinstance(call, DelegateCall) and call.name == XNNPACK
        )
        arguments = {value for call in calls for value in call.arguments}
        is_used = any(arguments.intersection(storage.values) for storage in self.storages)
        return _XNNPACK_PADDING if is_used else 0

    @cached_property
    def pins_state(self) -> bool:
        """Whether its state stays where it is. If not, the state only has to stay above its peers' arenas."""
        if not (self.state and self.peers):
            return False
        lowest = min(storage.place.start for storage in self.state)
        is_tied = any(len(storage.group) > 1 for storage in self.state)
        return is_tied or any(peer.state or peer.size > lowest for peer in self.peers)

    def spares(self, other: "Arena") -> bool:
        temporary = (storage.place for storage in self.storages if not storage.holds_state)
        return not any(place.overlaps(state.place) for place in temporary for state in other.state)

    @cached_property
    def reserved(self) -> list[Place]:
        """The bytes of this arena in which only its peers keep state."""
        own = [storage.place for storage in self.storages if storage.holds_state]
        theirs = [storage.place for peer in self.peers for storage in peer.state]
        edges = {min(edge, self.size) for place in own + theirs for edge in (place.start, place.end)}
        pieces = (Place(self.memory, start, end) for start, end in pairwise(sorted(edges)))
        return [
            piece
            for piece in pieces
            if any(map(piece.overlaps, theirs)) and not any(map(piece.overlaps, own))
        ]


class Arenas:
    """``dump`` has the problem with the file's own plan, which has been validated."""

    def __init__(self, program: Program, name: str) -> None:
        self.program = program
        self.lifetimes = [lifetimes_of(method) for method in program.methods]
        self.arenas = [
            Arena(
                lifetimes, memory, size, [each for each in lifetimes.storages if each.place.memory == memory]
            )
            for lifetimes in self.lifetimes
            for memory, size in enumerate(lifetimes.method.arenas)
            if memory and size
        ]
        pools = [Pool(arena.name) for arena in self.arenas]
        Problem([], pools)  # Too many arenas are refused before each pair is looked at.
        for one, other in permutations(self.arenas, 2):
            if one.memory == other.memory and one.spares(other) and other.spares(one):
                one.peers.append(other)
        self.alignment = _alignment(self.arenas)
        placed = [each for arena in self.arenas for each in _buffers(arena, self.alignment)]
        problem = Problem([buffer for buffer, _ in placed], pools, name=name)
        plan = Plan.from_offsets(problem, [offset for _, offset in placed])
        sizes = dict(plan.pool_sizes)
        self.dump = Dump("ExecuTorch", problem, plan, sizes, dict(self._sources()), tuple(self._notes()))

    def _sources(self) -> Iterator[tuple[str, str]]:
        for arena in self.arenas:
            for storage in arena.storages:
                tensor = arena.lifetimes.method.tensors[storage.values[0]]
                words = [storage.maker, tensor.name, f"{tensor.type.name}{list(tensor.shape)}"]
                yield arena.name_of(storage), " ".join(filter(None, words))

    def _notes(self) -> Iterator[str]:
        if pinned := [arena.name for arena in self.arenas if arena.pins_state]:
            yield f"The state in {listed(pinned, 3)} keeps its offsets, as other methods may share it."
        for lifetimes in self.lifetimes:
            if lifetimes.overwritten:
                old, new = (storage.values[0] for storage in lifetimes.overwritten[0])
                yield (
                    f"In method {lifetimes.method.name!r} the file lets the values {old} and {new} overlap "
                    "while both may be needed, so its results may be wrong. "
                    f"{counted(len(lifetimes.overwritten), 'such overlap')} will be kept."
                )


def _alignment(arenas: Sequence[Arena]) -> int:
    """Infer the alignment, which is not in the file. It is 16, unless the offsets show another."""
    places = [storage.place for arena in arenas for storage in arena.storages]
    if not places:
        return _USUAL_ALIGNMENT
    most = math.gcd(_MOST_ALIGNMENT, *(place.start for place in places))
    # Up to here a wider alignment costs nothing, so it is kept in case it was meant.
    alignment = math.gcd(most, *(round_up(place.end - place.start, _USUAL_ALIGNMENT) for place in places))
    while most > alignment and not any(_shows_alignment(arena, most) for arena in arenas):
        most //= 2
    return most


def _shows_alignment(arena: Arena, alignment: int) -> bool:
    """Whether a tensor or the arena's end follows a gap that no smaller alignment would have left."""
    ends = [storage.place.end for storage in arena.storages]
    edges = {storage.place.start for storage in arena.storages} | {arena.size - arena.least_padding}
    explained = {round_up(end, alignment // 2) for end in ends}
    return any(
        round_up(end, alignment) in edges and round_up(end, alignment) not in explained for end in ends
    )


def _buffers(arena: Arena, alignment: int) -> Iterator[tuple[Buffer, int]]:
    """Each buffer of an arena, with its offset in the file."""
    pools = (arena.name,)
    top = 0
    for storage in arena.storages:
        start = storage.place.start
        following = [arena.size, *(place.start for place in arena.reserved if place.start > start)]
        end = min(round_up(storage.place.end, alignment), *following)
        top = max(top, end)
        element = arena.lifetimes.method.tensors[storage.values[0]].type.size
        buffer = Buffer(
            arena.name_of(storage),
            end - start,
            # After its branch, whether it is live depends on the path taken, so its conflicts are listed.
            (storage.start, min([storage.end, *(side.start for side in storage.absent)])),
            alignment=max(alignment, math.gcd(start, element)),
            conflicts=_listed_conflicts(arena, storage),
            pools=pools,
            offset=start if storage.is_state and arena.pins_state else None,
            kind=_kind(arena, storage),
            alias=_alias(arena, storage),
        )
        yield buffer, start
    for _, start, end in arena.reserved:
        name = f"{arena.name}/reserved_at_{start}"
        top = max(top, end)
        yield Buffer(name, end - start, pools=pools, offset=start, kind=Kind.STATE), start
    if arena.size > top or arena.least_padding:
        yield Buffer(arena.padding_name, arena.size - top, pools=pools, kind=Kind.STATE), top


def _listed_conflicts(arena: Arena, storage: Storage) -> list[str]:
    others = arena.storages if storage.absent else ()
    return [
        arena.name_of(other)
        for other in others
        if other.group is not storage.group and other.is_live_with(storage)
    ]


def _kind(arena: Arena, storage: Storage) -> Kind:
    if storage.is_state:
        return Kind.STATE
    if storage.values[0] in arena.lifetimes.method.inputs:
        return Kind.INPUT
    return Kind.OUTPUT if storage.end == len(arena.lifetimes.steps) else Kind.INTERMEDIATE


def _alias(arena: Arena, storage: Storage) -> Alias | None:
    """A group is a chain of aliases, as a buffer may only overlap those that it descends from."""
    position = storage.group.index(storage)
    if not position:
        return None
    previous = storage.group[position - 1]
    return Alias(arena.name_of(previous), storage.place.start - previous.place.start)
