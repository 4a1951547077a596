"""What every reader of a dump returns, and the parts that they build it from."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from memplan.analysis import validate
from memplan.formats._files import as_text
from memplan.model import (
    MAX_POOLS,
    InputError,
    InvalidPlanError,
    Plan,
    Pool,
    Problem,
    plan_from_columns,
    problem_from_fields,
)

# A log may begin with warnings, so this much of a file is searched for what marks its format.
_HEAD_BYTES = 2**20


@dataclass(frozen=True)
class Dump:
    """The buffers that another tool planned, with its own plan. That plan has passed the validator.

    Attributes
    ----------
    tool
        The tool's name, such as ``"XLA"``.
    problem
        It has a pool for each *heap*: a memory that the tool plans apart from the others.
    plan
        The tool's own offsets.
    sizes
        The bytes that the tool itself takes for each heap.
    sources
        For a buffer's name, the instruction or the line of code that made the buffer.
    notes
        Sentences on what was left out or assumed.
    """

    tool: str
    problem: Problem
    plan: Plan
    sizes: Mapping[str, int]
    sources: Mapping[str, str] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            validate(self.problem, self.plan)
        except InvalidPlanError as error:
            raise InputError(
                f"{self.tool}'s own plan is not valid for the buffers as memplan reads them, so the file is "
                f"damaged or of a kind that memplan does not know: {error}"
            ) from None

    @property
    def objective(self) -> int:
        """The tool's own bytes, over all heaps."""
        return sum(self.sizes.values())

    @property
    def title(self) -> str:
        """What to call the plan in a picture, whose height may not be the size that the tool takes."""
        shown = sum(self.plan.pool_sizes.values())
        return self.tool if shown == self.objective else f"{self.tool}'s addresses"


@dataclass(frozen=True)
class DumpFile:
    """A file whose format is not yet known."""

    path: Path
    data: bytes

    @cached_property
    def head(self) -> str:
        """The beginning as text, even of a file that is not text."""
        return self.data[:_HEAD_BYTES].decode(json.detect_encoding(self.data), errors="replace")

    def lines(self) -> list[str]:
        with as_text(self.data) as text:
            return [line.rstrip() for line in text]


class Placed(NamedTuple):
    """A buffer that is live during the steps ``[start, end)``, and the offset that the tool gave it."""

    name: str
    size: int
    start: int
    end: int
    offset: int
    source: str
    alias: str | None = None


class PlannedHeap(NamedTuple):
    name: str
    size: int
    alignment: int
    buffers: Sequence[Placed]


def dump_of(tool: str, path: Path, heaps: Sequence[PlannedHeap], notes: Iterable[str] = ()) -> Dump:
    check_heap_count(len(heaps))
    buffers = [buffer for heap in heaps for buffer in heap.buffers]
    counts = [len(heap.buffers) for heap in heaps]
    fields = {key: [getattr(buffer, key) for buffer in buffers] for key in Placed._fields}
    offsets = np.array(fields.pop("offset"), np.int64)
    sources = dict(zip(fields["name"], fields.pop("source"), strict=True))
    fields["alignment"] = [heap.alignment for heap in heaps for _ in heap.buffers]
    if len(heaps) > 1:
        fields["pools"] = [(heap.name,) for heap in heaps for _ in heap.buffers]
    problem = problem_from_fields(fields, [Pool(heap.name) for heap in heaps], path.stem)
    plan = plan_from_columns(problem, np.repeat(np.arange(len(heaps)), counts), offsets)
    sizes = {pool.name: 0 for pool in problem.pools} | {heap.name: heap.size for heap in heaps}
    return Dump(tool, problem, plan, sizes, sources, tuple(notes))


def check_heap_count(count: int) -> None:
    if count > MAX_POOLS:
        raise InputError(f"it has {count:,} heaps; the limit is {MAX_POOLS:,}")


def common_alignment(offsets: Iterable[int], most: int) -> int:
    """The largest power of two that divides every offset and ``most``, which is one itself."""
    return math.gcd(most, *offsets)
