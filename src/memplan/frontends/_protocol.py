"""What a front end provides: a subclass of :class:`Model`, and if need be one of ``PlannedModel``.

Only ``Model.read`` must be written. The defaults plan the graph as it is, compare the plan with first fit,
and save it in the formats of ``memplan.write``.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from memplan import formats
from memplan.frontends._options import ModelOptions, flag_of
from memplan.frontends._planned import PlannedModel
from memplan.frontends._view import PlanView, baseline_view
from memplan.graph._internal import (
    Graph,
    Rules,
    Schedule,
    Start,
    all_operators,
    buffer_sizes,
    first_schedule,
    plan_graph,
    plan_spills,
    replay_schedule,
    same_operators,
    schedule_of_plan,
    schedule_problem,
    spill_problem_of,
    to_problem,
    with_weights,
)
from memplan.heuristics import GREEDY_PLANNERS
from memplan.model import (
    InputError,
    Origin,
    Plan,
    Pool,
    Problem,
    SpillPlan,
    with_origin,
)
from memplan.solver import Solving


@dataclass(frozen=True)
class SavedPlan:
    """A plan for ``model`` from a file, not yet validated. ``graph`` is in the order that the file records.

    ``graph`` may be a rewritten one, such as a tiled model's. ``origin`` is what the file says it relies on.
    """

    model: "Model"
    graph: Graph
    plan: Plan
    origin: Origin = field(default_factory=Origin)

    @cached_property
    def _scheduled(self) -> tuple[Graph, Schedule]:
        """The graph that the plan is for, and its order with the pairs that its offsets share."""
        model = self.model
        graph = model.counted(model.graph if same_operators(self.graph, model.graph) else self.graph)
        names = [*self.origin.sharing, *model.rules.names]
        rules = replace(model.rules, in_place="in-place" in names, overlap="overlap" in names)
        return graph, schedule_of_plan(graph, rules, self.plan, self.graph.operator_order)

    def problem(self) -> Problem:
        """The problem that the plan must solve. Its ``origin`` says what the plan relies on."""
        problem = schedule_problem(*self._scheduled, self.model.options.memories)
        return with_origin(
            problem, replace(problem.origin, target=self.origin.target, tiled=self.origin.tiled)
        )

    def replay(self) -> None:
        """Follow a valid plan step by step; raise ``InvalidPlanError`` if an operator reads wrong bytes."""
        replay_schedule(*self._scheduled, self.plan)

    def own_view(self, view: PlanView) -> PlanView:
        """Add what is special to the model's format to a picture of this plan."""
        return view


