"""A stage of a graph, run one strip at a time: the rows that each strip needs, and its steps.

A *stage* is a run of consecutive operators that is split along one axis. "Row" here means an index along
that axis, whichever it is. A *boundary* is a row of the stage's last output, and a *strip* makes the rows
between two boundaries.

Every strip takes the same steps, and each range of rows in them starts at a function of the strip's first
boundary and stops at a function of its second. So the steps are worked out once, with an array over all
boundaries at each end of a range. That one :class:`Template` gives both the steps themselves, for a front
end to write, and the cost of any strip.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from memplan.analysis import Ints
from memplan.graph.tiling._model import Action, Border, Layer, Network, Piece, SlidingWindow, Stage, TileStep


class Read(NamedTuple):
    """The rows of an input that an operator reads: ``start`` after each boundary, ``stop`` before it."""

    start: Ints
    stop: Ints


class RowProgress(NamedTuple):
    """A value at each boundary: rows ``done``, the first still ``needed``, and where to ``resume``."""

    done: Ints
    needed: Ints
    resume: Ints


class Ends(Enum):
    """Which of a strip's two boundaries index the start and the stop of a range."""

    STRIP = 0, 1
    BEFORE = 0, 0
    AFTER = 1, 1


class Role(Enum):
    WORKING = auto()
    INPUT = auto()  # cut from an input of the stage before the first strip
    KEPT = auto()  # read by the next strip
    PART = auto()  # a part of an output of the stage


@dataclass(eq=False)
class Band:
    """A range of a value's rows in every strip, live from the step ``born`` to the step ``dies``.

    It may lie in the bytes of its ``host``. With ``padded_for``, it includes that layer's border.
    """

    value: str
    start: Ints
    stop: Ints
    ends: Ends = Ends.STRIP
    role: Role = Role.WORKING
    padded_for: Layer | None = None
    born: int = 0
    dies: int = 0
    host: "Band | None" = None

    def rows(self, strip: tuple[int, int]) -> range:
        first, second = self.ends.value
        return range(self.start[strip[first]], self.stop[strip[second]])

    @property
    def in_larger_band(self) -> bool:
        host = self.host
        return host is not None and (host.in_larger_band or not host.has(self.start, self.stop))

    @property
    def root(self) -> "Band":
        return self.host.root if self.host else self

    @property
    def counted_from(self) -> int:
        """The first step at which it takes bytes of its own: it takes none while its host is live."""
        return max(self.host.dies + 1, self.host.counted_from) if self.host else self.born

    def has(self, start: Ints, stop: Ints) -> bool:
        return self.start.tobytes() == start.tobytes() and self.stop.tobytes() == stop.tobytes()


@dataclass
class Move:
    """A step of every strip. A slice with no inputs reads the whole value."""

    action: Action
    inputs: list[Band]
    output: Band
    layer: Layer | None = None
    shared: list[Band] = field(default_factory=list)

    @property
    def unpadded(self) -> bool:
        return any(band.padded_for for band in self.inputs)


