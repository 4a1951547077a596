"""Comparing planners in this process."""

from collections.abc import Iterable

from memplan.study._comparison import Comparison, assemble
from memplan.study._grid import Grid, Planners, Problems
from memplan.study._measure import measure
from memplan.study._progress import progress_bar


def compare(
    problems: Problems,
    planners: Planners = None,
    *,
    seeds: Iterable[int] = (0,),
    time_limit: float = 10.0,
    workers: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Run each planner on each problem, validate the plans, and measure their gaps to the optimum.

    All runs in this process; :func:`campaign` also survives planners that hang or crash.

    Parameters
    ----------
    problems
        Problems or paths, or a mapping from names to them.
    planners
        Method names, ``module:function`` names or functions from Problem to Plan, or a mapping from labels
        to them. ``"baselines"``, the default, stands for all eleven. memplan's own ``auto`` always runs as
        well, since its bound is what the gaps are measured against.
    seeds
        Each planner runs once for each. One with a parameter named ``seed`` is given it.
    time_limit, workers
        For each run of ``auto``, ``search`` or ``cpsat``.
    """
    grid = Grid(problems, planners, seeds, time_limit, workers)
    measurements = {}
    with progress_bar(len(grid.runs), 0, shown=progress) as advance:
        for run in grid.runs:
            measurements[run] = measure(grid.problems[run.instance], grid.planners[run.planner], run.seed)
            advance()
    return assemble(grid, measurements)