class Model(ABC):
    """A model file as read with ``options``. ``graph`` has its operators in the file's order."""

    # Those of the options for particular formats that this format takes.
    takes: ClassVar[frozenset[str]] = frozenset()
    # What ``in_place`` and ``overlap`` assume of the kernels. It is empty if the kernels' rules are known.
    sharing_caveat: ClassVar[str] = "such sharing is safe only if your kernels allow it"

    def __init__(self, path: Path, options: ModelOptions, graph: Graph) -> None:
        self.path = path
        self.options = options
        self.graph = graph

    @classmethod
    @abstractmethod
    def read(cls, path: Path, options: ModelOptions) -> Self:
        """Open the file. The graph has ``options.scratch`` applied. The caller names the file in errors."""

    @classmethod
    def read_plan(cls, path: Path, problem: Problem) -> Plan:
        """The plan that a file of this format holds, for ``memplan.read_plan``."""
        raise InputError(f"a {path.suffix} file holds no plan")

    @property
    def holds_plan(self) -> bool:
        """Whether this file itself holds a plan."""
        return False

    @property
    def rules(self) -> Rules:
        options = self.options
        return Rules(options.in_place, options.overlap, options.reorder, options.parallel)

    @property
    def offers(self) -> tuple[str, ...]:
        """The rules that a report may advise adding."""
        return "reorder", "in_place", "overlap"

    def looser_rules(self) -> Iterator[tuple[str, Rules]]:
        """Each flag on offer that was not given, and then all of those together, with the rules they give."""
        missing = [name for name in self.offers if not getattr(self.rules, name)]
        for added in [[name] for name in missing] + ([missing] if len(missing) > 1 else []):
            yield " ".join(map(flag_of, added)), replace(self.rules, **dict.fromkeys(added, True))

    @property
    def baseline_name(self) -> str:
        return "first fit with no sharing"

    @property
    def baseline(self) -> int:
        """The bytes that the model takes without memplan."""
        return sum(self._first_fit.pool_sizes.values())

    @cached_property
    def _first_fit(self) -> Plan:
        return GREEDY_PLANNERS["first-fit"](self._plain_problem())

    def _plain_problem(self) -> Problem:
        pool = Pool(self.options.memories[0].name)
        return to_problem(self.graph, parallel=self.options.parallel, pools=[pool])

    def view_before(self, after: PlanView) -> PlanView | None:
        """The baseline's plan, to be drawn beside ``after``. There is none for several pools."""
        if len(self.options.memories) > 1:
            return None
        view = baseline_view(self._plain_problem(), self._first_fit, "first fit, with no sharing")
        return replace(view, flags=self.options.sizing_flags)

    def weights(self) -> int:
        """The bytes of the constants that operators read from outside the pools."""
        operators = all_operators(self.graph)
        sizes = buffer_sizes(self.graph)
        read = {name for operator in operators for name in operator.inputs}
        read -= {*self.graph.inputs, *(name for operator in operators for name in operator.mutates)}
        external = (value.name for value in self.graph.values if value.kind == "external")
        return sum(sizes.get(name, 0) for name in external if name in read)

    @property
    def before(self) -> int | None:
        """The baseline, or None for several pools, where there is none to compare with."""
        return self.baseline if len(self.options.memories) == 1 else None

    def plan(self, starts: Sequence[SavedPlan], solving: Solving) -> PlannedModel:
        """The best order, sharing and offsets that the options allow, and never worse than the baseline."""
        graph = self.counted(self.graph)
        rules = self.rules
        known = [
            Start(schedule_of_plan(graph, rules, start.plan, start.graph.operator_order), start.plan)
            for start in starts
            if same_operators(start.graph, graph)
        ]
        if self.before is not None:
            unshared = Schedule(graph.operator_order, parallel=rules.parallel)
            known.append(Start(unshared, self._first_fit, "first fit's with no sharing"))
        found = plan_graph(graph, rules, solving, pools=self.options.memories, starts=known)
        return PlannedModel(**vars(found), _model=self)

    def spill(self, solving: Solving) -> PlannedModel:
        """Plan with moves between the pools."""
        options = self.options
        if len(options.pools) < 2:
            raise InputError("spilling needs a fast and a slow memory; name both with `pools`")
        if refused := [name for name in options.given() if name in ("overlap", "parallel")]:
            raise InputError(
                f"spilling moves whole tensors in one fixed order, so it does not take `{refused[0]}`"
            )
        found = plan_spills(self.counted(self.graph), self.rules, solving, options.pools, options.staged)
        return PlannedModel(**vars(found), _model=self)

    def saved_plan(self, path: Path) -> SavedPlan:
        """The plan for this model in another file."""
        if path == self.path:
            raise InputError(
                "such a model holds no plan of its own; name one, as in: memplan check MODEL PLAN"
            )
        origin = formats.read_origin(path)
        graph = self.graph.with_order(origin.operator_order or self.graph.operator_order)
        plan = formats.read_plan(path, to_problem(self.counted(graph), pools=self.options.memories))
        return SavedPlan(self, graph, plan, origin)

    def problem(self) -> Problem:
        """The problem of a promising schedule, without a solve."""
        graph = self.counted(self.graph)
        return schedule_problem(graph, first_schedule(graph, self.rules), self.options.memories)

    def spill_problem(self, path: Path, plan: SpillPlan | None) -> Problem:
        """The problem for spilling, with the order and the sharing of a saved plan."""
        origin = formats.read_origin(path)
        rules = Rules(in_place="in-place" in (*origin.sharing, *self.rules.names))
        order = origin.operator_order or self.graph.operator_order
        graph = self.counted(self.graph)
        return spill_problem_of(graph, rules, plan, order, self.options.memories)

    def counted(self, graph: Graph) -> Graph:
        """``graph``, with its weights if the options count them."""
        return with_weights(graph) if self.options.count_weights else graph

    @classmethod
    def check_output(cls, model: Path, options: ModelOptions, path: Path) -> None:
        """Refuse, before the model is read, a file that its plan could not be written to."""
        if path.suffix.lower() == ".tflite":
            raise InputError("only a .tflite model can be written as .tflite")
        if options.reorder and path.suffix.lower() == ".csv":
            raise InputError(
                "CSV cannot record the operator order, without which the plan is wrong; "
                "with `reorder`, write .json, .h, .c or .tflite"
            )
        formats.check_plan_suffix(path)
