"""What a command does with its input file, be it a problem or a model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from memplan import analysis, formats, frontends, solver
from memplan.cli._console import live_progress
from memplan.frontends import Line, ModelKeywords, Report, against, holder_lines, separated
from memplan.model import (
    InputError,
    InvalidPlanError,
    MemplanWarning,
    Plan,
    Problem,
    Progress,
    Result,
    split_dump,
    without_pins,
)
from memplan.solver import Solving

if TYPE_CHECKING:
    from memplan.formats import Dump
    from memplan.frontends import Model, PlannedModel, PlanView, SavedPlan
    from memplan.frontends.executorch import PlannedProgram
    from memplan.model import Claims, SpillPlan, SpillResult

# The rest of the limit is kept for adding up a spill plan's traffic.
_SPILL_SHARE = 0.95
_ALSO_FOR_PROBLEMS = ("capacity", "spill", "staged")
_NEEDS_POOLS = "it is a plan for several pools; give the --pool flags that it was solved with"


class Job:
    """A problem file with the command's flags. The file is read when it is first needed.

    It may be a compiler's ``dump``. If it is a ``model``, ``saved`` is the plan that was last read for it.
    """

    model: Model | None = None
    saved: SavedPlan | None = None

    def __init__(self, path: Path, keywords: ModelKeywords) -> None:
        self.path = path
        self.keywords = keywords
        self.options, self._solve_options = separated(keywords)
        self._solving = Solving.begin(**self._solve_options)

    @cached_property
    def dump(self) -> Dump | None:
        return frontends.read_dump(self.path) if frontends.is_dump(self.path) else None

    @cached_property
    def own_plan(self) -> Plan | None:
        """A dump's plan, or what a file's offsets spell out if they are not pins. It may be wrong."""
        return self.dump.plan if self.dump else None

    @cached_property
    def problem(self) -> Problem:
        """The problem that the latest plan is for."""
        problem = self.dump.problem if self.dump else formats.read(self.path)
        with formats.naming(self.path):
            return problem if self.options.capacity is None else problem.with_capacity(self.options.capacity)

    def solving(self, progress: Callable[[Progress], None] | None = None) -> Solving:
        """The flags, with what is left of the limit. It began when the file was opened."""
        return replace(self._solving, budget=self._solving.budget.after_reading(), progress=progress)

    def solve(self, warm_start: Path | None = None) -> Result | SpillResult:
        """Solve or spill, as the flags say, and show the progress on a terminal."""
        self.options.check_just_fit(self._solving.just_fit)
        with live_progress() as progress, formats.naming(self.path):
            solving = self.solving(progress)
            start = self.read_plan(warm_start) if warm_start else None
            if self.options.spill:
                solving = solving.share(_SPILL_SHARE)
                return solver.spill_within(self.problem, solving, self.options.staged, start)
            if start is None and self.fault_of_own_plan() is None:
                start = self.own_plan
            return solver.solve_within(self.problem, solving, start)

    def _plan_model(self, warm_start: Path | None) -> PlannedModel | PlannedProgram:
        with live_progress() as progress:
            return frontends.plan_model(
                self.path, warm_start=warm_start, **self.keywords | {"progress": progress}
            )

    def again_by(self, method: str) -> Job:
        """A job that plans the same buffers by another method, with a limit of its own."""
        spilling: ModelKeywords = {"spill": self.options.spill, "staged": self.options.staged}
        job = Job(self.path, {**self._solve_options, **spilling, "method": method})
        job.problem = self.problem
        job.dump = None
        return job

    def fault_of_own_plan(self) -> str | None:
        try:
            if self.own_plan is not None:
                analysis.validate(self.problem, self.own_plan)
        except InvalidPlanError as error:
            return str(error)
        return None

    def read_plan(self, path: Path) -> Plan:
        return frontends.read_static_plan(path, self.problem)

    def read_spill_plan(self, path: Path) -> tuple[SpillPlan | None, Claims] | None:
        """None if the file is not one that ``--spill`` writes."""
        return formats.read_spill_plan(path, self.problem) if len(self.problem.pools) > 1 else None

    def explain(self, result: Result | SpillResult) -> str:
        """The result's message, with buffers named as the user knows them."""
        return result.message

    def check_output(self, path: Path) -> None:
        """Refuse, before any time is spent, an output that ``write`` would refuse."""
        formats.check_plan_suffix(path)

    def report(self, result: Result | SpillResult) -> Report:
        """More to say about the result, with keys for ``--json``. It may raise, so it precedes ``write``."""
        return (
            _dump_report(self.dump, result) if self.dump else frontends.traffic_report(self.problem, result)
        )

    def write(self, path: Path, result: Result | SpillResult) -> list[Path]:
        """Returns the files that it wrote."""
        formats.write_solved(path, self.problem, result)
        return frontends.with_header(path)

    def view(self, result: Result | SpillResult) -> PlanView:
        """What a picture shows of the latest solve."""
        return self.own_view(frontends.result_view(self.problem, result))

    def own_view(self, view: PlanView) -> PlanView:
        """Add what is special to this kind of file to a picture of a plan for it."""
        return frontends.beside_dump(self.dump, view) if self.dump else view


