"""memplan: an optimal static memory planner."""

from memplan.analysis._bounds import clique_bound
from memplan.analysis._graph import interference_graph
from memplan.analysis._validator import validate
from memplan.formats._dispatch import read, read_plan, write
from memplan.model._buffer import Alias, Buffer, Gap, Kind
from memplan.model._errors import (
    InputError,
    InvalidPlanError,
    MemplanError,
    MemplanWarning,
    NoPlanError,
    UnsupportedProblemError,
)
from memplan.model._evidence import Certificate
from memplan.model._plan import Placement, Plan, objective
from memplan.model._pool import Pool
from memplan.model._problem import Problem
from memplan.model._result import Progress, Result, Status
from memplan.solver._cpsat._model import CpSatModel
from memplan.solver._solve import solve
from memplan.solver._verify import verify

__version__ = "0.1.0"

__all__ = [
    "Alias",
    "Buffer",
    "Certificate",
    "CpSatModel",
    "Gap",
    "InputError",
    "InvalidPlanError",
    "Kind",
    "MemplanError",
    "MemplanWarning",
    "NoPlanError",
    "Placement",
    "Plan",
    "Pool",
    "Problem",
    "Progress",
    "Result",
    "Status",
    "UnsupportedProblemError",
    "clique_bound",
    "interference_graph",
    "objective",
    "read",
    "read_plan",
    "solve",
    "validate",
    "verify",
    "write",
]
