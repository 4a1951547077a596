"""PyTorch's CUDA memory snapshot. Each device is a heap, and each event of its trace is a step."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, count
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from memplan.analysis import merged_ranges
from memplan.formats._json_text import converted
from memplan.formats.dumps._dump import Dump, DumpFile, Placed, PlannedHeap, check_heap_count, dump_of
from memplan.formats.dumps._plain_pickle import load_plain
from memplan.heuristics import round_up
from memplan.model import MAX_BYTES, InputError

DESCRIPTION = "PyTorch's CUDA memory snapshot"

MAX_EVENTS = 5_000_000
_BLOCK_BYTES = 512
# Only so many of a stack's innermost frames are searched for the line that allocated.
_MOST_FRAMES = 1000
_PACKAGES = re.compile(r"(?:site|dist)-packages[/\\]")
# How an event changes the bytes that are reserved. Expandable segments are mapped, not allocated.
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_BEFORE_THE_TRACE = "allocated before the trace"
_NO_FRAME = "no Python frame"

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=MAX_BYTES)]
_Address = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Code = Literal["user", "library", "torch", "native"]


class _Event(msgspec.Struct, gc=False):
    action: str
    size: _Bytes
    addr: _Address = 0  # An "oom" has none.
    stream: int = 0
    frames: Any = ()


class _Block(msgspec.Struct):
    size: _Bytes
    state: str
    requested_size: _Bytes = 0
    frames: Any = ()


class _Segment(msgspec.Struct):
    address: _Address
    total_size: _Bytes
    blocks: list[_Block]
    device: int = 0


class _Snapshot(msgspec.Struct):
    """The lists are checked only once they are known to be within the limit."""

    segments: list[Any]
    device_traces: list[Any]


class _Life(NamedTuple):
    start: int
    end: int
    address: int
    requested_size: int
    source: str


def recognises(file: DumpFile) -> bool:
    return file.data.startswith(b"\x80") or file.path.suffix.lower() in (".pickle", ".pkl")


def read(file: DumpFile) -> Dump:
    snapshot = converted(load_plain(file.data), _Snapshot, "it is not a memory snapshot")
    _check_size(snapshot)
    traces = dict(enumerate(converted(snapshot.device_traces, list[list[_Event]], "its traces are damaged")))
    snapshot.device_traces.clear()  # This frees much of the memory.
    segments = defaultdict(list)
    for segment in converted(snapshot.segments, list[_Segment], "its segments are damaged"):
        segments[segment.device].append(segment)
    devices = sorted({device for device in traces if traces[device]} | segments.keys())
    check_heap_count(len(devices))
    numbers = count()
    heaps = [_heap(f"cuda:{each}", traces.get(each, []), segments[each], numbers) for each in devices]
    return dump_of("PyTorch", file.path, heaps, _notes(list(traces.values())))


def _check_size(snapshot: _Snapshot) -> None:
    blocks = [segment.get("blocks") for segment in snapshot.segments if isinstance(segment, dict)]
    entries = sum(len(each) for each in snapshot.device_traces + blocks if isinstance(each, list | tuple))
    if entries > MAX_EVENTS:
        raise InputError(
            f"it has {entries:,} events and blocks; the limit is {MAX_EVENTS:,}, "
            "so record with a lower max_entries"
        )


def _notes(traces: list[list[_Event]]) -> Iterator[str]:
    if not any(traces):
        yield "it shows one moment only; for a trace, call torch.cuda.memory._record_memory_history() first"
    if any(event.action == "oom" for trace in traces for event in trace):
        yield "the trace ran out of memory; the request that failed is not counted"
    if any(len({event.stream for event in trace if event.action == "alloc"}) > 1 for trace in traces):
        yield "the allocator keeps each stream's memory apart, while memplan's plan lets the streams share it"


def _heap(name: str, trace: list[_Event], segments: list[_Segment], numbers: Iterator[int]) -> PlannedHeap:
    lives = sorted(_lives(name, trace, segments))
    reserved = [(segment.address, segment.total_size) for segment in segments]
    reserved += [(event.addr, event.size) for event in trace if event.action in _RESERVING]
    offsets = _offsets(name, [(life.address, life.requested_size) for life in lives], reserved)
    buffers = [
        Placed(f"{_short(source)}#{next(numbers)}", round_up(size, _BLOCK_BYTES), start, end, offset, source)
        for (start, end, _, size, source), offset in zip(lives, offsets, strict=True)
    ]
    return PlannedHeap(name, _peak_reserved(trace, segments), _BLOCK_BYTES, buffers)


def _lives(name: str, trace: list[_Event], segments: list[_Segment]) -> Iterator[_Life]:
    """A trace may begin and end in the middle of a life. The segments have the buffers that outlive it."""
    live: dict[int, tuple[int, _Event]] = {}
    for step, event in enumerate(trace, start=1):
        if event.action == "alloc":
            if event.addr in live:
                raise InputError(f"{name}: event {step:,} allocates {event.addr:#x}, which was never freed")
            live[event.addr] = (step, event)
        elif event.action == "free_completed" and event.addr in live:
            start, made = live.pop(event.addr)
            yield _Life(start, step, made.addr, made.size, _source(made.frames, _NO_FRAME))
        elif event.action == "free_completed":
            yield _Life(0, step, event.addr, event.size, _BEFORE_THE_TRACE)
    end = len(trace) + 1
    for start, made in live.values():
        yield _Life(start, end, made.addr, made.size, _source(made.frames, _NO_FRAME))
    for segment in segments:
        addresses = accumulate((block.size for block in segment.blocks), initial=segment.address)
        for block, address in zip(segment.blocks, addresses, strict=False):
            if block.state != "inactive" and address not in live:
                source = _source(block.frames, _BEFORE_THE_TRACE)
                yield _Life(0, end, address, block.requested_size or block.size, source)


def _peak_reserved(trace: list[_Event], segments: list[_Segment]) -> int:
    """``segments`` are those at the end, so what was reserved at the start is worked out backwards."""
    changes = (_RESERVING[event.action] * event.size for event in trace if event.action in _RESERVING)
    growth = list(accumulate(changes, initial=0))
    at_start = sum(segment.total_size for segment in segments) - growth[-1]
    return max(at_start, -min(growth)) + max(growth)


def _offsets(name: str, buffers: Sequence[tuple[int, int]], reserved: Iterable[tuple[int, int]]) -> list[int]:
    """Where buffers lie once all addresses that were never reserved are cut out. Each is (address, size)."""
    ranges = [(address, address + size) for address, size in reserved]
    bottoms, tops = np.array(merged_ranges([(0, 0), *ranges]), np.int64).T
    addresses, sizes = np.array(buffers, np.int64).reshape(-1, 2).T
    stretch = np.searchsorted(bottoms, addresses, side="right") - 1
    outside = addresses + sizes > tops[stretch]
    if outside.any():
        raise InputError(
            f"{name}: it is damaged, as the buffer at {addresses[outside][0]:#x} lies in no segment"
        )
    cut_out = np.cumsum(np.subtract(bottoms, [0, *tops[:-1]]))
    return list((addresses - cut_out[stretch]).tolist())


def _source(frames: Any, unknown: str) -> str:
    """The innermost line of the user's code. If it called a library other than PyTorch, that line too."""
    innermost: dict[_Code, Any] = {}
    try:
        for frame in frames[:_MOST_FRAMES]:
            code = _code_of(frame["filename"])
            innermost.setdefault(code, frame)
            if code == "user":
                break
        lines = [_line(innermost[code]) for code in ("library", "user") if code in innermost]
        if lines:
            return sys.intern(", called from ".join(lines))
        return _backward_node(frames) or (_line(innermost["torch"]) if "torch" in innermost else unknown)
    except (TypeError, ValueError, KeyError, AttributeError):
        raise InputError("it is damaged: a frame of a stack lacks its filename, line or name") from None


