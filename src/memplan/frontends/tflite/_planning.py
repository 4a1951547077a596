"""Plans that the runtime will reproduce, and that are never larger than its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memplan.frontends import ModelOptions, SavedPlan
from memplan.frontends.tflite._arena import largest
from memplan.frontends.tflite._model import TfliteModel, head_of
from memplan.frontends.tflite._plan import TflitePlan, TfliteSource
from memplan.frontends.tflite._scratch import SolveForRuntime
from memplan.graph._internal import Graph, Rules, Start, plan_graph, schedule_of_plan, to_problem
from memplan.model import InputError
from memplan.solver import Solving


def plan_tflite(
    source: TfliteSource,
    file: TfliteModel,
    options: ModelOptions,
    solving: Solving,
    starts: Sequence[SavedPlan] = (),
    tiled: Graph | None = None,
) -> TflitePlan:
    """Choose the order, sharing and offsets that ``options`` allow.

    ``file`` is the model of ``source``. If it is a tiling of that, ``tiled`` is its graph with the sharing
    that it was made for, and the caller judges whether it gains anything.
    """
    before = largest(source.file.built_in_arenas.values())
    goal = before.limited if options.arena is None else min(before.limited, options.arena)
    graph = tiled or file.graph
    rules = Rules(options.in_place, options.overlap, options.reorder)
    known = list(_starts(file, graph, options, rules, starts))
    solver = SolveForRuntime(file, goal)
    found = plan_graph(graph, rules, solving, pools=options.memories, starts=known, solver=solver)
    found = replace(found, problem=file.marked(found.problem))
    planned = TflitePlan(**vars(found), _model=source, _file=file)
    if found.result.plan is None:
        return planned
    offsets = file.offsets_in(found.result.plan)
    arenas = file.arenas(offsets, found.schedule.order)
    after = largest(arenas.values())
    if tiled is None and not file.built_in_overrun and after.limited >= before.limited:
        built_in_head = head_of(file.built_in_plan)
        if found.objective == built_in_head:
            return replace(planned, arenas=file.built_in_arenas, data=file.without_plan())
        # Start-up, or another build, can need more under a plan that lowers this build's head.
        if after.limited > before.limited and built_in_head <= (options.capacity or built_in_head):
            return _more_plainly(source, file, options, solving)
    if cause := file.overrun(offsets, found.schedule.order) or next(file.misread(offsets), None):
        raise InputError(f"no safe plan was found: {cause}")
    data = file.with_plan(found.graph, found.result.plan, found.schedule.rules)
    return replace(planned, arenas=arenas, data=data, offline_plan=True)


def _more_plainly(
    source: TfliteSource, file: TfliteModel, options: ModelOptions, solving: Solving
) -> TflitePlan:
    """A plan in the file's order or, if that was tried, the built-in planner's."""
    if options.reorder:
        return plan_tflite(source, file, replace(options, reorder=False), solving)
    built_in = replace(
        solving, method=lambda _: file.built_in_plan_in(options.memories[0].name), engines=None
    )
    unshared = replace(options, in_place=False, overlap=False)
    return plan_tflite(source, file.rewritten(file.without_plan()), unshared, built_in)


def _starts(
    file: TfliteModel, graph: Graph, options: ModelOptions, rules: Rules, saved: Sequence[SavedPlan]
) -> Iterator[Start]:
    """The built-in plan, the file's and the warm starts. Scratch is placed anew, as the target may differ."""
    if not file.built_in_overrun:
        built_in = file.built_in_plan_in(options.memories[0].name)
        yield Start(schedule_of_plan(graph, Rules(), built_in), built_in, "the built-in planner's")
    plans = [(graph.operator_order, file.stored_offsets, "the one in the file")]
    plans += [(each.graph.operator_order, file.offsets_in(each.plan), "") for each in saved]
    for order, offsets, origin in plans:
        if offsets is not None and not file.overrun(offsets, order):
            plan = file.layout(to_problem(graph.with_order(order), pools=options.memories), offsets)
            yield Start(schedule_of_plan(graph, rules, plan, order), plan, origin)
