"""A model with its plan, what can be done with that, and the part of the report that every format shares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from memplan import formats
from memplan.formats import COptions, FilePath, naming
from memplan.frontends._baselines import traffic_report
from memplan.frontends._embedded import with_header
from memplan.frontends._report import Line, Report, labelled, saving
from memplan.frontends._view import PlanView, Renamed
from memplan.graph._internal import GraphResult, peak_load, same_operators
from memplan.model import InputError, Problem, Result, Status, columns_of
from memplan.solver import Budget

if TYPE_CHECKING:
    from memplan.frontends._protocol import Model

_SEARCHES = {
    "given": "",
    "exact": "; an exact search found none with a lower peak",
    "bounded": "; a bounded search found none with a lower peak, but there may be one",
}
# About how long one piece of advice takes for each operator, and at most how much longer with reordering.
_ADVICE_SECONDS = 1e-4
_REORDERING_SECONDS = 0.4


@dataclass(frozen=True, kw_only=True, repr=False)
class PlannedModel(GraphResult):
    """A model with its plan. For TFLite Micro, ``objective`` is the head of the arena.

    It has all the attributes of a :class:`memplan.graph.GraphResult`. If the model was tiled, ``graph`` is
    the tiled graph.

    Attributes
    ----------
    verification
        What :meth:`verify` returned, if the model was planned with ``verify=True``.
    """

    verification: Any = field(default=None, compare=False)
    _model: Model = field(compare=False)
    # The time that the command's report may spend on advice.
    _budget: Budget = field(default_factory=Budget.begin, compare=False)

    @property
    def baseline(self) -> int:
        """The bytes that the model takes without memplan: by its runtime's own planner, or else first fit."""
        return self._model.baseline

    @cached_property
    def report(self) -> Mapping[str, Any]:
        """What ``memplan solve --json`` prints under ``model``, such as the whole arena and the traffic."""
        return self._report(Budget.begin()).data

    def write(self, path: FilePath, **options: Unpack[COptions]) -> None:
        """Save the planned model (``.tflite``, ``.cc``), or the plan in a format of :func:`memplan.write`.

        C source for an ONNX model has its weights as linked parameters.
        """
        with naming(path):
            self._model.check_output(self._model.path, self._model.options, Path(path))
            self._write(Path(path), options)

    def verify(self, *, invocations: int = 12, time_limit: float = 300.0) -> Any:
        """Run the original and the planned model in their real runtime, on the same random inputs.

        Each runs in a child process for at most ``time_limit`` seconds.

        Raises
        ------
        InvalidPlanError
            If an output or an inner tensor differs, or the planned model fails or hangs.
        InputError
            If the runtime is not installed, or cannot run the original.
        """
        with naming(self._model.path):
            return self._verify(invocations, time_limit)

    def __repr__(self) -> str:
        found = "no plan" if self.objective is None else f"{self.baseline:,} to {self.objective:,} bytes"
        return f"<PlannedModel {self._model.path.name!r}: {found}, {self.status}>"

    def _report(self, budget: Budget) -> Report:
        """The common report, then the front end's own. Advice that does not fit in ``budget`` is left out."""
        model = self._model
        problem = self.problem
        if self.result.interrupted:
            budget = budget.part(0)
        one_pool = len(problem.pools) == 1
        # With other flags a model would be rewritten differently, so loads of this rewrite would mislead.
        advised = one_pool and not model.rules.parallel and same_operators(self.graph, model.graph)
        other_flags = dict(_other_flags(self, budget)) if advised else {}
        peak_operator = _peak_operator(problem, self.result) if one_pool else None
        peak_operator = peak_operator and self._renamed.operators.get(peak_operator, peak_operator)
        weights = model.weights()
        costs = traffic_report(problem, self.result)
        own = self._own_report(budget)
        data = {
            "before": model.before,
            "after": self.objective,
            "reordered": bool(problem.origin.operator_order),
            "order_search": self.order_search,
            "sharing": list(problem.origin.sharing),
            "scope": self.scope,
            "cut_short": self.cut_short,
            "peak_operator": peak_operator,
            "weights": weights,
            "other_flags": other_flags,
            "verification": None,
            **({"traffic": asdict(costs.traffic)} if costs.traffic else {}),
            **own.data,
        }
        lines = [
            *(costs.lines or _size_lines(self, peak_operator)),
            *_schedule_lines(self, weights),
            *labelled("other flags", _advice(self.objective, other_flags)),
            *own.lines,
        ]
        return Report(lines, data, own.failed, costs.traffic)

    # A front end may override these.

    @property
    def _renamed(self) -> Renamed:
        return Renamed()

    def _own_report(self, budget: Budget) -> Report:
        """What this format adds to the common report. Advice that does not fit in ``budget`` is left out."""
        return Report()

    def _own_view(self, view: PlanView) -> PlanView:
        """Add what is special to this format to a picture of this plan."""
        return view

    def _verify(self, invocations: int, time_limit: float) -> Any:
        raise InputError(f"a {self._model.path.suffix} model cannot be verified")

    def _write(self, path: Path, options: COptions) -> list[Path]:
        """Returns the files that it wrote."""
        formats.write(path, self.problem, self.result, **options)
        return with_header(path)


