"""Choosing a reader or writer by a file's suffix. Each format is imported when first used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, Unpack

from memplan.analysis import objective, validate
from memplan.formats._files import COptions, FilePath, keeps_results, naming
from memplan.model import InputError, Plan, Problem, Result, SpillPlan, SpillResult, Status, collector_paused

READ_SUFFIXES = (".csv", ".tsv", ".json")
PROBLEM_SUFFIXES = (".csv", ".json")
_C_SUFFIXES = (".h", ".c")
_PLAN_SUFFIXES = (*PROBLEM_SUFFIXES, *_C_SUFFIXES)
_SPILL_SUFFIXES = (".json", *_C_SUFFIXES)


class _Format(Protocol):
    """What the modules for CSV and for JSON both offer."""

    def read_problem(self, path: Path) -> Problem: ...
    def read_plan(self, path: Path, problem: Problem) -> Plan: ...
    def write_problem(self, path: Path, problem: Problem) -> None: ...
    def write_result(self, path: Path, problem: Problem, result: Result[Any]) -> None: ...


def read(path: FilePath) -> Problem:
    """The problem in a CSV or JSON file."""
    with _handling(path, READ_SUFFIXES, "read a problem from"):
        return _format_of(path).read_problem(Path(path))


def read_plan(path: FilePath, problem: Problem) -> Plan:
    """The plan for ``problem`` in a CSV or JSON file. It may be wrong; :func:`memplan.validate` judges it."""
    with _handling(path, READ_SUFFIXES, "read a plan from"):
        return _format_of(path).read_plan(Path(path), problem)


def write(
    path: FilePath,
    problem: Problem,
    result_or_plan: Result[Any] | Plan | SpillPlan | None = None,
    **options: Unpack[COptions],
) -> None:
    """Save a result or a plan for ``problem``. With neither, save the problem itself.

    The suffix chooses the format: ``.json``, ``.csv``, or for a plan also ``.h`` or ``.c``. Only JSON keeps
    a result's status and evidence. The plan is validated first, and an existing file is replaced whole or
    not at all. The keywords of :class:`COptions` are for C source.
    """
    taken = COptions.__optional_keys__ if Path(path).suffix.lower() in _C_SUFFIXES else ()
    if wrong := options.keys() - taken:
        raise InputError(f"{path}: this format does not take `{min(wrong)}`")
    if result_or_plan is None:
        with _handling(path, PROBLEM_SUFFIXES, "write a problem to"):
            return _format_of(path).write_problem(Path(path), problem)
    plan = result_or_plan.plan if isinstance(result_or_plan, Result) else result_or_plan
    if plan is not None:
        validate(problem, plan)
    result = result_or_plan if isinstance(result_or_plan, Result) else _unproven(problem, result_or_plan)
    return write_solved(path, problem, result, **options)


def _unproven(problem: Problem, plan: Plan | SpillPlan) -> Result[Any]:
    """The result for a plan that comes with no evidence, so that its lower bound is 0."""
    cost = objective(problem, plan)
    status = Status.FEASIBLE if cost else Status.OPTIMAL
    if isinstance(plan, SpillPlan):
        return SpillResult(status, plan, cost, 0, staged=plan.staged)
    return Result(status, plan, cost, 0)


def write_solved(path: FilePath, problem: Problem, result: Result[Any], **options: Unpack[COptions]) -> None:
    """Save a result whose plan has already been validated for this very problem."""
    path = Path(path)
    spills = isinstance(result, SpillResult)
    action = "write a plan that spills to" if spills else "write a plan to"
    with _handling(path, _SPILL_SUFFIXES if spills else _PLAN_SUFFIXES, action):
        if result.plan is None and not keeps_results(path):
            raise InputError("the result has no plan to write; only JSON can record that")
        if result.plan is None or path.suffix.lower() not in _C_SUFFIXES:
            return _format_of(path).write_result(path, problem, result)
        from memplan.formats import _c_source

        return _c_source.write_plan(path, problem, result.plan, options)


def check_plan_suffix(path: FilePath) -> None:
    _check_suffix(Path(path), _PLAN_SUFFIXES, "write a plan to")


def _format_of(path: FilePath) -> _Format:
    if keeps_results(path):
        from memplan.formats import _json

        return _json
    from memplan.formats import _csv

    return _csv


def _check_suffix(path: Path, suffixes: Sequence[str], action: str) -> None:
    if path.suffix.lower() not in suffixes:
        kind = f"a {path.suffix} file" if path.suffix else "a file with no suffix"
        raise InputError(f"{path}: cannot {action} {kind}; the name must end in one of {', '.join(suffixes)}")


@contextmanager
def _handling(path: FilePath, suffixes: Sequence[str], action: str) -> Iterator[None]:
    """Check the suffix, and name the file in any error."""
    _check_suffix(Path(path), suffixes, action)
    with naming(Path(path)), collector_paused():
        yield
