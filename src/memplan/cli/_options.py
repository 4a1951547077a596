"""Flags that several commands take."""

import math
from typing import Annotated

import typer


def positive(value: float | None) -> float | None:
    if value is not None and (math.isnan(value) or value <= 0):
        raise typer.BadParameter("it must be more than 0")
    return value


TimeLimit = Annotated[
    float, typer.Option("--time-limit", metavar="S", callback=positive, help="Seconds to spend on a solve.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        "--workers", metavar="N", min=1, show_default="cores, up to 8", help="Threads to solve with."
    ),
]
Seed = Annotated[int, typer.Option("--seed", metavar="N", min=0, help="Seed of every random choice.")]
Method = Annotated[
    str,
    typer.Option(
        "--method", metavar="M", help="auto, search, cpsat, a baseline such as first-fit, or module:function."
    ),
]
Capacity = Annotated[
    int | None, typer.Option("--capacity", metavar="BYTES", min=0, help="The most the only pool may take.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]