def _peak_operator(problem: Problem, result: Result) -> str | None:
    """The first operator during which all the buffers of the peak are live, if there is one."""
    columns = columns_of(problem)
    peak = [columns.positions[name] for name in result.peaks[0].buffers] if result.peaks else []
    timed = [position for position in peak if columns.has_lifetime[position]]
    if not timed:
        return None
    start = max(0, columns.starts[timed].max())
    end = max(0, columns.ends[timed].min())
    return next(filter(None, problem.origin.operators[start:end]), None)


def _other_flags(planned: PlannedModel, budget: Budget) -> Iterator[tuple[str, int]]:
    """The peak load with each missing flag added, and with all of them. Offsets may not reach it."""
    plain_cost = _ADVICE_SECONDS * len(planned.graph.operator_order)
    for flags, rules in planned._model.looser_rules():
        cost = plain_cost + rules.reorder * min(_REORDERING_SECONDS, 20 * plain_cost)
        if cost < budget.seconds_left:
            yield flags, peak_load(planned.graph, rules)


def _size_lines(planned: PlannedModel, peak_operator: str | None) -> Iterator[Line]:
    before = planned._model.before
    after = planned.objective
    if before is not None:
        yield "before", f"{before:,} bytes ({planned._model.baseline_name})"
        if after is not None:
            yield "after", f"{after:,} bytes ({saving(before, after)})"
    if peak_operator:
        yield "peak at", f"operator {peak_operator}"


def _schedule_lines(planned: PlannedModel, weights: int) -> Iterator[Line]:
    model = planned._model
    origin = planned.problem.origin
    if weights:
        yield "weights", f"{weights:,} bytes, {_place_of_weights(planned)}"
    if model.rules.parallel:
        yield "order", "any that the dependencies allow, with independent operators at the same time"
    else:
        searched = _SEARCHES[planned.order_search] if model.before is not None else ""
        yield "order", ("reordered" if origin.operator_order else "the file's") + searched
    caveat = f"; {model.sharing_caveat}" if model.sharing_caveat else ""
    yield "sharing", " and ".join(origin.sharing) + caveat if origin.sharing else "none"
    status = planned.status
    proven = status in (Status.OPTIMAL, Status.INFEASIBLE)
    claims = f"'{status}' and the lower bound hold" if proven else "the lower bound holds"
    yield "scope", f"{claims} for {planned.scope}"
    if planned.cut_short:
        yield "", "the search of orders and sharing was cut short, so another choice may do better"


def _place_of_weights(planned: PlannedModel) -> str:
    if planned._model.options.count_weights:
        return "which start in the slowest pool; reading them counts as traffic"
    if len(planned.problem.pools) > 1:
        return "outside the pools; --count-weights counts reading them as traffic"
    return "outside the pool: they count towards no size or capacity here"


def _advice(reached: int | None, other_flags: dict[str, int]) -> Iterator[str]:
    for flags, load in other_flags.items():
        if reached is None:
            yield f"{flags}: the peak would be {load:,}"
        elif load < reached:
            yield f"{flags}: could save up to {reached - load:,} more (to {load:,})"
        else:
            yield f"{flags}: no saving in sight"
