"""Plans that leave the right room for scratch, which a file cannot place.

At start-up, the runtime puts each request in the lowest hole between the live tensors that is large enough.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memplan.analysis import validate
from memplan.frontends.tflite._arena import ALIGNMENT
from memplan.frontends.tflite._model import Offsets, TfliteModel, head_of
from memplan.graph._internal import all_operators, scratch_names
from memplan.heuristics import round_up
from memplan.model import Buffer, InvalidPlanError, Plan, Problem, Result, Status, columns_of, objective
from memplan.solver import Solving, solve_within

# The first solve's share of the limit, if more solves may follow to clear room.
_FIRST_SHARE = 0.7
_MOST_CLEARINGS = 3


class _Room(NamedTuple):
    """An operator's scratch on one build. It should end by ``ceiling``, if there is one."""

    asked: int
    written: int
    ceiling: int | None


class _Crowding(NamedTuple):
    """A step's tensors must stay below ``top``. If not, scratch ``overwrites`` one, or ends too high."""

    top: int
    overwrites: bool


class _Block(NamedTuple):
    """Room that is kept free at one step. With no ``offset``, the solver places it."""

    size: int
    offset: int | None


class _Rank(NamedTuple):
    """Lower is better."""

    overwrites: bool
    is_crowded: bool
    head: int


class SolveForRuntime:
    """``solve``, but with the scratch where the runtime will put it.

    The plan leaves room for all that the kernels of each build write. As far as it can, it also keeps the
    arena within ``goal`` on the builds other than the model's own, whose scratch is not in the problem.
    """

    def __init__(self, model: TfliteModel, goal: int) -> None:
        self._model = model
        self._requests = {
            each.name: scratch_names(each) for each in all_operators(model.graph) if each.scratch
        }
        self._rooms: dict[str, set[_Room]] = defaultdict(set)
        for each in model.on_each_build:
            ceiling = None if each is model else goal - (0 if model.split else each.arena_around(0).tail)
            for name, (_, _, needs) in each.steps.items():
                if needs.overruns or (needs.scratch and needs.scratch != model.steps[name].needs.scratch):
                    self._rooms[name].add(_Room(_total(needs.requests), _total(needs.scratch), ceiling))

    def __call__(self, problem: Problem, solving: Solving, warm_start: Plan | None) -> Result:
        result = solve_within(problem, solving.share(_FIRST_SHARE) if self._rooms else solving, warm_start)
        if result.plan is None or not (self._requests or self._rooms):
            return result
        attempts = _Attempts(self._model, problem, replace(solving, progress=None), result)
        if head_of(attempts.plans[0]) > head_of(result.plan) and not result.interrupted:
            # The runtime always finds room for an operator's requests if one block holds them all.
            attempts.solve(self._in_blocks(problem, {}))
        self._clear_room(problem, attempts, head_of(result.plan))
        plan = min(attempts.plans, key=lambda each: self._rank(problem, each))
        result = replace(result, seconds=solving.budget.seconds, statistics=attempts.statistics)
        return _with_plan(problem, result, plan)

    def _clear_room(self, problem: Problem, attempts: "_Attempts", head: int) -> None:
        """Solve again with the top of the head blocked at each crowded step, so that scratch goes there."""
        blocks: dict[int, _Block] = {}
        plan: Plan | None = min(attempts.plans, key=head_of)
        for _ in range(_MOST_CLEARINGS):
            crowded = dict(self._crowded(problem, plan)) if plan else {}
            if crowded.keys() <= blocks.keys():
                break
            blocks |= {step: _Block(max(head - top, ALIGNMENT), top) for step, (top, _) in crowded.items()}
            plan = attempts.solve(self._in_blocks(problem, blocks))
        if all(self._rank(problem, each).is_crowded for each in attempts.plans):
            attempts.solve(self._in_blocks(problem, dict(self._largest_blocks(problem, None))))
        if all(self._rank(problem, each).overwrites for each in attempts.plans):
            # The runtime finds no hole below one at the very bottom.
            attempts.solve(self._in_blocks(problem, dict(self._largest_blocks(problem, 0))))

    def _largest_blocks(self, problem: Problem, overruns_at: int | None) -> Iterator[tuple[int, _Block]]:
        """At each step, a block for the most scratch of any build. That of an overrun may be pinned."""
        for step, name in enumerate(problem.origin.operators):
            if rooms := self._rooms.get(name):
                overruns = any(room.written > room.asked for room in rooms)
                yield step, _Block(max(room.written for room in rooms), overruns_at if overruns else None)

    def _rank(self, problem: Problem, plan: Plan) -> _Rank:
        crowded = [each for _, each in self._crowded(problem, plan)]
        return _Rank(any(each.overwrites for each in crowded), bool(crowded), head_of(plan))

    def _crowded(self, problem: Problem, plan: Plan) -> Iterator[tuple[int, _Crowding]]:
        if not self._rooms:
            return
        columns = columns_of(problem)
        offsets = self._model.offsets_in(plan)
        is_tensor = np.array([name in offsets for name in columns.names], bool)
        for step, name in enumerate(problem.origin.operators):
            if name in self._rooms:
                live = np.flatnonzero(is_tensor & (columns.starts <= step) & (step < columns.ends)).tolist()
                sizes = {columns.names[position]: int(columns.sizes[position]) for position in live}
                holes, top = _holes(sizes, offsets)
                if found := list(_crowding(self._rooms[name], holes, top)):
                    yield step, _Crowding(min(found).top, any(each.overwrites for each in found))

    def _in_blocks(self, problem: Problem, blocks: Mapping[int, _Block]) -> Problem:
        """The problem with each operator's scratch as one block. At some steps, ``blocks`` replace that."""
        buffers = {buffer.name: buffer for buffer in problem.buffers}
        for names in self._requests.values():
            if requests := [buffers.pop(name) for name in names if name in buffers]:
                buffers[requests[0].name] = replace(requests[0], size=sum(each.size for each in requests))
        added = []
        for step, block in blocks.items():
            operator = problem.origin.operators[step]
            own = buffers.pop(self._requests[operator][0], None) if operator in self._requests else None
            size = max(block.size, own.size if own else 0)
            added.append(Buffer(f"{operator}/block{step}", size, (step, step + 1), offset=block.offset))
        return Problem([*buffers.values(), *added], problem.pools)


