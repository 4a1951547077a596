"""The figures of a comparison: a row for each run, and a summary for each planner."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean


class Outcome(StrEnum):
    """How a run ended. Only a ``valid`` one has a size and a gap."""

    VALID = "valid"
    INVALID = "invalid"  # the plan breaks a rule
    UNSUPPORTED = "unsupported"  # the planner cannot express the problem
    NO_PLAN = "no-plan"  # it gave up
    ERROR = "error"  # it raised an exception, or its process died
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class Row:
    """One planner on one instance with one seed.

    ``bytes`` is the sum of the pool sizes, which is the ``objective`` unless pools have costs. The optimum
    lies between ``lower_bound`` and ``best``, the least objective that any planner reached. The gap to it,
    as a fraction, therefore lies between ``gap_low`` and ``gap_high``, which are equal once it is proven.
    """

    instance: str
    planner: str
    seed: int
    outcome: Outcome
    objective: int | None
    bytes: int | None
    lower_bound: int
    best: int | None
    gap_low: float | None
    gap_high: float | None
    seconds: float
    message: str


@dataclass(frozen=True)
class Summary:
    """One planner's runs. The gaps are over the ``valid`` ones; ``optimal`` counts those proven to be."""

    planner: str
    runs: int
    valid: int
    invalid: int
    optimal: int
    mean_gap_low: float | None
    mean_gap_high: float | None
    worst_gap_low: float | None
    worst_gap_high: float | None
    seconds: float


def summarise(planner: str, rows: Sequence[Row]) -> Summary:
    lows = [row.gap_low for row in rows if row.gap_low is not None]
    highs = [row.gap_high for row in rows if row.gap_high is not None]
    return Summary(
        planner,
        runs=len(rows),
        valid=len(highs),
        invalid=sum(row.outcome is Outcome.INVALID for row in rows),
        optimal=highs.count(0),
        mean_gap_low=fmean(lows) if lows else None,
        mean_gap_high=fmean(highs) if highs else None,
        worst_gap_low=max(lows, default=None),
        worst_gap_high=max(highs, default=None),
        seconds=sum(row.seconds for row in rows),
    )