class Template:
    """The ``moves`` of any strip of ``stage``, whose own boundaries play no part. Linear in its operators.

    Free space stays in one piece only between one tensor that shrinks and one that grows. So one input at
    most is ``cut`` into views, and one of the ``outputs`` at most is ``grown`` from parts that lie inside it.
    ``carried`` has the rows of each value that come from the strip before.
    """

    def __init__(self, network: Network, stage: Stage) -> None:
        self.network, self.stage, self._axis = network, stage, stage.axis
        self.layers = network.layers[stage.start : stage.stop]
        self.outputs = [layer.output for layer in self.layers if self._outlives(layer.output)]
        self.grown = max(filter(self._has_views, self.outputs), key=network.sizes.__getitem__, default=None)
        self.reads: dict[tuple[str, str], Read] = {}
        self.progress: dict[str, RowProgress] = {}
        self.cut = self._input_to_cut(self._trace_back())

        self.moves: list[Move] = []
        self.carried: dict[str, Band] = {}
        self._held = {self.cut.value: self.cut} if self.cut else {}
        for layer in self.layers:
            self._store(self._run(layer))
        self._share()

    # Which rows are needed when.

    def extent(self, value: str) -> int:
        return self.network.shapes[value][self._axis]

    def _outlives(self, value: str) -> bool:
        return not self.stage.start <= self.network.last_use[value] < self.stage.stop

    def _windows(self, layer: Layer) -> Mapping[str, SlidingWindow]:
        """A stage that runs backwards is worked out in a mirror, and only its pieces are turned round."""
        windows = layer.windows[self._axis]
        if not self.stage.backwards:
            return windows
        return {
            value: window._replace(before=window.reach(0, self.extent(layer.output))[1] - self.extent(value))
            for value, window in windows.items()
        }

    def _trace_back(self) -> dict[str, Read]:
        """From the last layer to the first, the rows that each makes give those that it reads.

        Returns what is read of the inputs of the stage.
        """
        last = self.layers[-1].output
        boundaries = np.append(
            np.arange(0, self.extent(last), self.network.grain(last, self._axis)), self.extent(last)
        )
        wanted: dict[str, Read] = {}
        for layer in reversed(self.layers):
            made = self._progress_of(layer.output, wanted.pop(layer.output, None), boundaries)
            self.progress[layer.output] = made
            for value, window in self._windows(layer).items():
                read = self.reads[layer.name, value] = self._read_of(layer, value, window, made)
                if other := wanted.get(value):
                    read = Read(np.minimum(read.start, other.start), np.maximum(read.stop, other.stop))
                wanted[value] = read
        return wanted

    def _progress_of(self, value: str, wanted: Read | None, boundaries: Ints) -> RowProgress:
        extent = self.extent(value)
        if wanted is None:
            done = boundaries * extent // boundaries[-1]
            return RowProgress(done, done, done)
        needed, done = wanted
        if value in self.outputs:
            done = np.append(done[:-1], extent)
            needed = np.minimum(needed, done)
        return RowProgress(done, needed, np.maximum(needed, done) if value in self.stage.kept else needed)

    def _read_of(self, layer: Layer, value: str, window: SlidingWindow, made: RowProgress) -> Read:
        extent = self.extent(value)
        start, stop = made.resume, made.done
        if window != SlidingWindow() or self.extent(layer.output) != extent:
            start, stop = (np.minimum(np.maximum(end, 0), extent) for end in window.reach(start, stop))
        if layer.name in self.stage.trimmed:
            # With this phase and length, the operator chooses the padding that it had on the whole input.
            start, stop = start - start % window.stride, stop + (extent - stop) % window.stride
        return Read(np.where(made.resume < made.done[-1], start, extent), np.where(made.done > 0, stop, 0))

    # The steps of a strip.

    def _add(self, action: Action, inputs: list[Band], output: Band, layer: Layer | None = None) -> Band:
        output.born = output.dies = len(self.moves)
        for band in inputs:
            band.dies = len(self.moves)
        self.moves.append(Move(action, inputs, output, layer))
        return output

    def _run(self, layer: Layer) -> Band:
        """Adds the steps that make a layer's new rows, and returns those."""
        windows, made = self._windows(layer), self.progress[layer.output]
        inputs = [self._take(value, *self.reads[layer.name, value]) for value in windows]
        if layer.name in self.stage.trimmed:
            (source,), (window,) = inputs, windows.values()
            start, stop = source.start // window.stride, -(-source.stop // window.stride)
            rough = Band(layer.output, start * window.repeat, stop * window.repeat)
            return self._slice(self._add(Action.RUN, inputs, rough, layer), made.resume, made.done)
        if layer.border is Border.ZEROS and self.network.overhangs(layer, self._axis):
            ((value, window),) = windows.items()
            padded = Band(value, *window.reach(made.resume, made.done), padded_for=layer)
            inputs = [self._add(Action.PAD, inputs, padded)]
        return self._add(Action.RUN, inputs, Band(layer.output, made.resume, made.done), layer)

    def _take(self, value: str, start: Ints, stop: Ints) -> Band:
        if value in self._held:
            return self._slice(self._held[value], start, stop)
        return self._add(Action.SLICE, [], Band(value, start, stop))

    def _slice(self, source: Band, start: Ints, stop: Ints) -> Band:
        if source.has(start, stop):
            return source
        return self._add(Action.SLICE, [source], Band(source.value, start, stop))

    def _store(self, fresh: Band) -> None:
        """Joins new rows to those from the strip before, and sets aside what outlives this strip."""
        value, held = fresh.value, fresh
        done, needed, _ = self.progress[value]
        if value in self.stage.kept and (needed < done).any():
            first = np.minimum(needed, done)
            earlier = self.carried[value] = Band(value, first, done, Ends.BEFORE)
            held = self._add(Action.JOIN, [earlier, fresh], Band(value, needed, done))
            self._add(Action.SLICE, [held], Band(value, first, done, Ends.AFTER, Role.KEPT))
        if value in self.outputs:
            if fresh.has(done, done) and fresh is held and fresh.role is Role.WORKING:
                fresh.role = Role.PART
            else:
                self._add(Action.SLICE, [held], Band(value, done, done, role=Role.PART))
        self._held[value] = held

    # Which steps need no bytes of their own.

    def _aligned_rows(self, value: str) -> int:
        """Views of the value can start only at multiples of this."""
        alignment = self.network.alignment
        return alignment // math.gcd(alignment, self.network.row_bytes(value, self._axis))

    def _has_views(self, value: str) -> bool:
        return self.network.is_contiguous(value, self._axis) and self._aligned_rows(value) == 1

    def _input_to_cut(self, wanted: Mapping[str, Read]) -> Band | None:
        """The largest input that can be cut into views before the first strip, each to die by itself."""
        network, axis = self.network, self.stage.axis
        read_whole = {value for layer in self.layers for value in layer.read_whole(axis)}
        dying = (
            v
            for v in wanted
            if network.is_contiguous(v, axis) and not self._outlives(v) and v not in read_whole
        )
        value = max(dying, key=network.sizes.__getitem__, default=None)
        if value is None:
            return None
        (start, stop), rows = wanted[value], self._aligned_rows(value)
        if self.stage.backwards:
            stop = stop + (self.extent(value) - stop) % rows
        else:
            start = np.where(start < stop[-1], start - start % rows, start)
        return Band(value, start, stop, role=Role.INPUT)

    def _share(self) -> None:
        bands = [move.output for move in self.moves]
        for band in bands:
            if band.role is not Role.WORKING:
                band.dies = len(self.moves) - 1
        joined = {move.inputs[-1] for move in self.moves if move.action is Action.JOIN}
        for move in self.moves:
            output = move.output
            if move.action is Action.JOIN:
                fresh = move.inputs[-1]
                if self._has_views(fresh.value) and not fresh.in_larger_band:
                    move.shared = [fresh]
            elif move.action is Action.SLICE:
                # A view that outlived the strip would split the free space in two.
                if self._has_views(output.value) and output.role is Role.WORKING:
                    move.shared = move.inputs or [_whole(output)]
                    output.host = move.shared[0]
            elif move.layer:
                placed = output.role is Role.PART or output in joined
                spare = (band for band in move.inputs if self._can_overwrite(move, band, placed))
                if host := next(spare, None):
                    move.shared, output.host = [host], host

    def _can_overwrite(self, move: Move, band: Band, placed: bool) -> bool:
        """An output that is ``placed`` inside a larger result must not bring other bytes along."""
        step, root = move.output.born, band.root
        if not move.layer or band.value not in move.layer.overwrites or band.dies > step:
            return False
        if band.role is not Role.WORKING or root.role is Role.INPUT or band.counted_from > step:
            return False
        same_size = self.network.sizes[root.value] == self.network.sizes[move.output.value]
        is_joined = self.moves[root.born].action is Action.JOIN
        return not placed or (same_size and not band.in_larger_band and not is_joined)

    # The steps of all strips.

    def steps(self, boundaries: Sequence[int]) -> list[TileStep]:
        """The steps that replace the stage, with none that would copy a piece unchanged."""
        strips = list(pairwise(boundaries))
        steps: list[TileStep] = []
        cuts = [Move(Action.SLICE, [], self.cut, shared=[_whole(self.cut)])] if self.cut else []
        views = [{move.output: self._carry_out(move, strip, {}, steps) for move in cuts} for strip in strips]
        parts: dict[str, list[Piece]] = {value: [] for value in self.outputs}
        kept: dict[Band, Piece | None] = {}
        for strip, inputs in zip(strips, views, strict=True):
            pieces = inputs | kept
            for move in self.moves:
                piece = pieces[move.output] = self._carry_out(move, strip, pieces, steps)
                if move.output.role is Role.KEPT:
                    kept[self.carried[move.output.value]] = piece
                elif move.output.role is Role.PART and piece:
                    parts[piece.value].append(piece)
        for value, made in parts.items():
            self._join(self._in_order(made), self.network.whole(value), steps)
        return _without_unread(steps)

    def _carry_out(
        self, move: Move, strip: tuple[int, int], pieces: Mapping[Band, Piece | None], steps: list[TileStep]
    ) -> Piece | None:
        """Appends the move's step for one strip, if it needs one, and returns the piece that has its rows."""
        rows, value = move.output.rows(strip), move.output.value
        inputs = self._in_order([piece for band in move.inputs if (piece := pieces.get(band))])
        if not rows or (move.inputs and not inputs):
            return None
        output = Piece(value, self.box(move.output, rows))
        shared = [piece for band in move.shared if (piece := pieces.get(band))]
        if move.action is Action.SLICE and not move.inputs:
            inputs = [self.network.whole(value)]
            shared = inputs if move.shared else []
        if not move.layer and (same := [piece for piece in inputs if piece.box == output.box]):
            inputs = same
            if move.action is not Action.SLICE or move.output.role is Role.WORKING:
                return same[0]
        name = move.layer.name if move.layer else ""
        steps.append(
            TileStep(move.action, tuple(inputs), output, self._axis, name, move.unpadded, tuple(shared))
        )
        return output

    def box(self, band: Band, rows: range) -> tuple[range, ...]:
        """The range on every axis of these rows of a band."""
        box = list(self.network.whole(band.value).box)
        if layer := band.padded_for:
            for axis, windows in layer.windows.items():
                for window in windows.values():
                    start, stop = window.reach(0, self.network.shapes[layer.output][axis])
                    box[axis] = range(start, max(stop, box[axis].stop))
        extent = self.extent(band.value)
        box[self._axis] = range(extent - rows.stop, extent - rows.start) if self.stage.backwards else rows
        return tuple(box)

    def _in_order(self, pieces: list[Piece]) -> list[Piece]:
        return pieces[::-1] if self.stage.backwards else pieces

    def _join(self, parts: list[Piece], whole: Piece, steps: list[TileStep]) -> None:
        """Joins the parts, the first few at a time if there are more than one step can take."""
        most = self.network.most_parts
        groups: list[Piece] = []
        while len(groups) + len(parts) > most and len(parts) > 1:
            count = min(most, len(groups) + len(parts) - most + 1)
            group, parts = parts[:count], parts[count:]
            box = list(whole.box)
            box[self._axis] = range(group[0].box[self._axis].start, group[-1].box[self._axis].stop)
            groups.append(Piece(whole.value, tuple(box)))
            self._join(group, groups[-1], steps)
        parts = groups + parts
        if len(parts) > most:
            self._join(parts, whole, steps)
        else:
            action = Action.JOIN if len(parts) > 1 else Action.SLICE
            shared = tuple(parts) if whole.value == self.grown else ()
            steps.append(TileStep(action, tuple(parts), whole, self._axis, shared=shared))


def _whole(band: Band) -> Band:
    """Stands for the whole of an input of the stage, which outlives the strip."""
    return Band(band.value, band.start[:0], band.stop[:0], role=Role.INPUT, dies=2**31)


def _without_unread(steps: list[TileStep]) -> list[TileStep]:
    read: set[Piece] = set()
    needed = []
    for step in reversed(steps):
        if step.output.is_whole or step.output in read:
            read.update(step.inputs)
            needed.append(step)
    return needed[::-1]
