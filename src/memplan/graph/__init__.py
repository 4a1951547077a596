"""Operator graphs over typed values, and the planning problems that their liveness gives."""

from memplan.graph._builder import GraphBuilder
from memplan.graph._graph import Graph
from memplan.graph._nodes import Operator, Subgraph, Value
from memplan.graph._problem import to_problem
from memplan.graph._solving import GraphResult, solve_graph
from memplan.graph._types import RefType, Span, TensorType, TupleType

__all__ = [
    "Graph",
    "GraphBuilder",
    "GraphResult",
    "Operator",
    "RefType",
    "Span",
    "Subgraph",
    "TensorType",
    "TupleType",
    "Value",
    "solve_graph",
    "to_problem",
]
