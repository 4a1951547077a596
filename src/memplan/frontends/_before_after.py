"""For each kind of result: the view of its plan, and of the plan that it replaces."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from memplan.formats import Dump
from memplan.frontends._baselines import first_fit_plan, unmoved_traffic
from memplan.frontends._planned import PlannedModel
from memplan.frontends._protocol import Model
from memplan.frontends._scoring import Score
from memplan.frontends._view import AFTER, BEFORE, PlanView, Repeat, baseline_view, result_view
from memplan.frontends.executorch import PlannedProgram, program_lines
from memplan.graph import Graph, GraphResult, RecomputationResult, solve_graph
from memplan.model import InputError, Problem, Result, SpillPlan, SpillResult, Status
from memplan.solver import Budget

# A result that holds its own problem.
WholeResult = GraphResult[Result | SpillResult] | PlannedProgram | Score | Dump

# Recomputation chooses only an order. This much work goes into offsets for each of its two pictures.
_PLACING_WORK = 1


def views_of(found: object) -> list[PlanView]:
    """The plan that was there before, if there is one, and then the result's own."""
    if isinstance(found, PlannedModel):
        after = model_view(found)
        return paired(view_before(found._model, after), after)
    if isinstance(found, GraphResult):
        after = _graph_view(found)
        return paired(view_without_moves(after), after)
    if isinstance(found, PlannedProgram):
        return [dump_view(found.original), program_view(found)]
    if isinstance(found, Score):
        return [dump_view(found.dump), _score_view(found)]
    if isinstance(found, Dump):
        return [dump_view(found)]
    raise InputError(
        f"a {type(found).__name__} cannot be drawn alone: give a problem before its plan or result, "
        "and a graph before its result for `max_peak`"
    )


def view_before(model: Model | None, after: PlanView) -> PlanView | None:
    """The plan that ``after`` replaces: a model's baseline, or for a plan that spills, one with no moves."""
    return (model and model.view_before(after)) or view_without_moves(after)


def paired(before: PlanView | None, after: PlanView) -> list[PlanView]:
    return [before, replace(after, title=AFTER)] if before else [after]


# Models


def _graph_view(found: GraphResult[Result | SpillResult]) -> PlanView:
    view = result_view(found.problem, found.result)
    scope = "scope", f"the status and the lower bound hold for {found.scope}"
    return replace(view, lines=[*view.lines, scope])


def model_view(planned: PlannedModel) -> PlanView:
    flags = planned._model.options.sizing_flags
    view = planned._own_view(replace(result_view(planned.problem, planned.result), flags=flags))
    report = planned._report(Budget.begin().part(0))  # A picture has no room for advice on other flags.
    return replace(view, lines=[*view.lines, *report.lines])


# Other tools' plans


def dump_view(dump: Dump) -> PlanView:
    view = baseline_view(dump.problem, dump.plan, dump.tool)
    view = replace(view, objective=dump.objective, lines=[(dump.tool, f"{dump.objective:,} bytes")])
    return replace(beside_dump(dump, view), title=dump.title)


def beside_dump(dump: Dump, view: PlanView) -> PlanView:
    """Add the dump's notes and sources to ``view``, which shows a plan for the dump's buffers."""
    notes = (("note", note) for note in dump.notes)
    return replace(view, title="memplan", lines=[*view.lines, *notes], sources=dump.sources)


def program_view(planned: PlannedProgram) -> PlanView:
    view = result_view(planned.problem, planned.result)
    return beside_dump(planned.original, replace(view, lines=[*view.lines, *program_lines(planned)]))


def _score_view(found: Score) -> PlanView:
    objective = sum(found.plan.pool_sizes.values())
    status = Status.OPTIMAL if objective == found.lower_bound else Status.FEASIBLE
    result = Result(status, found.plan, objective, found.lower_bound, searched=found.lower_bound < found.best)
    return beside_dump(
        found.dump, replace(result_view(found.dump.problem, result), whose="planned by memplan")
    )


# Spilling and recomputation


def view_without_moves(after: PlanView) -> PlanView | None:
    """First fit's plan, in which no buffer moves, to be drawn beside one that spills. Otherwise None."""
    if not isinstance(after.plan, SpillPlan):
        return None
    problem = after.problem
    plan = first_fit_plan(problem)
    if plan is None:
        return None
    view = baseline_view(problem, plan, "first fit, with no moves")
    traffic = unmoved_traffic(problem, plan)
    return replace(
        view, objective=traffic, lines=[("objective", f"{traffic:,} (traffic)")], flags=after.flags
    )


def recomputation_views(graph: Graph, found: RecomputationResult) -> list[PlanView]:
    """``graph`` in its given order, and in the order that was found for it."""
    if found.graph is None or found.schedule is None:
        raise InputError(f"the result is {found.status}, so there is no order to draw")
    if set(found.schedule.order) != set(graph.operator_order):
        raise InputError("the result is for another graph: their operators differ")
    before = _placed(graph)
    after = _placed(found.graph)
    lines = [("status", found.status), ("recomputation", found.message)]
    if found.cut_short:
        lines.append(("search", "cut short before the gap was closed; a higher limit may narrow it"))
    repeats = list(_repeats(found.graph, found.schedule.order, after.problem))
    peak = "peak", f"{found.plain_peak:,} bytes"
    return [
        replace(before, title=BEFORE, whose="the given order", lines=[peak, *before.lines], is_before=True),
        replace(
            after,
            title=AFTER,
            lines=[*lines, *after.lines],
            cut_short=found.cut_short,
            flags=[f"max_peak={found.max_peak}"],
            repeats=repeats,
        ),
    ]


def _placed(graph: Graph) -> PlanView:
    placed = solve_graph(graph, work_limit=_PLACING_WORK)
    view = result_view(placed.problem, placed.result)
    offsets = f"{view.objective:,} bytes ({placed.status}), found for this picture"
    return replace(view, lines=[("offsets", offsets)], cut_short=False)


def _repeats(unrolled: Graph, order: Sequence[str], problem: Problem) -> Iterator[Repeat]:
    originals = dict(zip(unrolled.operator_order, order, strict=True))
    made = defaultdict(list)
    for buffer in problem.buffers:
        if buffer.lifetime:
            made[buffer.lifetime[0]].append(buffer.name)
    for step, run in enumerate(problem.origin.operators):
        if originals.get(run, run) != run:
            yield Repeat(step, originals[run], made[step])
