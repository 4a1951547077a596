"""When the bytes of each tensor in a method are live, and which tensors must keep their distance."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from memplan.frontends.executorch._owners import Storage, storages_of
from memplan.frontends.executorch._program import Method
from memplan.frontends.executorch._steps import Branches, Step, control_flow, pointers_of, steps_of

# Cadence's passes give this ending to a slice or a concatenation whose result they lay over its arguments.
_NO_COPY = "_nop"


@dataclass(frozen=True)
class Lifetimes:
    """``overwritten`` has the pairs that overlap while both are live, for no reason that the file shows."""

    method: Method
    steps: Sequence[Step]
    storages: Sequence[Storage]
    overwritten: Sequence[tuple[Storage, Storage]]


def lifetimes_of(method: Method) -> Lifetimes:
    steps = steps_of(method)
    branches, loops = control_flow(method)
    storage_of = storages_of(method, steps)
    storages = list(dict.fromkeys(storage_of.values()))
    touched = _touched(steps, storage_of)
    uses = defaultdict(list)
    for number, each in enumerate(touched):
        for storage in each:
            uses[storage].append(number)

    end = len(steps)
    for storage in storages:
        if storage.made is not None:
            _set_lifetime(storage, storage.made, uses[storage], steps, loops)
            storage.absent = list(_absences(storage, uses[storage], branches))
        elif storage.is_state or storage in uses:
            storage.is_state = True
            storage.maker = "state"
        else:
            # The runtime still requires it to lie inside the arena, so it gets a step to itself.
            storage.start = end
            storage.end = end = end + 1
    for storage in storages:
        if storage.is_state:
            storage.end = end

    _tie(pair for storage in storages if not storage.is_state for pair in _in_place(storage, touched))
    # ExecuTorch's planner does not follow values out of branches and loops. What it overlaps must stay so.
    overwritten = list(_overlaps(storages)) if branches or loops else []
    _tie(overwritten)
    return Lifetimes(method, steps, storages, overwritten)


def _touched(steps: Sequence[Step], storage_of: dict[int, Storage]) -> list[set[Storage]]:
    """The storages that each step may touch. After a branch, a value may point to that of either side."""
    pointers = pointers_of(steps)
    reached = defaultdict(set, {value: {each} for value, each in storage_of.items() if value not in pointers})
    touched = []
    for step in steps:
        touched.append({storage for value in step.touched for storage in reached[value]})
        if step.pointer:
            reached[step.pointer.target] |= reached[step.pointer.source]
    return touched


def _set_lifetime(
    storage: Storage, made: int, uses: Sequence[int], steps: Sequence[Step], loops: Sequence[range]
) -> None:
    storage.start = made
    storage.end = uses[-1] + 1
    if steps[made].appends:
        storage.start = next((loop.start - 1 for loop in loops if made in loop), made)
    for loop in loops:
        # What is made before a loop and used in it is needed again in the next turn.
        if storage.start < loop.start < storage.end:
            storage.end = max(storage.end, loop.stop)


def _absences(storage: Storage, uses: Sequence[int], branches: Sequence[Branches]) -> Iterator[range]:
    for first, second in branches:
        if storage.start in first and storage.end > second.start and not any(use in second for use in uses):
            yield second


def _in_place(result: Storage, touched: Sequence[set[Storage]]) -> Iterator[tuple[Storage, Storage]]:
    """The arguments that a result was laid over on purpose: it replaces them, or is a part of them."""
    arguments = touched[result.start] if 0 < result.start < len(touched) else ()
    for argument in sorted(arguments, key=lambda storage: storage.values[0]):
        if argument.place.overlaps(result.place) and (argument.is_state or argument.start < result.start):
            is_given_up = argument.is_state or argument.end == result.start + 1
            is_inside = argument.place.contains(result.place)
            is_slice = is_inside and argument.place != result.place
            if (is_inside and is_given_up) or is_slice or _NO_COPY in result.maker:
                yield argument, result


def _overlaps(storages: Sequence[Storage]) -> Iterator[tuple[Storage, Storage]]:
    live: list[Storage] = []
    for storage in sorted(storages, key=lambda storage: storage.start):
        live = [other for other in live if other.end > storage.start]
        for other in live:
            is_tied = other.group is storage.group
            if not is_tied and other.place.overlaps(storage.place) and other.is_live_with(storage):
                yield other, storage
        live.append(storage)


def _tie(pairs: Iterable[tuple[Storage, Storage]]) -> None:
    for one, other in pairs:
        if one.group is not other.group:
            one.group.extend(other.group)
            for storage in other.group:
                storage.group = one.group
