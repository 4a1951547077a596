"""The front end for TFLite Micro models, as ``.tflite`` files or C arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from memplan import formats
from memplan.frontends import Model, ModelOptions, PlannedModel, PlanView, SavedPlan
from memplan.frontends._options import TFLITE_OPTIONS
from memplan.frontends.tflite._edges import with_int8_edges
from memplan.frontends.tflite._firmware import SOURCE_SUFFIXES, check_header, holds_model
from memplan.frontends.tflite._identity import is_tiling_of
from memplan.frontends.tflite._model import TfliteModel, head_of
from memplan.frontends.tflite._plan import TfliteSource
from memplan.frontends.tflite._planning import plan_tflite
from memplan.frontends.tflite._rewriting import require_schema
from memplan.frontends.tflite._verification import require_interpreter
from memplan.frontends.tflite._views import built_in_view, held_view, named_as_in, with_arenas
from memplan.frontends.tflite.targets import ANY, TARGETS, target_named
from memplan.frontends.tflite.tiling._planning import plan_tiled, tiling_hint
from memplan.graph._internal import has_value, to_problem
from memplan.model import InputError, InvalidPlanError, Origin, Plan, Problem, SpillPlan
from memplan.solver import Solving


def _is_for_the_runtime(options: ModelOptions) -> bool:
    """TFLite Micro has one arena, and runs one operator at a time."""
    return len(options.memories) == 1 and not options.parallel


@dataclass(frozen=True)
class _SavedLayout(SavedPlan):
    """``model`` has the target and the outputs that the plan was made for.

    ``planned`` is the file that holds the plan, if that is a model.
    """

    model: TfliteSource
    planned: TfliteModel | None = None

    def replay(self) -> None:
        """A planned model must also be right on the other builds of its target."""
        super().replay()
        if self.planned and (fault := self.planned.fault()):
            raise InvalidPlanError(fault)

    def own_view(self, view: PlanView) -> PlanView:
        file = self.model.file
        if not _is_for_the_runtime(self.model.options):
            return view
        if self.planned is None:
            return with_arenas(view, file, file.arenas(file.offsets_in(self.plan), self.graph.operator_order))
        return held_view(named_as_in(self.model.original, file, view), self.planned)


class TfliteFrontEnd(TfliteSource):
    takes = frozenset({"verify", *TFLITE_OPTIONS})
    sharing_caveat = ""

    @classmethod
    def read(cls, path: Path, options: ModelOptions) -> Self:
        if options.parallel and (
            asked := {"arena", "tile", "verify", "int8_io", "split_arena"}.intersection(options.given())
        ):
            raise InputError(
                f"TFLite Micro runs one operator at a time, so `{min(asked)}` excludes `parallel`"
            )
        if options.tile or options.int8_io:
            require_schema()
        if options.verify:
            require_interpreter()
        target = None if options.target is None else target_named(options.target)
        original = TfliteModel.read(path, options.scratch, target).keeping(options.keep)
        if original.is_from_vela:
            raise InputError(
                "it was compiled by Vela for an Ethos-U, whose commands hold the addresses of Vela's plan; "
                "another plan would break it, but memplan arena gives its arena"
            )
        if options.split_arena:
            original = replace(original, split=True)
        if options.arena is not None:
            original = original.on_neediest_build()  # It is the largest arena that must fit.
        return cls(path, options, with_int8_edges(original) if options.int8_io else original, original)

    @classmethod
    def read_plan(cls, path: Path, problem: Problem) -> Plan:
        return TfliteModel.read(path).stored_plan(problem)

    @property
    def holds_plan(self) -> bool:
        return self.file.stored_offsets is not None

    @property
    def offers(self) -> tuple[str, ...]:
        return tuple(name for name in super().offers if name != "overlap" or self.file.target is not ANY)

    @property
    def baseline_name(self) -> str:
        build = f", on {self.file.build.name}" if self.file.target is ANY else ""
        return f"head with the built-in planner{build}"

    @property
    def before(self) -> int | None:
        if _is_for_the_runtime(self.options):
            # The report needs these too, so their time must count towards the limit.
            _ = self.original.built_in_arenas
        return super().before

    @property
    def baseline(self) -> int:
        return super().baseline if self.options.parallel else head_of(self.original.built_in_plan)

    def weights(self) -> int:
        """Tensors that share a buffer count once."""
        bodies = self.file.contents.bodies
        read = (body.tensors[n].data for body in bodies for node in body.nodes for n in node.inputs if n >= 0)
        return sum({id(data): len(data) for data in read}.values())

    def problem(self) -> Problem:
        self._check_overlap()
        return self.file.marked(super().problem())

    def spill(self, solving: Solving) -> PlannedModel:
        planned = super().spill(solving)
        return replace(planned, problem=self.file.marked(planned.problem))

    def spill_problem(self, path: Path, plan: SpillPlan | None) -> Problem:
        model = self._as_saved_in(path)
        return model.file.marked(Model.spill_problem(model, path, plan))

    def _as_saved_in(self, path: Path) -> "TfliteFrontEnd":
        """The model on the target of the options or, if they name none, on the one that a plan records."""
        recorded = None if self.options.target else formats.read_origin(path).target
        file = self.file.on(target_named(recorded) if recorded else self.file.target)
        return TfliteFrontEnd(self.path, self.options, file, self.original)

    def plan(self, starts: Sequence[SavedPlan], solving: Solving) -> PlannedModel:
        self._check_overlap()
        options = self.options
        if not _is_for_the_runtime(options):
            planned = super().plan(starts, solving)
            return replace(planned, problem=self.file.marked(planned.problem))
        self._check_plannable(starts)
        if options.arena is not None and options.capacity is None:
            # With no capacity to fit in, the first plan would end the search.
            solving = replace(solving, just_fit=False)
        if options.tile:
            return plan_tiled(self, solving, starts)
        untiled = plan_tflite(self, self.file, options, solving, starts)
        return replace(untiled, _tiling_hint=partial(tiling_hint, untiled))

    def _check_overlap(self) -> None:
        if self.options.overlap and self.file.target is ANY:
            names = ", ".join(name for name in TARGETS if name != ANY.name)
            raise InputError(
                f"which overlap is safe depends on the kernels, so `overlap` needs `target`: one of {names}"
            )

    def _check_plannable(self, starts: Sequence[SavedPlan]) -> None:
        if self.original.stored_offsets is not None and self.original.stored_rules is None:
            raise InputError(
                "it has an offline plan that memplan did not write, and code may be compiled against those "
                "addresses; plan the model as it was before that tool"
            )
        if cause := self.file.wrong_strip():
            raise InputError(f"{cause}; tile the original again for this target")
        if any(start.origin.tiled for start in starts):
            raise InputError(
                "a tiled model cannot be a warm start for its original; solve the tiled one itself"
            )

    def saved_plan(self, path: Path) -> SavedPlan:
        """Unless the options name a target, the plan is read for the one that it records."""
        if holds_model(path):
            return self._plan_in_model(path)
        model = self._as_saved_in(path)
        saved = Model.saved_plan(model, path)
        origin = replace(saved.origin, target=model.file.target.name)
        return _SavedLayout(model, saved.graph, saved.plan, origin)

    def _plan_in_model(self, path: Path) -> SavedPlan:
        target = None if self.options.target is None else self.file.target
        planned = TfliteModel.read(path, None, target)
        ours = with_int8_edges(self.file) if any(planned.converted_edges(self.file)) else self.file
        tiled = is_tiling_of(planned.contents, ours.contents)
        if tiled:
            file = TfliteModel.read(path, self.options.scratch, target)
        else:
            kept = planned.graph.outputs[len(self.graph.outputs) :]
            file = ours.on(planned.target).keeping([name for name in kept if has_value(self.graph, name)])
        graph = file.order_of(planned)
        sharing = tuple(planned.stored_rules.names) if planned.stored_rules else ()
        origin = Origin(sharing=sharing, target=planned.target.name, tiled=tiled)
        model = TfliteFrontEnd(self.path, self.options, file, self.original)
        return _SavedLayout(model, graph, planned.stored_plan(to_problem(graph)), origin, planned)

    def view_before(self, after: PlanView) -> PlanView | None:
        if not _is_for_the_runtime(self.options):
            return super().view_before(after)
        target = after.problem.origin.target or self.file.problem_target
        file = self.original if target == self.file.problem_target else self.original.on(target_named(target))
        return replace(built_in_view(file, self.options.memories[0].name), flags=self.options.sizing_flags)

    @classmethod
    def check_output(cls, model: Path, options: ModelOptions, path: Path) -> None:
        if (options.tile or options.int8_io) and not holds_model(path):
            raise InputError("a plan alone is no use without the rewritten model; write .tflite or .cc")
        if not holds_model(path):
            super().check_output(model, options, path)
        elif not _is_for_the_runtime(options):
            kind = "parallel execution" if options.parallel else "several pools"
            raise InputError(
                f"a .tflite file holds one arena, for one operator at a time, so it cannot record a plan "
                f"for {kind}; write .json, .csv, .h or .c"
            )
        elif path.suffix.lower() in SOURCE_SUFFIXES:
            check_header(path, [model])
