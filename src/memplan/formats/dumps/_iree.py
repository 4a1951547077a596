"""IREE's log of a function before and after ``iree-stream-layout-slices``. Each pack of slices is a heap."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from memplan.formats.dumps._dump import Dump, DumpFile, Placed, PlannedHeap, common_alignment, dump_of
from memplan.heuristics import PLANNERS, round_up
from memplan.model import Buffer, InputError, Problem, distinct

DESCRIPTION = "IREE's log of the pass iree-stream-layout-slices"

_DEFAULT_ALIGNMENT = 64
_ALIGNMENTS = [_DEFAULT_ALIGNMENT << shift for shift in range(7)]
_UNKNOWN_WRITER = "slice"
_FLAGS = (
    "--mlir-disable-threading --mlir-print-ir-before=iree-stream-layout-slices "
    "--mlir-print-ir-after=iree-stream-layout-slices"
)

_HEADER = re.compile(r"// -----// IR Dump (Before|After) ")
_FUNCTION = re.compile(r'\w+\.func (?:\w+ )?@"?([^"(]+)|\w+\.(initializer)')
_VALUE = re.compile(r"%[\w.$#-]+")
_RESULTS = re.compile(r"\s*(%[^=(]*) = ")
_CONSTANT = re.compile(r"\s*%\S+ = arith\.constant (\d{1,17}) : index")
_PACK = re.compile(r"\s*(%[^:\s]+)(?::(\d{1,9}))? = stream\.resource\.pack\b")
_SLICE = re.compile(r"\s*\[(\d{1,18}), (\d{1,18})\] = (%[\w.$#-]+)")
_COMMAND = re.compile(r"\s*stream\.cmd\.(?:dispatch \{?(?:@\S+::)?@([\w$.]+)|(\w+))")


@dataclass
class _Slice:
    """It is live from ``first`` to ``last``, both included. A size that is no constant is None."""

    first: int
    last: int
    size: int | None
    offset: int | None = None
    writer: str = _UNKNOWN_WRITER


@dataclass
class _Pack:
    function: str
    results: int
    slices: list[_Slice] = field(default_factory=list)
    size: int | None = None


# What a value stands for: a constant, a slice's offset, a pack's size, or something else.
_Meaning = int | _Slice | _Pack | None
# For each line with its values blanked out, what they stand for wherever that line occurs.
_Uses = dict[str, list[list[_Meaning]]]


def recognises(file: DumpFile) -> bool:
    return bool(_HEADER.search(file.head))


def read(file: DumpFile) -> Dump:
    packs = []
    for function, before, after in _functions(file.lines()):
        # Constants are evaluated in a module of their own, which runs only while compiling.
        if not function.startswith("jit_eval"):
            packs += _packs(function, before, after)
    names = distinct(pack.function for pack in packs)
    numbers = count()
    heaps = [_heap(name, pack, numbers) for name, pack in zip(names, packs, strict=True)]
    notes = [] if packs else ["this program needs no transient memory"]
    if dynamic := sum(each.size is None for pack in packs for each in pack.slices):
        notes.append(f"slices whose size is known only at run time are not counted: {dynamic:,} of them")
    return dump_of("IREE", file.path, heaps, notes)


def _functions(lines: list[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """The name of each function that the pass ran on, and its lines before and after."""
    headers = [number for number, line in enumerate(lines) if _HEADER.search(line)]
    waiting: dict[str, deque[list[str]]] = defaultdict(deque)
    for start, end in zip(headers, [*headers[1:], len(lines)], strict=True):
        if "iree-stream-layout-slices" not in lines[start]:
            continue
        body = lines[start + 1 : end]
        function = next(filter(None, map(_FUNCTION.match, body)), None)
        if not function or not any(line.startswith("}") for line in body):
            raise InputError(
                f"line {start + 1} is not followed by a whole function: the log is cut short, "
                "or was made with --mlir-print-ir-module-scope or --mlir-print-op-generic"
            )
        name = function[1] or function[2]
        if "IR Dump Before" in lines[start]:
            waiting[name].append(body)
        elif waiting[name]:
            yield name, waiting[name].popleft(), body
        else:
            raise InputError(f"it shows {name!r} only after the pass; compile with {_FLAGS}")
    if not waiting or any(waiting.values()):
        raise InputError(f"it does not show each function before and after the pass; compile with {_FLAGS}")


def _packs(function: str, before: list[str], after: list[str]) -> list[_Pack]:
    """The pass replaces the results of each pack with constants, and leaves the lines that use them alone."""
    packs, uses = _parsed(function, before)
    _, later_uses = _parsed(function, after)
    for pattern, lines in uses.items():
        if len(lines) != len(later_uses[pattern]):
            continue
        for line, later in zip(lines, later_uses[pattern], strict=True):
            for meaning, constant in zip(line, later, strict=False):
                if isinstance(meaning, _Slice) and isinstance(constant, int):
                    meaning.offset = constant
                elif isinstance(meaning, _Pack) and isinstance(constant, int):
                    meaning.size = constant
    return [pack for pack in packs if pack.results > 1]


def _parsed(function: str, lines: list[str]) -> tuple[list[_Pack], _Uses]:
    packs: list[_Pack] = []
    uses: _Uses = defaultdict(list)
    meanings: dict[str, _Meaning] = {}
    pack_name = ""
    command = _UNKNOWN_WRITER
    for line in lines:
        if found := _PACK.match(line):
            pack_name = found[1]
            packs.append(_Pack(function, int(found[2] or 1)))
            meanings[f"{pack_name}#0"] = packs[-1]
        elif packs and (found := _SLICE.match(line)):
            size = meanings.get(found[3])
            slices = packs[-1].slices
            slices.append(_Slice(int(found[1]), int(found[2]), size if isinstance(size, int) else None))
            meanings[f"{pack_name}#{len(slices)}"] = slices[-1]
        else:
            if found := _COMMAND.match(line):
                command = found[1] or found[2]
            operands = [meanings.get(value) for value in _VALUE.findall(line)]
            uses[_VALUE.sub("%", line)].append(operands)
            for each in operands:
                if isinstance(each, _Slice) and each.writer == _UNKNOWN_WRITER and "arith." not in line:
                    each.writer = command
            _define(line, meanings)
    return packs, uses


def _define(line: str, meanings: dict[str, _Meaning]) -> None:
    """Record the values that a line defines. Another branch may have used the same names before."""
    if results := _RESULTS.match(line):
        constant = _CONSTANT.match(line)
        for name in _VALUE.findall(results[1]):
            meanings[name] = int(constant[1]) if constant else None
            index = 0
            while meanings.pop(f"{name}#{index}", None):
                index += 1


def _heap(name: str, pack: _Pack, numbers: Iterator[int]) -> PlannedHeap:
    """IREE lays out the slices of constant size first, so they are a problem of their own."""
    static = [each for each in pack.slices if each.size is not None]
    if len(pack.slices) != pack.results - 1:
        raise InputError(
            f"it is damaged: a pack of {name!r} lists {len(pack.slices):,} of {pack.results - 1:,} slices"
        )
    if pack.size is None and len(static) == len(pack.slices):
        raise InputError(f"it does not show the size that the pass gave to a pack of {name!r}")
    buffers = [
        Placed(
            f"{each.writer}#{next(numbers)}",
            each.size or 0,
            each.first,
            each.last + 1,
            each.offset or 0,
            each.writer,
        )
        for each in static
    ]
    if any(each.offset is None for each in static):
        buffers = _laid_out_again(buffers)
    alignment = _alignment(buffers, pack.size or 0)
    buffers = [each._replace(size=round_up(each.size, alignment)) for each in buffers]
    top = max((each.offset + each.size for each in buffers), default=0)
    if pack.size is not None and top > pack.size:
        raise InputError(
            f"it is damaged: a pack of {name!r} has {pack.size:,} bytes, but its slices end at {top:,}"
        )
    return PlannedHeap(name, pack.size or top, alignment, buffers)


def _laid_out_again(buffers: list[Placed]) -> list[Placed]:
    """The log has no offset for a slice that no line uses, so IREE's rule is applied to the whole pack."""
    problem = Problem(
        Buffer(each.name, round_up(each.size, _DEFAULT_ALIGNMENT), (each.start, each.end)) for each in buffers
    )
    placements = PLANNERS["iree"](problem).placements
    return [each._replace(offset=placements[each.name].offset) for each in buffers]


def _alignment(buffers: list[Placed], size: int) -> int:
    """Infer the alignment: each slice begins, and the pack ends, at the rounded end of a slice."""
    edges = {size, *(each.offset for each in buffers)}
    for alignment in _ALIGNMENTS:
        ends = {0, *(each.offset + round_up(each.size, alignment) for each in buffers)}
        if edges <= ends and common_alignment(edges, alignment) == alignment:
            return alignment
    return common_alignment(edges, _DEFAULT_ALIGNMENT)
