"""``memplan check``."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Unpack

import click

from memplan import formats, frontends, solver
from memplan.cli import _options as flag
from memplan.cli._console import Exit, live_progress, print_report
from memplan.cli._hints import hints_on_faults, hints_on_gap
from memplan.cli._job import Job, open_job, scope_line
from memplan.cli._options import PATH
from memplan.frontends import HeapScore, Line, ModelKeywords, Report, Score, evidence_line, is_model, percent
from memplan.model import (
    Evidence,
    InputError,
    InvalidPlanError,
    Plan,
    SpillPlan,
    columns_of,
    counted,
    objective,
    relative_gap,
)
from memplan.solver import Audit, Backing

_WEAKEST_FIRST = (Evidence.ENGINE, Evidence.SUBSET, Evidence.PRICES, Evidence.CLIQUE)
# A dump may have hundreds of heaps. The text shows the largest, and the JSON all.
_MOST_HEAPS = 8


@click.command()
@click.argument("file", type=PATH)
@click.argument("plan_file", type=PATH, required=False, metavar="[PLAN]")
@flag.capacity
@flag.limits(help="Seconds to check a certificate, or to solve a dump.")
@flag.as_json
@flag.ignore_offsets
@flag.staged
@flag.for_models(without=["verify", "arena", "tile", "max_extra_compute"])
def check(
    file: Path,
    plan_file: Path | None,
    as_json: bool,
    ignore_offsets: bool,
    **keywords: Unpack[ModelKeywords],
) -> None:
    """Validate a plan, check the evidence for its bound, and report its gap.

    FILE is a problem or a model. PLAN is anyone's plan for it: .json, .csv with offsets, or .tflite. Without
    PLAN, the offsets in FILE itself are checked.

    FILE may also be a compiler's dump: XLA's buffer assignment, IREE's log, an ExecuTorch .pte file or
    PyTorch's CUDA memory snapshot. The tool's own plan is then compared with a solve of the same buffers.
    """
    is_alone = plan_file is None and not is_model(file)
    staged = keywords.pop("staged")
    job = open_job(file, keywords, ignore_offsets or is_alone)
    if is_alone and not staged:
        print_report(_score_dump(job, job.dump) if job.dump else _score_offsets(job), as_json)
        return
    try:
        plan, found = _audit_file(job, plan_file or file, staged)
    except InvalidPlanError as error:
        print_report(_rejection(str(error)), as_json)
        return
    claimed = "that nothing fits" if found.claimed_bound is None else f"a bound of {found.claimed_bound:,}"
    report = _findings(job, plan, found, [evidence_line(found.backing, f"the file claims {claimed}")])
    print_report(report, as_json, Exit.REJECTED if found.lower_bound is None else Exit.NO_PLAN)


def _score_offsets(job: Job) -> Report:
    """Validate the file's own offsets, and take the bound from a solve of the same buffers unpinned."""
    plan = job.own_plan
    if plan is None:
        raise InputError(
            f"{job.path}: to be checked alone, a file must give every buffer an offset and only one pool; "
            "otherwise name a plan too: memplan check FILE PLAN"
        )
    if fault := job.fault_of_own_plan():
        return _rejection(fault, list(hints_on_faults(job.problem, plan)))
    result = job.solve()
    cost = objective(job.problem, plan)
    found = Audit(cost, result.lower_bound, 0, Backing.of_solve(result.certificate))
    lines = [evidence_line(found.backing)]
    if result.objective is not None and result.objective < cost:
        label, text = frontends.best_line(cost, result.objective, result.lower_bound)
        lines.insert(0, (label, f"{text}, by solve --ignore-offsets"))
    return _findings(job, plan, found, lines, list(hints_on_gap(job.problem, plan, result.lower_bound)))


def _audit_file(job: Job, path: Path, staged: bool) -> tuple[Plan | SpillPlan | None, Audit]:
    plan: Plan | SpillPlan | None
    spilled = job.read_spill_plan(path)
    if staged and not spilled:
        raise InputError(f"{path}: --staged is a rule for spill plans, and this is not one")
    claims = spilled[1] if spilled else formats.read_claims(path)
    try:
        if spilled:
            plan = replace(spilled[0], staged=True) if spilled[0] and staged else spilled[0]
        else:
            plan = job.read_plan(path) if claims.has_plan else None
        found = solver.audit(job.problem, plan, claims, job.solving())
        if job.saved:
            job.saved.replay()
    except InvalidPlanError as error:
        raise InvalidPlanError(f"{error}{_advice(job, claims.has_plan)}") from None
    return plan, found