class _Attempts:
    """The layouts that the runtime makes of the plans found so far."""

    def __init__(self, model: TfliteModel, problem: Problem, solving: Solving, first: Result) -> None:
        assert first.plan
        self._model = model
        self._problem = problem
        self._solving = solving
        self.statistics = first.statistics
        self.plans = [model.layout(problem, model.offsets_in(first.plan))]

    def solve(self, changed: Problem) -> Plan | None:
        result = solve_within(changed, self._solving)
        self.statistics += result.statistics
        if result.plan is None:
            return None
        self.plans.append(self._model.layout(self._problem, self._model.offsets_in(result.plan)))
        return self.plans[-1]


def _total(sizes: tuple[int, ...]) -> int:
    return sum(round_up(size, ALIGNMENT) for size in sizes)


def _holes(sizes: Mapping[str, int], offsets: Offsets) -> tuple[list[range], int]:
    """The free ranges between these tensors from the bottom up, and where the highest tensor ends."""
    holes = []
    top = 0
    for name in sorted(sizes, key=offsets.__getitem__):
        if offsets[name] > top:
            holes.append(range(top, offsets[name]))
        top = max(top, offsets[name] + round_up(sizes[name], ALIGNMENT))
    return holes, top


def _crowding(rooms: set[_Room], holes: list[range], top: int) -> Iterator[_Crowding]:
    live = top - sum(map(len, holes))
    for asked, written, ceiling in rooms:
        hole = next((each for each in holes if len(each) >= asked), None)
        if hole is not None and len(hole) < written:
            yield _Crowding(live, overwrites=True)
        elif hole is None and ceiling is not None and live + written <= ceiling < top + written:
            highest = live if written > asked else (ceiling - written) // ALIGNMENT * ALIGNMENT
            yield _Crowding(highest, overwrites=False)


def _with_plan(problem: Problem, result: Result, plan: Plan) -> Result:
    head = head_of(plan)
    capacity = problem.pools[0].capacity
    try:
        validate(problem, plan)
    except InvalidPlanError:
        if capacity is None:
            raise
        message = (
            f"No plan was found that fits once the runtime has placed the scratch; the best takes {head:,}."
        )
        return replace(result, status=Status.UNKNOWN, plan=None, objective=None, peaks=(), message=message)
    cost = objective(problem, plan)
    status = Status.OPTIMAL if cost == result.lower_bound else Status.FEASIBLE
    return replace(result, status=status, plan=plan, objective=cost)
