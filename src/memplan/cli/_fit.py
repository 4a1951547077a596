"""``memplan fit``."""

from pathlib import Path
from typing import Unpack

import click

from memplan.cli import _options as flag
from memplan.cli._console import print_report
from memplan.cli._options import PATH, check_destination
from memplan.frontends import Report, with_header
from memplan.frontends.tflite import FIT_TIME_LIMIT, check_fit_output, fit_models, fit_report
from memplan.model import plain
from memplan.solver import Limits


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=PATH)
@click.option("--target", required=True, metavar="T", help=f"The device's kernels: {flag.TARGET_NAMES}.")
@click.option(
    "--arena",
    type=flag.size,
    metavar="SIZE",
    help="Give the fastest model that fits in this, and fail if none does. Without it, give the smallest.",
)
@flag.max_slowdown("The most extra instructions: 15 by default, or no limit with --arena.")
@flag.int8_io
@flag.split_arena
@flag.output("Save the models as .cc or .cpp, with a .h beside it; or one model as .tflite.")
@flag.switch("--verify", "Compare each model with its original in the real interpreter.")
@flag.limits(FIT_TIME_LIMIT, "Seconds to spend on all the models.")
@flag.seed
@flag.as_json
def fit(
    models: tuple[Path, ...],
    target: str,
    arena: int | None,
    max_slowdown: float | None,
    int8_io: bool,
    split_arena: bool,
    output: Path | None,
    verify: bool,
    as_json: bool,
    **limits: Unpack[Limits],
) -> None:
    """Fit TFLite Micro models into a device, and say what that costs in time.

    It tries offsets, order, sharing, overlap and tiling. Each MODEL is a .tflite file or a C array. Several
    share one allocator, and start in the order given.
    """
    if output:
        check_fit_output(output, models)
        check_destination(output, [output.suffix.lower()], models)
    found = fit_models(
        *models,
        target=target,
        arena=arena,
        max_slowdown=max_slowdown,
        int8_io=int8_io,
        split_arena=split_arena,
        verify=verify,
        **limits,
    )
    report = fit_report(found)
    lines = list(report.lines)
    written = output if output and not report.failed else None
    if written:
        found.write(written)
        lines.append(("output", " and ".join(map(str, with_header(written)))))
    elif output:
        lines.append(("output", f"{output} was not written, as it does not fit"))
    data = {**report.data, "output": written and plain(str(written))}
    print_report(Report(lines, data, report.failed), as_json)
