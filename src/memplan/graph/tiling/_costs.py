"""What the strips of a stage cost, and the fewest of them that stay under a ceiling on live bytes.

Each cost of the strip between the boundaries ``a`` and ``b`` is a sum of lengths of ranges of rows, so it is
a function of ``b`` less a function of ``a``. One array operation then finds every ``b`` that fits.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.analysis import Ints
from memplan.graph.tiling._model import FORBIDDEN, Action, Network, Stage, Tiling
from memplan.graph.tiling._strips import Band, Ends, Role, Template

MAX_STRIPS = 64


class _Difference(NamedTuple):
    """Several quantities, each of which is ``stop[k, b] - start[k, a]`` in the strip from ``a`` to ``b``."""

    start: Ints
    stop: Ints

    def between(self, boundaries: Sequence[int]) -> Ints:
        """A column for each strip."""
        return self.stop[:, list(boundaries[1:])] - self.start[:, list(boundaries[:-1])]

    def after(self, boundary: int) -> Ints:
        """A column for each boundary at which the strip might end."""
        return self.stop - self.start[:, boundary, None]


class StageCosts:
    """One way to run a stage. Its costs are estimates: they assume that the live bytes pack with no gaps.

    Its boundaries run from 0 to ``last``.
    """

    def __init__(self, network: Network, stage: Stage) -> None:
        template = Template(network, stage)
        self._stage = stage
        self._load = _load(template)
        self._progress = _progress(template)
        self._runs = _Runs(template)
        self._copies = _Copies(template)
        self._untiled_work = sum(layer.work for layer in template.layers)
        self._overhead, self._strip_overhead = _overheads(template)
        copied = [network.sizes[value] for value in template.outputs if value != template.grown]
        self._joining = network.bytes_across[stage.stop] + max(copied, default=0)
        self.last = self._progress.stop.shape[1] - 1
        # A strip that ended just anywhere could leave only padding for the next.
        self._can_end = (self._progress.stop[:, -1:] - self._progress.start).min(axis=0) > 0
        self._can_end[-1] = True
        self._too_low = self._joining - 1
        self._fitted: list[tuple[int, Tiling]] = []
        self.strips_fitted = 0

    def can_run(self, boundaries: Sequence[int]) -> bool:
        return bool((self._progress.between(boundaries) > 0).all())

    def of(self, boundaries: Sequence[int]) -> Tiling:
        """The stage with these boundaries, as a tiling of its own."""
        work = self._runs.work(boundaries) + self._copies.work(boundaries)
        return Tiling(
            self._overhead + (len(boundaries) - 1) * self._strip_overhead,
            max(work - self._untiled_work, 0),
            max(int(self._peaks(lambda each: each.between(boundaries)).max()), self._joining),
            (self._stage._replace(boundaries=tuple(boundaries)),),
        )

    def fit(self, ceiling: int, most_overhead: float) -> Tiling | None:
        """Strips that are each as tall as the ceiling allows, if they add at most ``most_overhead`` bytes."""
        if ceiling <= self._too_low:
            return None
        for highest, known in self._fitted:
            if known.peak <= ceiling <= highest:
                return known if known.overhead <= most_overhead else None
        boundaries = [0]
        while boundaries[-1] < self.last:
            if self._overhead + max(len(boundaries), 2) * self._strip_overhead > most_overhead:
                return None
            boundary = self._furthest(boundaries[-1], ceiling)
            if boundary is None and len(boundaries) > 1 and self._is_dead_end(boundaries[-1]):
                self._can_end[boundaries.pop()] = False
                continue
            if boundary is None or len(boundaries) > MAX_STRIPS:
                self._too_low = ceiling
                return None
            boundaries.append(boundary)
        self._fitted.append((ceiling, self.of(boundaries)))
        return self._fitted[-1][1]

    def lowest(self, ceiling: int, most_overhead: int, most_work: float) -> Tiling | None:
        """The strips with about the lowest peak under the ceiling, within both limits."""
        best, low, high = None, self._too_low, ceiling + 1
        while high - low > 1 + high // 1024:
            middle = (low + high) // 2
            found = self.fit(middle, most_overhead)
            if found is None:
                low = middle
            else:
                high, best = found.peak, found if found.extra_work <= most_work else best
        return best

    def _peaks(self, strips: Callable[[_Difference], Ints]) -> Ints:
        """The most bytes live in each of some strips."""
        loads = strips(self._load)
        if self._runs.have_scratch:
            loads[self._runs.steps] += self._runs.scratch(strips(self._runs.rows))
        peaks: Ints = loads.max(axis=0)
        return peaks

    def _is_dead_end(self, start: int) -> bool:
        """Whether every strip from this boundary is forbidden, as when only one row is left."""
        allowed = (self._peaks(lambda each: each.after(start)) < FORBIDDEN) & self._can_end
        return not allowed[start + 1 :].any()

    def _furthest(self, start: int, ceiling: int) -> int | None:
        self.strips_fitted += 1
        fits = (self._peaks(lambda each: each.after(start)) <= ceiling) & self._can_end
        fits[-1] &= start > 0
        ends = np.flatnonzero(fits)
        if not ends.size or ends[-1] <= start:
            return None
        return int(ends[-1]) if self.can_run([start, ends[-1]]) else None


def _lengths(bands: Sequence[Band]) -> _Difference:
    start, stop = np.array([band.start for band in bands]), np.array([band.stop for band in bands])
    for row, band in enumerate(bands):
        if band.ends is Ends.BEFORE:
            start[row], stop[row] = band.start - band.stop, 0
        elif band.ends is Ends.AFTER:
            start[row], stop[row] = 0, band.stop - band.start
    return _Difference(start, stop)


def _load(template: Template) -> _Difference:
    """The bytes live at each step, but for scratch."""
    network, cut, counted = template.network, template.cut, list(_live_bands(template))
    row_bytes = np.zeros((len(template.moves), len(counted)))
    for column, (band, first, last) in enumerate(counted):
        row_bytes[first : last + 1, column] = _row_bytes(template, band)
    start, stop = _lengths([band for band, _, _ in counted])
    # What is live before the stage stays whole throughout, but for the input that is cut.
    whole = network.bytes_across[template.stage.start] - (network.sizes[cut.value] if cut else 0)
    # The product is far faster in floats, and exact for any size that fits a memory.
    return _Difference((row_bytes @ start).astype(np.int64), (row_bytes @ stop).astype(np.int64) + whole)


class _Runs:
    """The copies of operators. Kernels choose their way by the shape, so costs are looked up by the rows."""

    def __init__(self, template: Template) -> None:
        moves = [move for move in template.moves if move.layer]
        axis = template.stage.axis
        tables = [
            template.network.costs_by_rows(move.layer, axis, move.unpadded) for move in moves if move.layer
        ]
        self.steps = [move.output.born for move in moves]
        self.rows = _lengths([move.output for move in moves])
        self._scratch, self._work = np.concatenate(tables).T
        self._firsts = np.cumsum([0, *map(len, tables)])[:-1, None]
        self.have_scratch = bool(self._scratch.any())

    def scratch(self, rows: Ints) -> Ints:
        sizes: Ints = self._scratch[self._firsts + np.maximum(rows, 0)]
        return sizes

    def work(self, boundaries: Sequence[int]) -> int:
        return int(self._work[self._firsts + np.maximum(self.rows.between(boundaries), 0)].sum())


class _Copies:
    """The slices, pads and joins of a stage."""

    def __init__(self, template: Template) -> None:
        copying = template.network.copying
        axis = template.stage.axis
        made = [(move.action, move.output) for move in template.moves if not move.layer]
        made += [(Action.SLICE, template.cut)] if template.cut else []
        self._costs = np.array([copying(action, band.value, axis)[1:] for action, band in made], np.int64)
        self._rows = _lengths([band for _, band in made]) if self._costs.any() else None
        self._joins = [
            (copying(Action.JOIN, value, axis), template.extent(value)) for value in template.outputs
        ]
        self._most_parts = template.network.most_parts

    def work(self, boundaries: Sequence[int]) -> int:
        strips = len(boundaries) - 1
        # With too many parts for one join, some are joined twice.
        times = min(max(1 + (strips - self._most_parts + 1) / strips, 1), 2)
        joining = sum(strips * cost.work + round(times * rows * cost.row_work) for cost, rows in self._joins)
        if self._rows is None:
            return joining
        rows = np.maximum(self._rows.between(boundaries), 0)
        return joining + int(
            (rows > 0).sum(axis=1) @ self._costs[:, 0] + rows.sum(axis=1) @ self._costs[:, 1]
        )


def _row_bytes(template: Template, band: Band) -> int:
    network = template.network
    if not band.padded_for:
        return network.row_bytes(band.value, template.stage.axis)
    padded = math.prod(map(len, template.box(band, range(1))))
    return padded * network.sizes[band.value] // math.prod(network.shapes[band.value])


def _live_bands(template: Template) -> Iterator[tuple[Band, int, int]]:
    """Ranges of rows, with the first and last step at which they take bytes of their own."""
    moves, last = template.moves, len(template.moves) - 1
    inside_join = {band for move in moves if move.action is Action.JOIN for band in move.shared}
    made = [move.output for move in moves]
    for band in (*made, *template.carried.values()):
        yield band, band.counted_from, band.dies - (band in inside_join)
    for value in template.outputs:
        done = template.progress[value].done
        yield Band(value, np.zeros_like(done), done, Ends.BEFORE), 0, last
    if cut := template.cut:
        # A chain packs at alternate ends of the gap between the input and the output. With an odd number of
        # links before the output, the first two must both fit beside the input's rows, as if those lived on.
        chain = [band for band in made if not (band.host or band in inside_join or band.role is Role.KEPT)]
        held_until = chain[1].born if chain and len(chain) % 2 == 0 else 0
        yield Band(cut.value, cut.start, cut.start), 0, max(cut.dies, held_until)
        yield (
            Band(cut.value, cut.start, np.full_like(cut.stop, template.extent(cut.value)), Ends.AFTER),
            0,
            last,
        )


def _progress(template: Template) -> _Difference:
    """All positive if each layer that is not finished makes a row, and reads one that is not padding."""
    starts, stops, axis = [], [], template.stage.axis
    for layer in template.layers:
        done, _, resume = template.progress[layer.output]
        padded = layer.windows[axis] if template.network.overhangs(layer, axis) else ()
        for start, stop in [(resume, done), *(template.reads[layer.name, value] for value in padded)]:
            starts.append(np.where(resume < done[-1], start, -1))
            stops.append(stop)
    return _Difference(np.array(starts), np.array(stops))


def _overheads(template: Template) -> tuple[int, int]:
    """What the runtime's records gain once, and for each strip."""
    axis = template.stage.axis

    def each(action: Action, value: str) -> int:
        return template.network.copying(action, value, axis).overhead

    layers = sum(layer.overheads[axis] for layer in template.layers)
    added = sum(each(move.action, move.output.value) for move in template.moves if not move.layer)
    # The first strip joins nothing, and the last keeps nothing.
    unused = sum(each(Action.JOIN, value) + each(Action.SLICE, value) for value in template.carried)
    once = sum(each(Action.JOIN, value) for value in template.outputs) - layers - unused
    return once, layers + added + (each(Action.SLICE, template.cut.value) if template.cut else 0)
