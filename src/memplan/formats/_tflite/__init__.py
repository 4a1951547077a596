"""TFLite Micro models: reading their lifetimes, writing an offline plan, and trying it in the interpreter."""

from pathlib import Path

from memplan.formats._tflite._model import TfliteModel
from memplan.graph._overrides import Overrides
from memplan.graph._problem import to_problem
from memplan.model._plan import Plan
from memplan.model._problem import Problem


def read_problem(path: Path, *, scratch: Overrides | None = None) -> Problem:
    return to_problem(TfliteModel.read(path, scratch).graph)


def read_plan(path: Path, problem: Problem) -> Plan:
    return TfliteModel.read(path).stored_plan(problem)