class _ProgramJob(Job):
    """An ExecuTorch program."""

    _planned: PlannedProgram  # after a solve

    def solve(self, warm_start: Path | None = None) -> Result:
        self._planned = cast("PlannedProgram", self._plan_model(warm_start))
        self.dump = self._planned.original
        return self._planned.result

    def check_output(self, path: Path) -> None:
        frontends.executorch.check_program_output(self.path, path)

    def report(self, result: Result | SpillResult) -> Report:
        lines = frontends.executorch.program_lines(self._planned)
        dump = super().report(result)
        return Report([*dump.lines, *lines], {**dump.data, "model": self._planned.report})

    def write(self, path: Path, result: Result | SpillResult) -> list[Path]:
        self._planned.write(path)
        return [path]

    def view(self, result: Result | SpillResult) -> PlanView:
        return frontends.program_view(self._planned)


class _ModelJob(Job):
    """A model with an operator graph."""

    _planned: PlannedModel  # after a solve

    @cached_property
    def model(self) -> Model:  # type: ignore[override]
        return self._opened(frontends.open_model(self.path, self.options))

    @cached_property
    def problem(self) -> Problem:
        return self.model.problem()

    def solve(self, warm_start: Path | None = None) -> Result | SpillResult:
        self._planned = cast("PlannedModel", self._plan_model(warm_start))
        self.model = self._opened(self._planned._model)
        self.problem = self._planned.problem
        return self._planned.result

    def read_plan(self, path: Path) -> Plan:
        model = self.model
        with formats.naming(path):
            self.saved = model.saved_plan(path)
            self.problem = self.saved.problem()
        unasked = [name for name in self.saved.origin.sharing if name not in model.rules.names]
        _warn_of_sharing(model, f"{path} was planned with", unasked)
        if len(self.saved.plan.pool_sizes) > 1 and not self.options.pools:
            raise InputError(f"{path}: {_NEEDS_POOLS}")
        return self.saved.plan

    def read_spill_plan(self, path: Path) -> tuple[SpillPlan | None, Claims] | None:
        spilled = formats.read_spill_plan(path, Problem([], self.options.memories))
        if spilled is None:
            return None
        if len(self.options.pools) < 2:
            raise InputError(f"{path}: {_NEEDS_POOLS}")
        model = self.model
        with formats.naming(path):
            self.problem = model.spill_problem(path, spilled[0])
        return spilled

    def explain(self, result: Result | SpillResult) -> str:
        return self._planned._renamed.in_message(result.message)

    def check_output(self, path: Path) -> None:
        with formats.naming(self.path):
            front_end = frontends.front_end_of(self.path)
        with formats.naming(path):
            front_end.check_output(self.path, self.options, path)

    def report(self, result: Result | SpillResult) -> Report:
        with formats.naming(self.path):
            report = self._planned._report(self._planned._budget)
        return replace(report, data={"model": report.data})

    def write(self, path: Path, result: Result | SpillResult) -> list[Path]:
        with formats.naming(path):
            return self._planned._write(path, {})

    def view(self, result: Result | SpillResult) -> PlanView:
        return frontends.model_view(self._planned)

    def own_view(self, view: PlanView) -> PlanView:
        lines = [*view.lines, scope_line(self.problem)]
        view = replace(view, lines=lines, flags=self.options.sizing_flags)
        return self.saved.own_view(view) if self.saved else view

    @staticmethod
    def _opened(model: Model) -> Model:
        # Only solve has a report, and only as text; comparisons, pictures and JSON need the caveat too.
        _warn_of_sharing(model, "figures are for", model.rules.names)
        return model


def _dump_report(dump: Dump, result: Result | SpillResult) -> Report:
    holders = {peak.pool: frontends.holders_of(dump, peak) for peak in result.peaks}
    own = f"{dump.objective:,}" if result.objective is None else against(dump.objective, result.objective)
    lines = [(dump.tool, own)]
    if peaks := result.peaks:
        lines += holder_lines(holders[max(peaks, key=lambda peak: peak.load).pool])
    lines += [("note", note) for note in dump.notes]
    data = {"tool": dump.tool, "objective": dump.objective, "holders": holders, "notes": dump.notes}
    return Report(lines, {"dump": data})


def scope_line(problem: Problem) -> Line:
    """What the check of a model's saved plan holds for."""
    target = f", on the target {problem.origin.target}" if problem.origin.target else ""
    return "scope", f"the status and the lower bound hold for this plan's order and sharing{target}"


def _warn_of_sharing(model: Model, opening: str, names: Iterable[str]) -> None:
    flags = " and ".join(f"--{name}" for name in names)
    if flags and model.sharing_caveat:
        warnings.warn(f"{opening} {flags}: {model.sharing_caveat}", MemplanWarning, stacklevel=1)


def open_job(path: Path, keywords: ModelKeywords, ignore_offsets: bool = False) -> Job:
    """A problem, a dump or a model, with the command's flags. A flag for another kind is an error."""
    if frontends.is_program(path):
        program = _ProgramJob(path, keywords)
        with formats.naming(path):
            frontends.executorch.check_options(program.options)
        return program
    if frontends.is_model(path):
        if ignore_offsets:
            raise InputError(
                f"{path}: --ignore-offsets is only for problem files; a model's tensors are not pinned"
            )
        return _ModelJob(path, keywords)
    job = Job(path, keywords)
    if given := [name for name in job.options.given() if name not in _ALSO_FOR_PROBLEMS]:
        suffixes = ", ".join(frontends.MODEL_SUFFIXES)
        raise InputError(f"{path}: `{given[0]}` is only for model files ({suffixes})")
    # Read it now. Programs and models wait, because plan_model reads those for itself.
    problem = job.problem
    if ignore_offsets and not job.dump:
        job.problem, job.own_plan = split_dump(problem) or (without_pins(problem), None)
    return job
