"""``memplan plot``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import click

from memplan import frontends, solver
from memplan.cli import _options as flag
from memplan.cli._console import show
from memplan.cli._job import Job, open_job
from memplan.cli._options import PATH, check_destination, pools_from
from memplan.formats import atomic_output, naming, read_claims, write_text
from memplan.frontends import ModelKeywords, PlanView, is_model
from memplan.model import (
    InputError,
    InvalidPlanError,
    NoPlanError,
    Plan,
    Result,
    SpillResult,
    Status,
    distinct,
    plain,
    require,
    split_dump,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
# Names stay searchable text, and the same picture gives the same bytes.
_SAVE_SETTINGS: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "memplan"}


class View(StrEnum):
    MAP = "map"
    GRAPH = "graph"
    PROGRESS = "progress"


@click.command()
@click.argument("file", type=PATH)
@click.argument("plan", type=PATH, required=False)
@flag.output("A .png, .svg, .pdf or interactive .html file.", required=True)
@click.option(
    "--view",
    type=click.Choice(View, case_sensitive=False),
    default=View.MAP,
    help="The memory map (the default), the interference graph, or plan and bound over time.",
)
@click.option(
    "--pool",
    multiple=True,
    metavar="NAME[=SIZE]",
    help="Map only this pool. For a model, sizes or several names give its memories, as in solve.",
)
@click.option("--beside", metavar="M", help="Also map this method's plan, on the left.")
@flag.method
@flag.limits()
@flag.seed
@flag.capacity
@flag.ignore_offsets
@flag.spill
@flag.staged
@flag.for_models(without=["verify", "arena", "pool"])
def plot(
    file: Path,
    plan: Path | None,
    output: Path,
    view: View,
    pool: Sequence[str],
    beside: str | None,
    ignore_offsets: bool,
    **keywords: Unpack[ModelKeywords],
) -> None:
    """Draw a plan's memory map, the interference graph, or the progress of a solve.

    FILE is a problem, a model or a dump. Without PLAN it is solved, unless it is a model that holds a plan.

    A model is drawn before and after planning, and a dump beside memplan's plan for the same buffers. To see
    what tiling did, name the original model and then the tiled one. The exit status is that of solve.
    """
    from memplan.study import plot as pictures

    only_pool = None
    if is_model(file) and (len(pool) > 1 or any("=" in text for text in pool)):
        keywords["pools"] = pools_from(pool)
    elif len(pool) > 1:
        raise InputError("--pool picks one pool to map; leave it out to map them all")
    elif pool:
        only_pool = pool[0]
    _check_request(output, view, bool(plan or only_pool or beside or keywords["spill"]))
    job = open_job(file, keywords, ignore_offsets)
    dump = None if ignore_offsets or is_model(file) else split_dump(job.problem)
    if dump:
        job.problem, job.own_plan = dump
    if view is View.GRAPH:
        if job.options.reorder or job.options.tile:
            _solved(job)
        with naming(file):
            save_figure(pictures.interference(job.problem), output)
    elif view is View.PROGRESS:
        save_figure(pictures.progress(cast(Result, _solved(job))), output)
    else:
        asks_for_a_solve = any(job.options.given()) or keywords["method"] != "auto"
        if not plan and not asks_for_a_solve and job.model and job.model.holds_plan:
            plan = file
            show(f"Drawing the plan that {plain(str(file))} holds")
        views = _views(job, plan, beside, with_own=bool(dump or job.dump) and not ignore_offsets)
        if output.suffix.lower() == ".html":
            write_text(output, pictures.interactive_map(views, pool=only_pool))
        else:
            save_figure(pictures.side_by_side(views, pool=only_pool), output)
    show(f"Wrote {plain(str(output))}")


def _check_request(output: Path, view: View, has_map_flags: bool) -> None:
    """Refuse what cannot be drawn before any time goes into solving."""
    check_destination(output, (".png", ".svg", ".html", ".pdf"), [])
    if view is not View.MAP and has_map_flags:
        raise InputError(f"PLAN, --pool, --beside and --spill are for the memory map, not for --view {view}")
    if output.suffix.lower() != ".html":
        prepare_figures()
    elif view is not View.MAP:
        raise InputError(f"{output}: an HTML page holds only the memory map; use .png or .svg")


def _views(job: Job, saved: Path | None, beside: str | None, with_own: bool) -> dict[str, PlanView]:
    """What to draw from left to right, by title. The last is the plan that was asked for."""
    views = [_own_view(job, job.own_plan)] if with_own and job.own_plan else []
    asked = _saved_view(job, saved) if saved else _solved_view(job)
    if beside:
        views.append(_view_beside(job, beside, asked))
    if views:
        views.append(asked)
    elif saved != job.path and (before := frontends.view_before(job.model, asked)):
        views = frontends.paired(before, asked)
    else:
        views = [replace(asked, title=job.problem.name)]
    return dict(zip(distinct(view.title for view in views), views, strict=True))


def _own_view(job: Job, plan: Plan) -> PlanView:
    if fault := job.fault_of_own_plan():
        raise InvalidPlanError(f"{job.path}: {fault}. With --ignore-offsets, only a new plan is drawn")
    if job.dump:
        return replace(frontends.dump_view(job.dump), problem=job.problem)
    view = frontends.plan_view(job.problem, plan)
    return replace(view, title="dump", whose=f"the offsets in {job.path.name}", is_before=True)


def _solved_view(job: Job) -> PlanView:
    method = job.keywords["method"]
    planner = "memplan" if method == "auto" else str(method)
    return replace(job.view(_solved(job)), title=planner, whose=f"planned by {planner}")


def _view_beside(job: Job, method: str, asked: PlanView) -> PlanView:
    """Another method's plan for the same buffers, under the same names."""
    view = _solved_view(job.again_by(method))
    whose = f"{view.whose}; the head of the arena alone" if asked.arena else view.whose
    return replace(
        view, problem=asked.problem, names=asked.names, flags=asked.flags, whose=whose, is_before=True
    )