def _advice(job: Job, has_plan: bool) -> str:
    """Name the flags that may be missing here, which would make even a sound plan or proof fail."""
    if not has_plan and all(pool.capacity is None for pool in job.problem.pools):
        return "; if it was solved with --capacity, give that here too"
    if is_model(job.path):
        return "; if it was solved with flags such as --pool, --count-weights or --dim, give those here too"
    if frontends.pinned_count(job.problem):
        return "; if it was solved with --ignore-offsets, give that here too"
    return ""


def _rejection(fault: str, hints: Sequence[str] = ()) -> Report:
    lines = [("status", "rejected"), ("fault", fault), *(("hint", hint) for hint in hints)]
    return Report(lines, {"valid": False, "fault": fault, "hints": hints}, failed=True)


def _findings(
    job: Job, plan: Plan | SpillPlan | None, found: Audit, on_bound: Sequence[Line], hints: Sequence[str] = ()
) -> Report:
    """The report on a file that has no fault. It fails if the file holds no plan."""
    lines = [*frontends.audit_lines(job.problem, plan, found), *on_bound, *frontends.pin_lines(job.problem)]
    lines += [("hint", hint) for hint in hints]
    if is_model(job.path):
        lines.append(scope_line(job.problem))
    data = {
        "valid": plan is not None,
        "status": found.status,
        "objective": found.objective,
        "lower_bound": found.lower_bound,
        "gap": None if found.objective is None else relative_gap(found.objective, found.lower_bound or 0),
        "pool_sizes": {} if plan is None else frontends.sizes_of(job.problem, plan),
        "claimed_bound": found.claimed_bound,
        "evidence": found.backing,
        "hints": hints,
    }
    return Report(lines, data, failed=plan is None)


# A compiler's dump


def _score_dump(job: Job, dump: formats.Dump) -> Report:
    capacity = job.options.capacity
    if capacity is not None and dump.objective > capacity:
        return _rejection(f"{dump.tool} takes {dump.objective:,} bytes, past the capacity {capacity:,}")
    with live_progress() as progress:
        found = frontends.score_within(dump, job.solving(progress))
    evidence = min((heap.evidence for heap in found.heaps), key=_WEAKEST_FIRST.index)
    data = {
        "valid": True,
        "status": found.status,
        "tool": found.dump.tool,
        "objective": found.objective,
        "lower_bound": found.lower_bound,
        "best": found.best,
        "gap": found.gap,
        "pool_sizes": dict(found.dump.sizes),
        "evidence": evidence,
        "heaps": [asdict(heap) for heap in found.heaps],
        "notes": found.dump.notes,
    }
    return Report(list(_dump_lines(found, evidence)), data)


def _dump_lines(found: Score, evidence: Evidence) -> Iterator[Line]:
    dump = found.dump
    heaps = sorted(found.heaps, key=lambda heap: -heap.objective)
    yield "status", f"valid, {found.status} ({counted(len(columns_of(dump.problem).names), 'buffer')})"
    yield dump.tool, f"{found.objective:,} bytes"
    yield "lower bound", f"{found.lower_bound:,} (gap {percent(found.gap)})"
    if found.best < found.objective:
        yield frontends.best_line(found.objective, found.best, found.lower_bound)
    if found.lower_bound < found.best:
        yield "search", "cut short, so the gap may be smaller than shown; a higher limit may settle it"
    yield evidence_line(evidence)
    if len(heaps) > 1:
        yield from frontends.labelled("heaps", _heap_texts(heaps))
    if (largest := heaps[0]).peak:
        when = "" if largest.step is None else f" at step {largest.step:,}"
        where = f" in {largest.name}" if len(heaps) > 1 else ""
        yield "peak", f"{largest.peak:,} bytes are live{when}{where}"
        yield from frontends.holder_lines(largest.holders)
    yield from (("note", note) for note in dump.notes)


def _heap_texts(heaps: Sequence[HeapScore]) -> Iterator[str]:
    for heap in heaps[:_MOST_HEAPS]:
        gap = percent(relative_gap(heap.objective, heap.lower_bound))
        yield f"{heap.name}: {heap.objective:,} bytes, lower bound {heap.lower_bound:,} (gap {gap})"
    if rest := heaps[_MOST_HEAPS:]:
        yield f"{counted(len(rest), 'other')}: {sum(heap.objective for heap in rest):,} bytes"