def _line(frame: Any) -> str:
    return f"{_PACKAGES.split(frame['filename'])[-1]}:{frame['line']:d} in {frame['name']:s}"


def _backward_node(frames: Any) -> str | None:
    """A backward pass runs in a thread with no Python frames, but C++ names the node, as in MmBackward0."""
    for frame in frames[:_MOST_FRAMES]:
        if frame["name"].startswith("torch::autograd::generated::") and "::apply" in frame["name"]:
            return str(frame["name"].split("::")[3])
    return None


@lru_cache(maxsize=2**16)
def _code_of(filename: str) -> _Code:
    """Whose code a file holds. Python's own library counts as PyTorch's, since neither tells a user much."""
    # The cells of a notebook have names such as <ipython-input-3>.
    if not filename.endswith(".py") and not filename.startswith(("<ipython", "<stdin", "<string")):
        return "native"
    *site, within = _PACKAGES.split(filename)
    folders = re.split(r"[/\\]", within)[:-1]
    if "torch" in folders or any(folder.startswith("python3.") for folder in folders):
        return "torch"
    return "library" if site else "user"


@lru_cache(maxsize=2**16)
def _short(source: str) -> str:
    """``train.py:12`` for ``/home/me/train.py:12 in step``."""
    return re.split(r"[/\\]", source.partition(" in ")[0])[-1]