def _saved_view(job: Job, path: Path) -> PlanView:
    """A saved plan, with as much of its file's bound as ``memplan check`` would confirm."""
    plan, claims = job.read_spill_plan(path) or (job.read_plan(path), read_claims(path))
    if plan is None:
        raise InputError(f"{path}: there is no plan in it to draw")
    found = solver.audit(job.problem, plan, claims, job.solving())
    view = frontends.plan_view(job.problem, plan)
    bound = found.lower_bound or 0
    lines = [
        *frontends.audit_lines(job.problem, plan, found),
        frontends.evidence_line(found.backing, f"the file claims a bound of {found.claimed_bound:,}"),
    ]
    if claims.status is Status.FEASIBLE:
        lines.append(("search", "the solve that made this plan ended before the gap was closed"))
    view = job.own_view(replace(view, whose=f"read from {path.name}", lower_bound=bound, lines=lines))
    return replace(view, title=path.name)


def _solved(job: Job) -> Result | SpillResult:
    result = job.solve()
    if result.plan is None:
        # These two set the exit status that `memplan solve` would.
        error = InvalidPlanError if result.status is Status.INFEASIBLE else NoPlanError
        raise error(f"{job.path}: there is no plan to draw. {result.message}")
    return result


def prepare_figures() -> None:
    """Load Matplotlib for drawing with no screen, or say how to install it."""
    require("matplotlib", extra="plot").use("agg")


def save_figure(ax: Axes, path: Path) -> None:
    from matplotlib import pyplot

    figure = cast("Figure", ax.figure)
    kind = path.suffix.lower()[1:]
    undated = {"CreationDate" if kind == "pdf" else "Date": None}
    with atomic_output(path) as file, pyplot.rc_context(_SAVE_SETTINGS):
        figure.savefig(file, format=kind, dpi=150, metadata=undated)
    pyplot.close(figure)
