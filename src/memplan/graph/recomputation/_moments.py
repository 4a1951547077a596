"""A tighter bound, and good orders to start from: CP-SAT chooses what is live at a few moments.

Each moment is the first run of an operator, and each of these depends on the one before. Memory is limited
only at the moments, and a repeat is paid for only once between two of them, so every order is a solution.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ortools.sat.python import cp_model

from memplan.graph._lowering import ENTRY
from memplan.graph.recomputation._computation import Computation
from memplan.graph.recomputation._stages import Stage, order_of_stages
from memplan.solver import Minimised, Solution, Term, add_at_most

# One of CP-SAT's literals, or a bool where the dependencies decide it.
Literal = Any

# The model is mostly clauses, and they make its linear relaxation strong.
EXACTLY = {"linearization_level": 2}
# For many moments: the bound of the whole linear relaxation, and one solution near to its optimum.
ROUGHLY = {
    **EXACTLY,
    "add_lp_constraints_lazily": False,
    "cp_model_probing_level": 0,
    "symmetry_level": 0,
    "root_lp_iterations": 100_000,
    "cut_level": 0,
    "search_branching": cp_model.LP_SEARCH,
    "stop_after_first_solution": True,
}


def _add_implication(
    model: cp_model.CpModel, premises: Iterable[Literal], options: Iterable[Literal]
) -> None:
    """If all the premises hold, so does one of the options."""
    premises = [literal for literal in premises if literal is not True]
    options = [literal for literal in options if literal is not False]
    if not any(literal is False for literal in premises) and not any(literal is True for literal in options):
        model.add_bool_or([*options, *(~literal for literal in premises)])


class MomentsModel:
    """Stage ``k`` runs from just after moment ``k`` to the next moment, or to the end."""

    def __init__(self, computation: Computation, limit: int, moments: Sequence[int]) -> None:
        self._computation = computation
        self._moments = moments
        self._model = cp_model.CpModel()
        # Both have an entry for each moment, and one more for the end.
        self._not_yet_run = [*map(self._not_yet_run_at, moments), [False] * computation.count]
        self._live = [*(self._live_at(k, limit) for k in range(len(moments))), computation.is_output]
        self._repeats = [self._repeats_in(stage) for stage in range(len(moments))]
        # Linking each moment to the next would do. The other pairs make the linear relaxation tighter.
        for end in range(1, len(moments) + 1):
            for start in range(end):
                self._link(start, end)
        costs = [
            Term(cost, repeat)
            for repeats in self._repeats
            for cost, repeat in zip(computation.costs, repeats, strict=True)
            if repeat is not False
        ]
        self.objective = Minimised(self._model, costs, 0)

    def _not_yet_run_at(self, moment: int) -> list[Literal]:
        computation = self._computation
        known = dict.fromkeys(computation.descendants(moment), True)
        known |= dict.fromkeys([moment, *computation.ancestors(moment)], False)
        literals = [known[each] if each in known else self._new() for each in range(computation.count)]
        for literal, before in zip(literals, computation.before, strict=True):
            for earlier in before:
                _add_implication(self._model, [literals[earlier]], [literal])
        return literals

    def _live_at(self, number: int, limit: int) -> list[Literal]:
        computation = self._computation
        moment = self._moments[number]
        operands = {*computation.reads[moment], *computation.makes[moment]}
        literals: list[Literal] = []
        held = []
        for value, maker in enumerate(computation.makers):
            if value in operands or (maker != ENTRY and self._not_yet_run[number][maker] is True):
                literals.append(value in operands)
            else:
                literals.append(self._new())
                held.append(Term(computation.sizes[value], literals[-1]))
        add_at_most(self._model, held, limit - computation.operand_bytes(moment))
        return literals

    def _repeats_in(self, stage: int) -> list[Literal]:
        literals = []
        for operator, repeatable in enumerate(self._computation.repeatable):
            still_not_run = self._not_yet_run[stage + 1][operator]
            _add_implication(self._model, [still_not_run], [self._not_yet_run[stage][operator]])
            literals.append(self._new() if repeatable and still_not_run is not True else False)
        return literals

    def _link(self, start: int, end: int) -> None:
        """What is read between two moments, or is live at the second, was live at the first or is made."""
        computation = self._computation
        runs = [self._runs_between(operator, start, end) for operator in range(computation.count)]
        for value, maker in enumerate(computation.makers):
            sources = [self._live[start][value], maker != ENTRY and runs[maker]]
            for need in (self._live[end][value], *(runs[reader] for reader in computation.readers[value])):
                _add_implication(self._model, [need], sources)

    def _runs_between(self, operator: int, start: int, end: int) -> Literal:
        new_at_start = self._not_yet_run[start][operator]
        new_at_end = self._not_yet_run[end][operator]
        if new_at_end is True or (new_at_start is True and new_at_end is False):
            return new_at_end is False
        repeats = [self._repeats[stage][operator] for stage in range(start, end)]
        if new_at_start is False and len(repeats) == 1:
            return repeats[0]
        runs = self._new()
        first_run = new_at_start - new_at_end
        self._model.add(runs >= first_run)
        self._model.add(runs <= first_run + sum(repeats))
        return runs

    def _new(self) -> Literal:
        return self._model.new_bool_var("")

    def order(self, solution: Solution) -> list[int]:
        """An order that makes the solution's choices. It may need more memory between the moments."""

        def chosen(literals: Sequence[Literal]) -> set[int]:
            return {number for number, literal in enumerate(literals) if solution.boolean_value(literal)}

        stages = []
        waiting = set(range(self._computation.count))
        for number, not_yet_run in enumerate(map(chosen, self._not_yet_run)):
            last = self._moments[number : number + 1]
            first_runs = [*sorted(waiting.difference(not_yet_run, last)), *last]
            stages.append(Stage(first_runs, chosen(self._repeats[number - 1]) if number else ()))
            waiting = not_yet_run
        return order_of_stages(self._computation, stages)
