"""The way in for model files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from memplan import frontends
from memplan.formats import FilePath, naming
from memplan.frontends._options import ModelKeywords, ModelOptions, separated
from memplan.frontends._planned import PlannedModel
from memplan.frontends._registry import is_program, open_model
from memplan.graph import Graph
from memplan.model import InputError, Plan
from memplan.solver import Budget, Solving

if TYPE_CHECKING:
    from memplan.frontends.executorch import PlannedProgram

# The rest of the limit is kept for the report's advice.
_SEARCH_SHARE = 0.95


def read_graph(
    path: FilePath,
    *,
    dims: Mapping[str, int] | None = None,
    scratch: Mapping[str, int | Sequence[int]] | None = None,
    target: str | None = None,
    keep: Sequence[str] = (),
) -> Graph:
    """The operator graph of a model file, whose weights are external values.

    :class:`ModelKeywords` explains the keywords.
    """
    return open_model(Path(path), ModelOptions(dims=dims, scratch=scratch, target=target, keep=keep)).graph


def plan_model(
    path: FilePath, *, warm_start: FilePath | None = None, **keywords: Unpack[ModelKeywords]
) -> PlannedModel | PlannedProgram:
    """Plan a model file. The plan is never larger than the model's ``baseline``.

    An ExecuTorch program gives a :class:`PlannedProgram`, and any other model a :class:`PlannedModel`.

    Parameters
    ----------
    warm_start
        The name of a saved plan or of a planned model, to improve on.
    **keywords
        Those of :class:`ModelKeywords`, which has one for each flag of ``memplan solve``. The limit covers
        the whole call, reading the file included, but not ``verify``.
    """
    options, solve_options = separated(keywords)
    solving = Solving.begin(**solve_options)
    if isinstance(warm_start, Plan):
        raise InputError("a model's warm start is the name of a saved plan, which records the order too")
    if options.spill and warm_start:
        raise InputError("for a model, `spill` does not take `warm_start`")
    options.check_just_fit(solving.just_fit)
    if is_program(Path(path)):
        return frontends.executorch.plan_program(Path(path), options, solving, warm_start)
    model = open_model(Path(path), options)
    starts = []
    if warm_start:
        with naming(warm_start):
            starts.append(model.saved_plan(Path(warm_start)))
    with naming(path):
        _ = model.before  # The report needs it, so it must come out of the limit.
        budget = solving.budget.after_reading()
        solving = solving.within(budget.share(_SEARCH_SHARE))
        planned = model.spill(solving) if options.spill else model.plan(starts, solving)
    planned = replace(planned, _budget=Budget(budget.clock, budget.deadline))
    if options.verify and planned.result.plan:
        return replace(planned, verification=planned.verify())
    return planned
