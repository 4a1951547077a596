"""Which tensors of a method have bytes of their own, which are views, and which are state.

The file says none of this. It follows from how ExecuTorch writes a program: values are numbered in the order
of the graph, state comes first, and a view is a value with its base's offset and size that nothing writes.
Where two readings are possible, the one that keeps more bytes alive is taken.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.frontends.executorch._program import BYTE, DelegateCall, Method
from memplan.frontends.executorch._steps import Step, pointers_of
from memplan.model import InputError


class Place(NamedTuple):
    """The bytes ``[start, end)`` of one memory."""

    memory: int
    start: int
    end: int

    def overlaps(self, other: "Place") -> bool:
        return self.memory == other.memory and self.start < other.end and other.start < self.end

    def contains(self, other: "Place") -> bool:
        return self.memory == other.memory and self.start <= other.start and other.end <= self.end


@dataclass(eq=False)
class Storage:
    """The bytes of one tensor and its views, live during the steps ``[start, end)``.

    Attributes
    ----------
    values
        The tensor, and then its views.
    maker
        The operator that first writes it, or what else it is.
    made
        The step that first writes it. One that is neither made nor state is unused.
    absent
        The second sides of the branches in whose first sides it is made. It does not exist if they run.
    group
        The storages that overlap it while it is live, with itself. They can only move together.
    """

    values: list[int]
    place: Place
    maker: str
    made: int | None = None
    is_state: bool = False
    start: int = 0
    end: int = 0
    absent: list[range] = field(default_factory=list)
    group: list["Storage"] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.group = [self]

    @property
    def holds_state(self) -> bool:
        return any(member.is_state for member in self.group)

    def is_live_with(self, other: "Storage") -> bool:
        if any(other.start in side for side in self.absent) or any(
            self.start in side for side in other.absent
        ):
            return False
        return self.start < other.end and other.start < self.end


def places_of(method: Method) -> dict[int, Place]:
    """The planned bytes of each value that has any, in the order of the values."""
    return {
        value: Place(allocation.memory, allocation.offset, allocation.offset + tensor.size)
        for value, tensor in method.tensors.items()
        if (allocation := tensor.allocation) and tensor.size
    }


def storages_of(method: Method, steps: Sequence[Step]) -> dict[int, Storage]:
    """The storage of each value that takes planned bytes, as yet without its lifetime."""
    clues = _Clues(method, steps)
    storage_of: dict[int, Storage] = {}
    latest: dict[Place, int] = {}
    made: set[int] = set()
    for value, place in clues.places.items():
        base = latest.get(place)
        latest[place] = value
        is_result = value in clues.results
        if not is_result and base is not None and clues.may_be_view(value, base, made):
            storage_of[value] = storage_of[base]
            storage_of[value].values.append(value)
        elif not is_result and clues.may_be_state(value):
            storage_of[value] = Storage([value], place, "state", is_state=True)
        elif (step := clues.first_step.get(value)) is not None:
            storage_of[value] = Storage([value], place, steps[step].name, made=step)
            made.add(value)
        else:
            storage_of[value] = Storage([value], place, "unused")
    return storage_of


class _Clues:
    """What the numbers, places and first uses of a method's values show."""

    def __init__(self, method: Method, steps: Sequence[Step]) -> None:
        self._tensors = method.tensors
        self._steps = steps
        self._last_input = max(method.inputs, default=-1)
        self.places = places_of(method)
        calls = (call for call in method.instructions if isinstance(call, DelegateCall))
        self._delegate_scratch = [value for call in calls for value in call.scratch if value in self.places]
        self.first_step: dict[int, int] = {}
        self.results = set(method.inputs)
        self.possible_results: set[int] = set()
        for number, step in enumerate(steps):
            new = {value for value in step.touched if value not in self.first_step}
            self.first_step.update(dict.fromkeys(new, number))
            self.results.update(
                value for value in new.intersection(step.results) if not self._is_state(value)
            )
            self.possible_results.update(new.intersection(step.possible_results))
        pointers = pointers_of(steps)
        if written := pointers & self.results & self.places.keys():
            raise InputError(
                f"method {method.name!r}: value {min(written)} holds a result and also points to another "
                "tensor, which memplan cannot follow"
            )
        for value in pointers:
            self.first_step.pop(value, None)
        self._first_result = min((self.results - set(method.inputs)) | pointers, default=math.inf)

    def may_be_view(self, value: int, base: int, made: Container[int]) -> bool:
        """A view has its base's type, and no other tensor was made in those bytes between the two."""
        if value not in self.first_step or not self._may_be_new(value):
            return True
        if self._tensors[value].type != self._tensors[base].type:
            return False
        steps = range(self.first_step.get(base, len(self._steps)) + 1, self.first_step[value] + 1)
        between = [other for other in range(base + 1, value) if other in made]
        between += [other for other in self._delegate_scratch if self.first_step[other] in steps]
        place = self.places[value]
        return all(
            not place.overlaps(self.places[other]) or self._lies_in_an_argument(other) for other in between
        )

    def may_be_state(self, value: int) -> bool:
        """State is numbered before every result, and its bytes are never given to one."""
        is_read_first = value in self.first_step and not self._may_be_new(value)
        if is_read_first or self._is_state(value):
            return True
        return value < self._first_result and not self._is_reused(value)

    def _is_state(self, value: int) -> bool:
        """Only weights, state and inputs are numbered before an input."""
        return value < self._last_input or (value in self._tensors and self._tensors[value].persistent)

    def _may_be_new(self, value: int) -> bool:
        """Whether it may be a result, or scratch: Cortex-M kernels take a row of bytes as an argument."""
        tensor = self._tensors[value]
        return value in self.possible_results or (tensor.type == BYTE and len(tensor.shape) == 1)

    def _is_reused(self, value: int) -> bool:
        place = self.places[value]
        return any(
            other in self.results or (other in self.possible_results and theirs != place)
            for other, theirs in self.places.items()
            if place.overlaps(theirs) and not self._lies_in_an_argument(other)
        )

    def _lies_in_an_argument(self, value: int) -> bool:
        """Such a result may be a slice, which leaves the tensor that it is cut from as it was."""
        touched = self._steps[self.first_step[value]].touched if value in self.first_step else ()
        others = (self.places[other] for other in touched if other != value and other in self.places)
        return any(map(self.places[value].overlaps, others))
