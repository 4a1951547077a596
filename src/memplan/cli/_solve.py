"""``memplan solve``."""

import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Unpack

import click

from memplan import formats, solver
from memplan.cli import _options as flag
from memplan.cli._console import Exit, print_lines, printing, show
from memplan.cli._job import Job, open_job
from memplan.cli._options import PATH, check_destination
from memplan.frontends import (
    Line,
    ModelKeywords,
    Report,
    against,
    first_fit_objective,
    pin_lines,
    pinned_count,
    plan_lines,
    search_lines,
)
from memplan.model import InputError, Plan, Result, SpillResult, Status, columns_of, counted, objective, plain

_EXITS = {Status.INFEASIBLE: Exit.REJECTED, Status.UNKNOWN: Exit.NO_PLAN}


@click.command()
@click.argument("file", type=PATH)
@flag.output(
    "Save the plan (.json, .csv, .h, .c), or the planned TFLite model (.tflite, or .cc with its .h). "
    "An ExecuTorch program is saved as .pte or as a C array (.h)."
)
@flag.limits()
@flag.seed
@flag.method
@flag.capacity
@flag.switch("--just-fit", "Stop at the first plan that fits.")
@click.option("--warm-start", type=PATH, metavar="PLAN", help="Start from this plan.")
@flag.as_json
@flag.ignore_offsets
@flag.spill
@flag.staged
@flag.for_models()
@flag.max_slowdown("TFLite: the instructions that --tile may add, in place of --max-extra-compute.")
@flag.int8_io
@flag.split_arena
def solve(
    file: Path,
    output: Path | None,
    warm_start: Path | None,
    as_json: bool,
    ignore_offsets: bool,
    **keywords: Unpack[ModelKeywords],
) -> None:
    """Plan the buffers of FILE, and say how far from optimal the plan can be.

    FILE is a problem (.csv, .json), a model (.tflite, .onnx, .pt2, .pte, or a .tflite or .pte as a C
    array), or a compiler's dump (XLA's buffer assignment, IREE's log, or PyTorch's CUDA snapshot).
    """
    job = open_job(file, keywords, ignore_offsets)
    if output:
        if job.options.spill and output.suffix.lower() not in (".json", ".h", ".c"):
            raise InputError(f"{output}: with --spill a buffer has several places, so write .json, .h or .c")
        job.check_output(output)
        # A planned model is still the model, so it may replace its input. A rewritten one is another model,
        # and C source may hold more than the model.
        is_rewritten = job.options.tile or job.options.int8_io
        replaceable = file.suffix.lower() in (".tflite", ".pte") and not is_rewritten
        check_destination(output, [output.suffix.lower()], [] if replaceable else [file])
    result = job.solve(warm_start)
    report = job.report(result)
    unwritten = _reason_not_to_write(output, result, report) if output else None
    written = job.write(output, result) if output and not unwritten else []
    if as_json:
        _print_json(job, result, report, None if unwritten else output)
    else:
        limit = "--time-limit" if keywords["work_limit"] is None else "--work-limit"
        lines = [*_lines(job, result, report), *search_lines(result, limit)]
        if output and unwritten:
            lines.append(("output", f"{output} was not written, as {unwritten}"))
        elif output:
            lines.append(("output", " and ".join(map(str, written))))
        print_lines(lines)
        if report.lines:
            show("")
            print_lines(report.lines)
    status = _EXITS.get(result.status, Exit.REJECTED if report.failed else Exit.VALID_PLAN).value
    if result.interrupted and solver.engines_are_running():
        # Python would wait for a compilation of the kernels to end, which nothing can stop.
        sys.stdout.flush()
        os._exit(status)
    raise SystemExit(status)


def _reason_not_to_write(output: Path, result: Result | SpillResult, report: Report) -> str | None:
    """None if the output is to be written. A proof that nothing fits is written only to a new file."""
    if result.status is Status.INFEASIBLE and formats.keeps_results(output) and not os.path.lexists(output):
        return None
    if result.plan is None:
        return "there is no plan"
    return "it does not fit; see below" if report.failed else None


def _lines(job: Job, result: Result | SpillResult, report: Report) -> Iterator[Line]:
    problem = job.problem
    plan = result.plan
    count = len(columns_of(problem).sizes)
    stopped = ", interrupted" if result.interrupted else ""
    yield "status", f"{result.status}{stopped} ({counted(count, 'buffer')}, {result.seconds:.2f} s)"
    if plan is not None and result.objective is not None:
        yield from plan_lines(problem, plan, result.objective, result.lower_bound)
        if not report.traffic and (first_fit := first_fit_objective(problem, result)):
            yield "first fit", against(first_fit, result.objective)
        if job.own_plan is not None and not job.dump:
            if fault := job.fault_of_own_plan():
                yield "file's plan", f"not valid: {fault}"
            else:
                yield "file's plan", against(objective(problem, job.own_plan), result.objective)
    elif result.status is Status.UNKNOWN:
        yield "lower bound", f"{result.lower_bound:,}"
    if result.message and (plan is None or isinstance(plan, Plan)):
        yield "reason" if plan is None else "peak", job.explain(result)
    yield from pin_lines(problem)


def _print_json(job: Job, result: Result | SpillResult, report: Report, saved: Path | None) -> None:
    problem = job.problem
    traffic = report.traffic
    more = {
        "gap": result.gap,
        "seconds": result.seconds,
        "interrupted": result.interrupted,
        "first_fit": traffic.first_fit if traffic else first_fit_objective(problem, result),
        "output": saved and plain(str(saved)),
        **({"pinned": pinned} if (pinned := pinned_count(problem)) else {}),
        **({"traffic": asdict(traffic)} if traffic else {}),
        **report.data,
    }
    with printing():
        sys.stdout.flush()
        formats.dump_result(sys.stdout.buffer, problem, result, more)
